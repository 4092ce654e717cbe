"""What neighbouring values show: the borders of classes, a blend or an outline."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.inputs.runs import runs
from pydcrf.io import thresholds as limit
from pydcrf.io.census import VOID
from pydcrf.io.soft import before_enlarging, filled_levels

_MOST_STEPS = 100_000


class Steps(NamedTuple):
    """Of the steps in value between neighbouring points, the shares that are of each sort."""

    sharp: float  # both sides are flat, as at the border of two classes
    jumps: float  # sharp, and by more than one level, so not part of a slow gradient
    ramps: float  # the next step goes on in the same direction, as through a blend


def measure_steps(plane: NDArray[Any], channels: Callable[[Any], Any]) -> Steps:
    """Sort the steps along the two longest axes, by the `channels` of four values around each."""
    around = []
    for lines in _lines(plane):
        lines = np.pad(lines, ((0, 0), (1, 1)), "edge")
        places = np.flatnonzero(lines[:, 1:-2] != lines[:, 2:-1])
        places = places[:: len(places) // _MOST_STEPS + 1]
        rows, columns = np.divmod(places, lines.shape[1] - 3)
        around.append(lines[rows, columns + np.arange(4)[:, None]])
    before, step, after = np.diff(channels(np.hstack(around)).astype(float), axis=0)
    sharp = ~before.any(axis=1) & ~after.any(axis=1)
    jumps = sharp & (np.abs(step).max(axis=1) > 1)
    ramps = _are_aligned(before, step) | _are_aligned(step, after)
    return Steps(*(each.sum() / max(len(step), 1) for each in (sharp, jumps, ramps)))


def _lines(plane: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for axis in np.argsort(plane.shape)[-2:]:
        yield np.moveaxis(plane, axis, -1).reshape(-1, plane.shape[axis])


def _are_aligned(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) > limit.RAMP_COSINE * lengths


def grey_steps(greys: NDArray[Any], levels: NDArray[Any]) -> Steps:
    """The steps of a plane as it was before any enlarging, in which adjacent levels are 1 apart."""
    cells = before_enlarging(greys, len(levels))
    return measure_steps(cells, lambda some: levels.searchsorted(some)[..., None])


def blends(greys: NDArray[Any], levels: NDArray[Any]) -> bool:
    """Whether these levels pass into each other, where those of classes would meet in a step."""
    if len(levels) <= limit.FEW_LEVELS:
        return False
    sharp, jumps, ramps = grey_steps(greys, levels)
    # A few ids lie in a row by chance, and flat terraces of them are layers, as of a retina.
    is_graded = ramps * len(levels) > sharp * limit.FEW_LEVELS or len(levels) > limit.FEW_CLASSES
    return is_graded and jumps < limit.SHARP_SHARE


def has_class_regions(greys: NDArray[Any], white: float) -> bool:
    """Whether flat regions have other levels than the one low and one high of a soft mask.

    A haze is flat too, but passes through every level, so its areas tail off.
    """
    greys = (greys * (255.5 / white)).clip(0, 255).astype(np.uint8)
    areas = np.bincount(filled_levels(greys, limit.AREA_SIDE, greys.ndim), minlength=257)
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
    return levels[2 * sizes > np.maximum(near, limit.REGION_SHARE * values.size)]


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
