"""NRRD and MetaImage volumes, through SimpleITK. They are laid out as NIfTI is: x first, RAS."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pydcrf._base.extras import import_extra
from pydcrf._base.lazy import read_window
from pydcrf.io.formats.raster import Place, Raster, not_whole

_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_READERS = {".nrrd": "NrrdImageIO", ".mha": "MetaImageIO"}
_LONGEST_HEADER = 2**20
_DEFLATED = re.compile(
    rb"NRRD(?:.+\n)*?encoding: gz.*\n(?:[^\r\n]+\r?\n)*\r?\n(?=\x1f\x8b)"
    rb"|(?:.+\n)*?CompressedData = True\s+(?:.+\n)*?ElementDataFile = LOCAL\r?\n"
)
# Fields that ITK makes itself, and 3D Slicer's boxes, to which it would crop the new segments.
_NOT_KEPT = re.compile(r"ITK_.*|NRRD_.*|Segment\d+_Extent")


def _library() -> Any:
    return import_extra("SimpleITK", "itk", "it is an NRRD or MHA file")


def read(path: Path, suffix: str) -> Raster:
    """The voxels as (x, y, z). A last axis holds components, or a fourth dimension."""
    itk, content = _library(), path.read_bytes()
    if header := _DEFLATED.match(content, 0, _LONGEST_HEADER):  # ITK stops short of the checksum.
        zlib.decompress(memoryview(content)[header.end() :], 32 + zlib.MAX_WBITS)
    del content, header
    try:
        volume = itk.ReadImage(str(path), imageIO=_READERS[suffix])
    except RuntimeError as error:  # Its text is mostly the place in ITK's source.
        raise ValueError("it is damaged or cut short") from error
    axes, pixels = volume.GetDimension(), itk.GetArrayFromImage(volume)
    pixels = pixels.transpose(*range(axes)[::-1], *range(axes, pixels.ndim))
    rank, affine = min(axes, 3), np.eye(4)
    steps = np.reshape(volume.GetDirection(), (axes, axes)) * volume.GetSpacing()
    affine[:rank, :rank], affine[:rank, 3] = steps[:rank, :rank], volume.GetOrigin()[:rank]
    kept = (key for key in volume.GetMetaDataKeys() if not _NOT_KEPT.fullmatch(key))
    return Raster(
        pixels,
        "scan",
        rank if pixels.ndim > rank else None,
        spacing=volume.GetSpacing()[:rank],
        place=Place((_LPS_TO_RAS @ affine,), is_default=np.array_equal(affine, np.eye(4))),
        header={key: value for key in kept if (value := volume.GetMetaData(key))},
    )


def write(path: Path, raster: Raster, suffix: str) -> None:
    """Save a compressed volume, with classes as each voxel's components."""
    itk, pixels, axis = _library(), read_window(raster.pixels), raster.band_axis
    pixels = pixels.astype({"b1": "u1", "f2": "f4"}.get(pixels.dtype.str[1:], pixels.dtype.str))
    pixels = pixels if axis is None else np.moveaxis(pixels, axis, -1)
    pixels = pixels[..., 0] if axis is not None and pixels.shape[-1] == 1 else pixels
    rank = raster.pixels.ndim - (axis is not None)
    stored = pixels.transpose(*range(rank)[::-1], *range(rank, pixels.ndim))
    volume = itk.GetImageFromArray(stored, isVector=pixels.ndim > rank)
    volume.SetSpacing(raster.spacing or (1.0,) * rank)
    if raster.place:
        affine = _LPS_TO_RAS @ raster.place.affines[0]
        sizes = np.linalg.norm(affine[:rank, :rank], axis=0)
        volume.SetSpacing(sizes.tolist())
        volume.SetDirection((affine[:rank, :rank] / sizes).ravel().tolist())
        volume.SetOrigin(affine[:rank, 3].tolist())
    for key, value in raster.header.items() if isinstance(raster.header, dict) else ():
        volume.SetMetaData(key, value)
    # ITK does not report every failed write, so the file is the evidence.
    with suppress(RuntimeError, ValueError, zlib.error):
        itk.WriteImage(volume, str(path), True, 1, imageIO=_READERS[suffix])
        if np.array_equal(read(path, suffix).pixels, pixels, equal_nan=True):
            return
    raise not_whole()
