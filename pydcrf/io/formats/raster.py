"""A file's pixels, what it states about them, and what another file of its form needs."""

import errno
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.inputs.axes import ChannelAxis

Family = Literal["array", "picture", "tiff", "scan"]  # A scan is NIfTI, NRRD or MHA.

NNUNET_KEYS = ("probabilities", "softmax")


class Place(NamedTuple):
    """Where a header puts its pixels."""

    # From an index to that pixel's centre: 3 x 3 on a map, and 4 x 4 in a scanner's RAS space.
    # Zeros if there is none. NIfTI has two, and programs differ in which they use.
    affines: tuple[NDArray[np.float64], ...]
    system: Any = None  # of coordinates, if it is named
    stated: Any = None  # in the terms of the format's own library
    is_default: bool = False  # what a script gets if it gives no position

    @property
    def is_on_map(self) -> bool:
        return len(self.affines[0]) == 3


class Turn(NamedTuple):
    """How scores that were reoriented lie on their image."""

    order: tuple[int, ...]  # the axis of their grid that runs along each axis of the image
    flipped: tuple[int, ...]  # the axes of their array that were reversed on reading


@dataclass(frozen=True, eq=False)
class Raster:
    """The content of an image, volume or array file."""

    pixels: Any  # in memory, or read by the window
    family: Family = "array"
    channel_axis: ChannelAxis = "auto"
    named_axis: int | None = None  # called channels, by a writer that does so by default too
    palette: NDArray[np.uint8] | None = None  # RGBA for each index that `pixels` could hold
    model: Literal["bands", "RGB", "CMYK", "YCbCr", "LAB", "inverted"] = "bands"
    white: int | None = None  # the greatest level, if it is not the dtype's
    key: tuple[int, ...] | None = None  # the one grey level or colour that is transparent
    lossy: bool = False
    orientation: int = 1  # EXIF's, not yet applied
    nodata: float | None = None
    valid: Any = None  # zero where there is no data
    slope: NDArray[np.float64] | None = None  # each band's scale, then its offset; not yet applied
    spacing: tuple[float, ...] | None = None  # of a volume, per spatial axis
    place: Place | None = None
    turned: Turn | None = None
    header: Any = None  # whatever else the format's own writer should keep

    @property
    def is_nnunets(self) -> bool:
        """Whether it is named and shaped as nnU-Net's scores are, even those of a 2-D image."""
        return self.family == "array" and self.header in NNUNET_KEYS and self.pixels.ndim == 4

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


def not_whole() -> OSError:
    """The error for an output that does not read back as it was written."""
    return OSError(errno.EIO, "it was not written whole; is the disk full?")


def full_palette(colours: NDArray[Any], indices: Any = np.uint8) -> NDArray[np.uint8]:
    """RGB or RGBA rows as a palette for all `indices` of that dtype, padded with opaque black."""
    palette = np.zeros((np.iinfo(indices).max + 1, 4), np.uint8)
    palette[:, 3] = 255
    palette[: len(colours), : colours.shape[1]] = colours
    return palette
