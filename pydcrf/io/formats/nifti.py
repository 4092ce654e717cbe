"""NIfTI volumes, through nibabel."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.io.formats.raster import Raster


class NiftiHeader(NamedTuple):
    """What places a volume in space."""

    image_class: Any
    affine: NDArray[np.float64]
    fields: Any


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError:
        raise ImportError("NIfTI files need nibabel: pip install 'pydcrf[nifti]'") from None
    return nibabel


def read(path: Path) -> Raster:
    """The voxels in the file's own axis order. A fourth axis holds channels or classes."""
    volume = _nibabel().load(path, mmap=False)
    pixels = np.asanyarray(volume.dataobj)
    pixels = pixels.reshape(*pixels.shape[:3], *(n for n in pixels.shape[3:] if n > 1))
    return Raster(
        pixels,
        3 if pixels.ndim == 4 else None,
        spacing=tuple(abs(float(size)) or 1.0 for size in volume.header.get_zooms()[:3]),
        header=NiftiHeader(type(volume), volume.affine, volume.header),
    )


def write(path: Path, raster: Raster) -> None:
    """Save labels under the header that they, or their image, came with."""
    pixels, header = raster.pixels, raster.header
    if raster.channel_axis is not None:
        raise ValueError("NIfTI cannot hold colour labels; write .png or .tif")
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8)
    if not isinstance(header, NiftiHeader):
        affine = np.diag([*(raster.spacing or ()), 1.0, 1.0, 1.0, 1.0][:4])
        header = NiftiHeader(_nibabel().Nifti1Image, affine, None)
    volume = header.image_class(pixels, header.affine, header.fields, dtype=pixels.dtype)
    if header.fields is not None and header.fields.get_data_dtype() != pixels.dtype:
        volume.header["cal_min"] = volume.header["cal_max"] = 0  # An image's display window.
    volume.to_filename(path)


def check_same_orientation(image: Raster, prediction: Raster) -> None:
    """Refuse two volumes whose axes run differently: voxel i of one is not voxel i of the other."""
    headers = image.header, prediction.header
    if not all(isinstance(header, NiftiHeader) for header in headers):
        return
    # Scripts often save a mask with a placeholder affine, or with none.
    if any(_is_unplaced(header) for header in headers):
        return
    ours, theirs = ("".join(map(str, _nibabel().aff2axcodes(h.affine))) for h in headers)
    if ours != theirs:
        raise ValueError(
            f"the image's axes run {ours} and the prediction's {theirs}; resample the prediction "
            "onto the image, as nibabel.processing.resample_from_to does"
        )


def _is_unplaced(header: NiftiHeader) -> bool:
    has_code = header.fields["qform_code"] or header.fields["sform_code"]
    return not has_code or np.array_equal(header.affine, np.eye(4))
