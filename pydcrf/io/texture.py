"""What neighbouring values show: the borders of classes, a blend, a rim or an outline."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.inputs.runs import distinct, runs
from pydcrf.io import thresholds as limit
from pydcrf.io.census import VOID

_MOST_STEPS = 100_000


class Steps(NamedTuple):
    """Of the steps in value between neighbouring points, the shares that are of each sort."""

    sharp: float = 0  # both sides are flat, as at the border of two classes
    jumps: float = 0  # sharp, and by more than one level, so not part of a slow gradient
    ramps: float = 0  # the next step goes on in the same direction, as through a blend
    size: float = 0  # not a share: how many of the values present an average step passes


def measure_steps(
    plane: NDArray[Any], levels: NDArray[Any], unpack: Callable[[Any], Any] | None = None
) -> Steps:
    """Sort the steps along the two longest axes, by the four values around each.

    `unpack` turns values into colours.
    """
    around = []
    for lines in _lines(plane):
        lines = np.pad(lines, ((0, 0), (1, 1)), "edge")
        places = np.flatnonzero(lines[:, 1:-2] != lines[:, 2:-1])
        places = places[:: len(places) // _MOST_STEPS + 1]
        rows, columns = np.divmod(places, lines.shape[1] - 3 or 1)
        around.append(lines[rows, columns + np.arange(4)[:, None]])
    window = np.concatenate(around, axis=1)
    if not window.size:
        return Steps()
    channels = unpack(window) if unpack else window[..., None]
    before, step, after = np.diff(channels.astype(float), axis=0)
    sharp = ~before.any(axis=1) & ~after.any(axis=1)
    jumps = sharp & (np.abs(step).max(axis=1) > 1)
    ramps = _are_aligned(before, step) | _are_aligned(step, after)
    size = np.abs(np.diff(np.searchsorted(levels, window[1:3]), axis=0)).mean()
    return Steps(sharp.mean(), jumps.mean(), ramps.mean(), size)


def _lines(plane: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for axis in np.argsort(plane.shape)[-2:]:
        yield np.moveaxis(plane, axis, -1).reshape(-1, plane.shape[axis])


def _are_aligned(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) > limit.RAMP_COSINE * lengths


def _before_enlarging(greys: NDArray[Any], levels: int) -> NDArray[Any]:
    """One point per cell, if nearest-neighbour enlarging made it: that sharpens every step."""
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
    return cells if levels < cells.size - 2 else greys  # A grid of numbered cells is labels.


def blends(greys: NDArray[Any], levels: NDArray[Any]) -> bool:
    """Whether these levels pass into each other, where those of classes would meet in a step."""
    if len(levels) <= limit.FEW_LEVELS:
        return False
    steps = measure_steps(_before_enlarging(greys, len(levels)), levels)
    is_slow = steps.size < limit.STEP_SHARE * len(levels)
    # Flat terraces of a few consecutive ids are layers, as of a retina.
    are_layers = steps.sharp > 1 - limit.SHARP_SHARE and len(levels) <= limit.MANY_LEVELS
    is_edge = steps.ramps > 1 - limit.RAMP_SHARE
    is_many = len(levels) > limit.MANY_LEVELS
    return steps.jumps < limit.SHARP_SHARE and not are_layers and (is_slow or is_edge or is_many)


def filled_levels(greys: NDArray[Any]) -> NDArray[Any]:
    """The level of each square or cube of equal points that has a side of 3."""
    low = high = greys
    for axis in np.flatnonzero(np.greater(greys.shape, 2)):
        ends = [(slice(None),) * axis + (slice(n, n - 2 or None),) for n in range(3)]
        low = np.minimum.reduce([low[end] for end in ends])
        high = np.maximum.reduce([high[end] for end in ends])
    return low[low == high]


def has_class_regions(greys: NDArray[Any], white: float) -> bool:
    """Whether flat regions have other levels than the one low and one high of a soft mask.

    A haze is flat too, but passes through every level, so its areas tail off.
    """
    levels = filled_levels((greys * (255.5 / white)).clip(0, 255).astype(np.uint8))
    areas = np.bincount(levels, minlength=257)
    large = np.flatnonzero(areas > limit.REGION_SHARE * greys.size)
    if len(large) < 2:
        return False
    inner = large[1:][large[1:] < limit.NEAR_WHITE * 255]
    inner = inner[(inner < large[-1] - limit.HAZE_LEVELS) | (large[-1] < 255 / 2)]
    cliffs = np.where(inner > large[0] + limit.HAZE_LEVELS, limit.CLIFF, limit.CLIFF**2)
    beside = np.minimum(areas[inner - 1], areas[inner + 1])
    return bool(np.any((areas[inner] > cliffs * beside) & (inner > 1)))


def whole_plateaus(values: NDArray[Any]) -> NDArray[Any]:
    """The whole numbers at which a map of fractions is flat over large areas, as ids are."""
    values = values.ravel()[:: values.size // _MOST_STEPS + 1]
    values = values[np.isfinite(values)]
    nearest = np.rint(values)
    gaps = np.abs(values - nearest)
    levels, sizes = np.unique(nearest[gaps < limit.FLAT_MARGIN], return_counts=True)
    near = [np.sum((nearest == level) & (gaps < limit.STRAY_MARGIN)) for level in levels]
    return levels[(sizes > limit.REGION_SHARE * values.size) & (2 * sizes > near)]


def are_ids_over_255(values: NDArray[Any]) -> bool:
    """Whether these fractions are flat regions at small whole numbers over 255."""
    for part in values[:1], values:  # The first row turns most maps down at once.
        ids = np.rint(part * 255)
        if np.any(np.abs(part * 255 - ids) > np.finfo(np.float16).eps * ids):
            return False
    levels = distinct(ids)
    steps = measure_steps(ids, levels)
    # People do write fifths by hand. A faint soft mask is flat too, but rises level by level.
    has_small = bool(np.any((levels > 0) & (levels < limit.SMALL_IDS)))
    are_apart = len(levels) < 3 or steps.jumps > limit.SHARP_SHARE
    return has_small and steps.sharp > 1 - limit.SHARP_SHARE and are_apart


def levels_off_at(values: NDArray[Any], scale: float) -> bool:
    """Whether the high values crowd just under `scale`, as a network's sure pixels do under 1."""
    sure, likely = np.sum(values > limit.NEAR_WHITE * scale), np.sum(values > scale / 2)
    return bool(sure > limit.SURE_SHARE * likely)


