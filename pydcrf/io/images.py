"""The image that guides the refinement, as it is displayed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pydcrf._base.errors import naming
from pydcrf._base.lazy import pointwise, read_window, rearranged, without
from pydcrf.inputs.placement import require_shape
from pydcrf.io.census import pieces, with_slope_applied
from pydcrf.io.formats import FilePath, read_raster
from pydcrf.io.formats.raster import Raster
from pydcrf.io.overlay import header_extent

# Which axes EXIF's orientations reverse, once those from 5 up have swapped the two.
_FLIPS = {2: [1], 3: [0, 1], 4: [0], 5: [], 6: [1], 7: [0, 1], 8: [0]}


def read_image(path: FilePath | Sequence[FilePath]) -> NDArray[Any]:
    """Read a photograph, volume or array as it is displayed, or several files as its bands.

    EXIF rotation is applied, a palette and CMYK become RGB, and transparency is laid over white.
    Grey stays grey, and 16 bits stay 16.

    Parameters
    ----------
    path : str, path or a sequence of them
        The file, or one file for each band.

    Returns
    -------
    numpy.ndarray
        (H, W) or (H, W, 3) for a photograph; an array or volume keeps its own axes.

    Examples
    --------
    >>> np.save("image.npy", np.zeros((4, 6, 3)))
    >>> pydcrf.io.read_image("image.npy").shape
    (4, 6, 3)
    """
    return upright(open_image(path)).pixels


def open_image(path: FilePath | Sequence[FilePath], lazy: bool = False) -> Raster:
    """`read_image`, not yet turned, with what the file states."""
    if isinstance(path, str | PathLike):
        return _displayed(with_slope_applied(read_raster(path, "image", lazy=lazy)))
    first, *others = bands = [open_image(band, lazy) for band in path]
    axis = first.channel_axis if isinstance(first.channel_axis, int) else None
    shape = without(first.pixels.shape, axis)
    for other_path, other in zip(path[1:], others, strict=True):
        with naming(other_path):
            require_shape(other.pixels.shape, first.pixels.shape, "this band")
            if header_extent(first, other, shape, shape):
                raise ValueError("its header puts it elsewhere than the first band")
    rank = len(shape)
    pixels = pointwise(partial(_joined, axis), *((band.pixels, axis) for band in bands), axis=rank)
    return replace(first, pixels=pixels, channel_axis=rank, named_axis=None, model="bands")


def _joined(axis: int | None, *bands: NDArray[Any]) -> NDArray[Any]:
    return (
        np.stack(bands, -1) if axis is None else np.moveaxis(np.concatenate(bands, axis), axis, -1)
    )


def upright(raster: Raster, exif: str | None = None) -> Raster:
    """The raster once its EXIF orientation is applied, unless `exif` says to ignore that."""
    if raster.orientation not in _FLIPS or exif == "ignore":
        return raster
    first = int(raster.band_axis == 0)
    pixels = read_window(raster.pixels)
    pixels = pixels.swapaxes(first, first + 1) if raster.orientation > 4 else pixels
    flips = tuple(first + axis for axis in _FLIPS[raster.orientation])
    return replace(raster, pixels=np.flip(pixels, flips), orientation=1)


def _displayed(raster: Raster) -> Raster:
    pixels, axis = raster.pixels, raster.colour_axis
    while raster.family == "array" and pixels.ndim > 3 and 1 in pixels.shape[:-1]:
        # A batch of one, or OME's time and depth.
        pixels = rearranged(pixels, without(tuple(range(pixels.ndim)), pixels.shape.index(1)))
    is_plain = raster.model != "inverted" and (raster.white or 255) >= 255
    is_plain &= axis is not None or not raster.key
    if pixels.dtype.kind in "bu" and raster.palette is None and not is_plain:
        pixels = pointwise(partial(_greys, replace(raster, pixels=None)), (pixels, None))
    raster = replace(raster, pixels=pixels)
    if axis is None and raster.palette is None:
        return raster
    # A TIFF's fourth sample is more often near infrared than transparency.
    are_bands = axis is not None and raster.model in ("RGB", "bands") and not raster.key
    if are_bands and (pixels.shape[axis] in (1, 3) or _has_fourth_band(raster)):
        return raster
    rank = pixels.ndim - (axis is not None)
    colours = pointwise(
        partial(_colours, replace(raster, pixels=None), axis), (pixels, axis), axis=rank
    )
    raster = replace(raster, pixels=colours, channel_axis=rank, named_axis=None, palette=None)
    if colours.shape[-1] > 1:
        return raster
    return replace(raster, pixels=rearranged(colours, range(rank)), channel_axis=None)


def _has_fourth_band(raster: Raster) -> bool:
    white, axis = np.iinfo(raster.pixels.dtype).max, raster.colour_axis
    last = (piece.take(-1, axis) for piece in pieces(raster.pixels))
    return raster.family == "tiff" and any(sample.min() < white for sample in last)


def _greys(form: Raster, levels: NDArray[Any]) -> NDArray[Any]:
    white = True if levels.dtype == bool else form.white or np.iinfo(levels.dtype).max
    if form.key:
        levels = np.where(levels == form.key[0], white, levels).astype(levels.dtype)
    if form.model == "inverted":
        levels = levels ^ levels.dtype.type(white)
    return (levels * (255 / white)).round().astype(np.uint8) if 1 < white < 255 else levels


def _colours(form: Raster, axis: int | None, stored: NDArray[Any]) -> NDArray[Any]:
    """Grey or RGB, channels last, with what is transparent laid over white."""
    pixels = np.moveaxis(stored, axis or 0, -1) if form.palette is None else form.palette[stored]
    white = np.iinfo(pixels.dtype).max
    if form.model == "LAB":  # Its a and b are signed.
        return pixels[..., :3] ^ np.array([0, 1, 1], pixels.dtype) * (white // 2 + 1)
    if form.model in ("CMYK", "YCbCr"):
        data = (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8).tobytes()
        picture = Image.frombytes(form.model, (pixels[..., 0].size, 1), data).convert("RGB")
        return np.asarray(picture).reshape(*pixels.shape[:-1], 3)
    if pixels.shape[-1] == 3:
        return np.where((pixels == form.key).all(-1, keepdims=True), white, pixels)
    shade = (white - pixels[..., :-1]).astype(np.uint32) * pixels[..., -1:] // white
    return white - shade.astype(pixels.dtype)
