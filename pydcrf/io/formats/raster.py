"""A file's pixels, what it states about them, and what another file of its form needs."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.inputs.axes import ChannelAxis

Family = Literal["array", "picture", "tiff", "nifti"]


class Place(NamedTuple):
    """Where a header puts its pixels."""

    affine: NDArray[np.float64]  # from an index to that pixel's centre; zeros if there is none
    system: Any = None  # of coordinates, if it is named
    tags: Any = ()  # GeoTIFF's


@dataclass(frozen=True, eq=False)
class Raster:
    """The content of an image, volume or array file."""

    pixels: Any  # in memory, or read by the window
    family: Family = "array"
    channel_axis: ChannelAxis = "auto"
    named_axis: int | None = None  # called channels, by a writer that does so by default too
    palette: NDArray[np.uint8] | None = None  # (256, 4) RGBA; `pixels` are then its indices
    model: Literal["bands", "RGB", "CMYK", "YCbCr", "LAB", "inverted"] = "bands"
    white: int | None = None  # the greatest level, if it is not the dtype's
    key: tuple[int, ...] | None = None  # the one grey level or colour that is transparent
    lossy: bool = False
    orientation: int = 1  # EXIF's, not yet applied
    nodata: float | None = None
    valid: Any = None  # a mask page
    spacing: tuple[float, ...] | None = None  # of a volume, per spatial axis
    place: Place | None = None
    header: Any = None  # whatever else the format's own writer should keep

    @property
    def band_axis(self) -> int | None:
        """The axis that the file gives as its channels, whether or not it means it."""
        return self.channel_axis if isinstance(self.channel_axis, int) else self.named_axis

    @property
    def colour_axis(self) -> int | None:
        """`band_axis`, if it could hold the colours of a picture, with or without alpha."""
        axis, pixels = self.band_axis, self.pixels
        is_picture = self.family in ("picture", "tiff") and pixels.dtype in (np.uint8, np.uint16)
        may_be_slices = self.named_axis is not None and self.model == "bands"
        if axis is None or not is_picture or may_be_slices:
            return None
        return axis if pixels.shape[axis] <= 4 else None


def full_palette(colours: NDArray[Any]) -> NDArray[np.uint8]:
    """Up to 256 RGB or RGBA rows as a whole palette, padded with opaque black."""
    palette = np.zeros((256, 4), np.uint8)
    palette[:, 3] = 255
    palette[: len(colours), : colours.shape[1]] = colours
    return palette