def has_thin_middle(values: NDArray[Any]) -> bool:
    """Whether the levels between the extremes are only narrow rims, as on a blurred edge."""
    starts, levels = runs(values)
    lengths = np.diff(starts, append=values.size)[(levels > levels.min()) & (levels < levels.max())]
    return bool(lengths.size) and bool(np.median(lengths) < limit.OUTLINE_WIDTH)


def is_outline(ids: NDArray[Any]) -> bool:
    """Whether 255 is mostly a thin band that parts the classes, which otherwise seldom touch."""
    parting = crossings = touching = 0
    for lines in _lines(ids):
        (starts, values), length = runs(lines), lines.shape[1]
        is_void, is_within = values == VOID, starts % length > 0
        is_inner = (
            is_void[1:-1] & is_within[1:-1] & (starts[1:-1] // length == starts[2:] // length)
        )
        is_thin = np.diff(starts)[1:] <= max(limit.OUTLINE_WIDTH, limit.OUTLINE_OF_SIDE * length)
        parting += int(np.sum(is_inner & is_thin & (values[:-2] != values[2:])))
        crossings += int(is_inner.sum())
        touching += int(np.sum(~is_void[:-1] & ~is_void[1:] & is_within[1:]))
    return parting > max(limit.OUTLINE_SHARE * crossings, touching, limit.OUTLINE_WIDTH)
