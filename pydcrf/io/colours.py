"""Colours as class ids, and class ids as colours."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from pydcrf.io.formats.raster import full_palette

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


def pack(axis: int, pixels: NDArray[Any]) -> NDArray[np.unsignedinteger[Any]]:
    """One id per colour: 0xTTRRGGBB, where T is transparency, and twice as wide for 16 bits."""
    channels = list(np.moveaxis(pixels, axis, 0))
    bits = 8 * pixels.itemsize
    ids = np.zeros(channels[0].shape, f"u{bits // 2}")
    if len(channels) in (2, 4):
        alpha = channels.pop()
        ids |= ~alpha
        channels = [channel * (alpha > 0) for channel in channels]  # The unseen is one colour.
    for channel in range(3):
        ids <<= bits
        ids |= channels[min(channel, len(channels) - 1)]
    return ids


def unpack(ids: Any, channels: int = 4) -> Any:
    """The colours, (..., channels), that `pack` made these ids from. Dask arrays stay lazy."""
    bits = 2 * ids.dtype.itemsize
    shifted = [ids >> 2 * bits, ids >> bits, ids, ~ids >> 3 * bits]
    kept = shifted[:1] + shifted[3:] if channels == 2 else shifted[:channels]
    return np.stack([part.astype(f"u{bits // 8}") for part in kept], axis=-1)


def matches(colours: NDArray[Any], colour: Colour) -> NDArray[np.bool_]:
    """Which rows of RGBA `colours`, of 8 or 16 bits, show `colour`."""
    is_clear = colours[:, 3] == 0
    if colour == TRANSPARENT:
        return is_clear
    return np.all(colours[:, :3] >> 8 * (colours.itemsize - 1) == colour, axis=1)
