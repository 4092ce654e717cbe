"""NIfTI volumes, through nibabel."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import read_window
from pydcrf.io.formats.raster import Place, Raster


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError:
        raise ImportError("NIfTI files need nibabel: pip install nibabel") from None
    return nibabel


def read(path: Path) -> Raster:
    """The voxels in the file's own axis order. A fourth axis holds channels or classes."""
    volume = _nibabel().load(path, mmap=False)
    pixels, header = _without_quantisation(volume.dataobj), volume.header
    pixels = pixels.reshape(*pixels.shape[:3], *(n for n in pixels.shape[3:] if n > 1))
    return Raster(
        pixels,
        "nifti",
        3 if pixels.ndim == 4 else None,
        spacing=tuple(abs(float(size)) or 1.0 for size in header.get_zooms()[:3]),
        place=Place(volume.affine) if header["qform_code"] or header["sform_code"] else None,
        header=(type(volume), volume.affine, header),
    )


def _without_quantisation(stored: Any) -> NDArray[Any]:
    """nibabel stretches float ids over an integer header's range, so 1 comes back as 1.000015."""
    values = np.asanyarray(stored)
    if stored.dtype.kind == "f" or not abs(stored.slope) < 1:
        return values
    whole = np.rint(values)
    if np.abs(values - whole).max() > 0.51 * abs(stored.slope) + 1e-6 * np.abs(whole).max():
        return values
    fits = whole.min() >= np.iinfo(stored.dtype).min
    return whole.astype(stored.dtype if fits else np.int32)


def write(path: Path, raster: Raster) -> None:
    """Save a volume under the header that it, or its image, came with."""
    pixels = read_window(raster.pixels)
    if raster.model == "RGB":
        raise ValueError("NIfTI cannot hold colour labels; write .png or .tif")
    if isinstance(raster.channel_axis, int):
        pixels = np.moveaxis(pixels, raster.channel_axis, -1)
        pixels = pixels[:, :, None] if pixels.ndim == 3 else pixels
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8)
    unplaced = np.diag([*(raster.spacing or ()), 1.0, 1.0, 1.0, 1.0][:4])
    image_class, affine, fields = raster.header or (_nibabel().Nifti1Image, unplaced, None)
    affine = affine if raster.place is None else raster.place.affine
    volume = image_class(pixels, affine, fields, dtype=pixels.dtype)
    if fields is not None and fields.get_data_dtype() != pixels.dtype:
        volume.header["cal_min"] = volume.header["cal_max"] = 0  # An image's display window.
    volume.to_filename(path)
