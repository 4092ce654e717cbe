"""NIfTI volumes, through nibabel."""

import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.extras import import_extra
from pydcrf._base.lazy import read_window
from pydcrf.io.formats.raster import Place, Raster

_POSITION = (
    *("qform_code", "sform_code", "xyzt_units"),
    *(f"quatern_{axis}" for axis in "bcd"),
    *(f"{field}_{axis}" for field in ("qoffset", "srow") for axis in "xyz"),
)


def _nibabel() -> Any:
    return import_extra("nibabel", "nifti", "it is a NIfTI file")


def read(path: Path) -> Raster:
    """The voxels in the file's own axis order. A fourth axis holds channels or classes."""
    volume, size = _nibabel().load(path, mmap=False), path.stat().st_size
    if path.suffix.lower() == ".gz":  # nibabel stops short of the checksum.
        content = gzip.decompress(path.read_bytes())
        volume, size = type(volume).from_bytes(content), len(content)
    stored, header = volume.dataobj, volume.header
    if size < stored.offset + math.prod(stored.shape) * stored.dtype.itemsize:
        raise ValueError(f"it is cut short, or its header is wrong about the shape {stored.shape}")
    pixels = _without_quantisation(stored)
    pixels = pixels.reshape(*pixels.shape[:3], *(n for n in pixels.shape[3:] if n > 1))
    forms = header.get_sform(coded=True), header.get_qform(coded=True)
    affines = tuple(affine for affine, code in forms if code)
    is_default = np.array_equal(volume.affine, np.eye(4))
    return Raster(
        pixels,
        "scan",
        3 if pixels.ndim == 4 else None,
        spacing=tuple(abs(float(size)) or 1.0 for size in header.get_zooms()[:3]),
        place=Place(affines, None, header, is_default) if affines else None,
        header=(type(volume), header),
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
    if isinstance(raster.channel_axis, int):
        pixels = np.moveaxis(pixels, raster.channel_axis, -1)
        pixels = pixels[:, :, None] if pixels.ndim == 3 else pixels
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8)
    place, affine = raster.place, np.diag([*(raster.spacing or ()), 1.0, 1.0, 1.0, 1.0][:4])
    is_nifti = isinstance(raster.header, tuple)
    image_class, fields = raster.header if is_nifti else (_nibabel().Nifti1Image, None)
    if place and place.stated is not None:  # Both forms, so that every program finds its own.
        fields = (place.stated if fields is None else fields).copy()
        for name in _POSITION:
            fields[name] = place.stated[name]
        fields["pixdim"][:4] = place.stated["pixdim"][:4]
    if place and place.stated is None:
        affine = place.affines[0]
    elif fields is not None:
        affine = fields.get_best_affine()
    volume = image_class(pixels, affine, fields, dtype=pixels.dtype)
    if fields is not None and fields.get_data_dtype() != pixels.dtype:
        volume.header["cal_min"] = volume.header["cal_max"] = 0  # An image's display window.
    volume.to_filename(path)
