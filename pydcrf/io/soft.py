"""Which planes of whole numbers are soft masks. Ids may have the very same levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.inputs.axes import SCALES
from pydcrf.io import thresholds as limit


def is_soft(levels: NDArray[Any], greys: NDArray[Any], stated_white: int | None) -> bool:
    """Whether they could be scaled, and too few of them are areas or each touches the next."""
    if len(levels) <= limit.FEW_LEVELS or levels[0] < 0:
        return False
    high, white = levels[-1], white_of(levels[-1], stated_white)
    is_white = high >= limit.NEAR_WHITE * white and levels[-2] > white / 2
    is_many = len(levels) > limit.MANY_LEVELS
    if not (is_white or (is_many and high >= 100)):
        return False
    areas = np.unique(filled_levels(before_enlarging(greys, len(levels)), limit.AREA_SIDE))
    if len(areas) < len(levels) * (limit.AREA_SHARE if is_many else 1 / 2):
        return True
    lower, rises = _neighbours(greys)
    return is_many and len(np.unique(lower[rises == 1])) == len(levels) - 1


def is_faint(levels: NDArray[Any], greys: NDArray[Any]) -> bool:
    """Whether it rises level by level on narrow rims, as a nearly empty soft mask does."""
    if not int(levels[-1]) - int(levels[0]) < len(levels) > 2 or np.any(_neighbours(greys)[1] > 1):
        return False
    return not np.isin(levels[1:-1], filled_levels(greys, limit.OUTLINE_WIDTH)).any()


def _neighbours(greys: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lower level of each pair of unequal neighbours, and how much higher the other is."""
    sides = []
    for lines in (np.moveaxis(greys, axis, 0) for axis in range(greys.ndim)):
        differ = lines[:-1] != lines[1:]
        sides.append([lines[:-1][differ], lines[1:][differ]])
    pairs = np.hstack(sides).astype(float)
    return pairs.min(0), np.ptp(pairs, 0)


def white_of(high: float, stated: int | None) -> int:
    """The level that stands for certain in a soft mask of whole numbers that reaches `high`."""
    return stated or next((scale for scale in SCALES[2:] if high <= scale), int(high))


def filled_levels(greys: NDArray[Any], side: int, rank: int = 2) -> NDArray[Any]:
    """The level of each square or cube of equal points, along the `rank` longest axes."""
    low = high = greys
    for axis in np.argsort(greys.shape)[-rank:]:
        length = max(greys.shape[axis] - side + 1, 1)
        starts = range(greys.shape[axis] - length + 1)
        parts = [(slice(None),) * axis + (slice(start, start + length),) for start in starts]
        low = np.minimum.reduce([low[part] for part in parts])
        high = np.maximum.reduce([high[part] for part in parts])
    return low[low == high]


def before_enlarging(greys: NDArray[Any], levels: int) -> NDArray[Any]:
    """One point per cell, if rows and columns repeat evenly, as nearest neighbour makes them."""
    cells = greys
    for axis in np.argsort(greys.shape)[-2:]:
        others = tuple(other for other in range(greys.ndim) if other != axis)
        starts = 1 + np.flatnonzero(np.diff(cells, axis=axis).any(axis=others))
        widths = np.diff(starts)
        if len(widths) < limit.FEW_LEVELS or not 2 <= np.median(widths) <= widths.min() + 1:
            return greys
        if widths.min() == 1 and levels <= limit.MANY_LEVELS:  # Simple shapes repeat lines too.
            return greys
        cells = cells.take([0, *starts], axis)
    return cells if levels < cells.size - 2 else greys  # Numbered cells are ids.
