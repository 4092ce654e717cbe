"""The image that guides the refinement."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.io.colours import has_colour_channels, split_alpha
from pydcrf.io.formats import TIFF, FilePath, read_raster, suffix_of
from pydcrf.io.formats.raster import Raster


def read_image(path: FilePath) -> NDArray[Any]:
    """Read a photograph, volume or array as it is displayed.

    EXIF rotation is applied, a palette and CMYK become RGB, and transparency is laid over white.
    Grey stays grey, and 16 bits stay 16.

    Returns
    -------
    numpy.ndarray
        (H, W) or (H, W, 3) for a photograph; an array or volume keeps its own axes.
    """
    return read_guide(path).pixels


def read_guide(path: FilePath) -> Raster:
    """`read_image`, with what the file says about its axes."""
    raster = read_raster(path, "image")
    pixels = raster.pixels
    if raster.bare and pixels.ndim == 4 and len(pixels) == 1:
        return replace(raster, pixels=pixels[0])
    if raster.inverted:
        return replace(raster, pixels=~pixels, inverted=False)
    if raster.palette is not None:
        raster = replace(raster, pixels=raster.palette[pixels], channel_axis=-1, palette=None)
    if raster.spacing or not has_colour_channels(raster):
        return raster
    colours, alpha = split_alpha(raster)
    if alpha is not None:
        if suffix_of(path) in TIFF:
            return raster  # There a fourth sample is more often near infrared than transparency.
        white = np.iinfo(alpha.dtype).max
        shade = (white - colours).astype(np.uint32) * alpha[..., None] // white
        colours = white - shade.astype(alpha.dtype)
    if colours.shape[-1] == 1:
        return replace(raster, pixels=colours[..., 0], channel_axis=None)
    return replace(raster, pixels=colours, channel_axis=-1)
