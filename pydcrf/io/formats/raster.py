"""A file's pixels, with what is needed to write another file of the same form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Raster:
    """The content of an image, volume or array file."""

    pixels: NDArray[Any]
    channel_axis: int | None = None
    bare: bool = False  # a NumPy file, which does not say what its axes are
    palette: NDArray[np.uint8] | None = None  # (256, 4) RGBA; `pixels` are then its indices
    inverted: bool = False  # 0 is displayed as white, as tifffile saves boolean masks
    lossy: bool = False
    turned: bool = False  # its EXIF orientation swapped width and height
    spacing: tuple[float, ...] | None = None  # of a volume, per spatial axis
    header: Any = None  # whatever the format's own writer should keep


def full_palette(colours: NDArray[Any]) -> NDArray[np.uint8]:
    """Up to 256 RGB or RGBA rows as a whole palette, padded with opaque black."""
    palette = np.zeros((256, 4), np.uint8)
    palette[:, 3] = 255
    palette[: len(colours), : colours.shape[1]] = colours
    return palette


def compact_ids(ids: NDArray[Any], suffix: str) -> NDArray[Any]:
    """`ids` in a dtype that picture formats store, if they are not in one."""
    if ids.dtype in (bool, np.uint8, np.uint16):
        return ids
    low, high = ids.min(), ids.max()
    if low < 0 or high > 65_535:
        raise ValueError(f"ids from {low} to {high} do not fit in {suffix}; write .tif or .npy")
    return ids.astype(np.uint8 if high < 256 else np.uint16)
