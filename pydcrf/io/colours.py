"""Colours as class ids, and class ids as colours."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from pydcrf.io.formats.raster import Raster, full_palette

Colour = tuple[int, ...]  # (r, g, b), each 0..255; or TRANSPARENT
TRANSPARENT = (0, 0, 0, 0)


def parse_colour(text: str) -> Colour:
    """A colour from its CSS name, `transparent`, `#rrggbb` or `r,g,b`."""
    text = text.strip().lower()
    if text == "transparent":
        return TRANSPARENT
    colour: Colour
    try:
        colour = ImageColor.getrgb(f"rgb({text.strip('()')})" if "," in text else text)[:3]
    except ValueError:
        colour = ()
    if not colour or max(colour) > 255:
        raise ValueError(
            f"{text!r} is not an id or a colour; write one like 255, black, #ff8000 or 255,128,0"
        )
    return colour


@cache
def class_palette() -> NDArray[np.uint8]:
    """The PASCAL VOC colours: an id's bits are dealt in turn to the top bits of R, G and B."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return full_palette((bits << np.array([[7], [6], [5]])).sum(axis=1))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """The sorted distinct values. Only the start of each run is sorted, and labels have few."""
    flat = values.ravel("K")
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def split_alpha(raster: Raster) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """A picture's 1 or 3 colour channels, last; and its alpha, unless all of it is opaque."""
    assert raster.channel_axis is not None
    pixels = np.moveaxis(raster.pixels, raster.channel_axis, -1)
    if pixels.shape[-1] not in (2, 4):
        return pixels, None
    alpha = pixels[..., -1]
    return pixels[..., :-1], None if alpha.min() == np.iinfo(alpha.dtype).max else alpha


def has_colour_channels(raster: Raster) -> bool:
    """Whether the file says that it holds colours, rather than ids or bands of numbers."""
    axis, pixels = raster.channel_axis, raster.pixels
    return axis is not None and pixels.shape[axis] <= 4 and pixels.dtype in (np.uint8, np.uint16)


def grey_plane(raster: Raster) -> NDArray[Any] | None:
    """The grey levels that a picture shows, or None if it shows any colour or transparency."""
    if raster.palette is not None:
        used = raster.palette[distinct(raster.pixels)]
        is_grey = np.all(used[:, :3] == used[:, :1]) and used[:, 3].min() == 255
        return raster.palette[:, 0][raster.pixels] if is_grey else None
    if not has_colour_channels(raster):
        return raster.pixels
    channels, alpha = split_alpha(raster)
    first, *others = np.moveaxis(channels, -1, 0)
    return first if alpha is None and all(np.array_equal(first, c) for c in others) else None


def pack(raster: Raster) -> NDArray[np.unsignedinteger[Any]]:
    """One id per colour: 0xTTRRGGBB, where T is transparency, and twice as wide for 16 bits."""
    channels, alpha = split_alpha(raster)
    bits = 8 * channels.itemsize
    ids = np.zeros(channels.shape[:-1], f"u{bits // 2}")
    if alpha is not None:
        ids |= ~alpha
        channels = channels * (alpha > 0)[..., None]  # What cannot be seen is one colour.
    for channel in range(3):
        ids <<= bits
        ids |= channels[..., min(channel, channels.shape[-1] - 1)]
    return ids


def unpack(ids: NDArray[Any]) -> NDArray[Any]:
    """The RGBA colours, (..., 4), that `pack` made these ids from."""
    little_endian = np.ascontiguousarray(ids, ids.dtype.newbyteorder("<"))
    colours = little_endian[..., None].view(f"<u{ids.itemsize // 4}")[..., [2, 1, 0, 3]]
    colours[..., 3] = ~colours[..., 3]
    return colours


def matches(colours: NDArray[Any], colour: Colour) -> NDArray[np.bool_]:
    """Which rows of RGBA `colours`, of 8 or 16 bits, show `colour`."""
    is_clear = colours[:, 3] == 0
    if colour == TRANSPARENT:
        return is_clear
    return np.all(colours[:, :3] >> 8 * (colours.itemsize - 1) == colour, axis=1)
