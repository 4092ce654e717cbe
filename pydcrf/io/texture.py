"""What neighbouring values show: the borders of classes, a gradient, a blend or an outline."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.inputs.runs import distinct, runs
from pydcrf.io.census import VOID

MANY_LEVELS = 64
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
    return (first * second).sum(axis=1) > 0.9 * lengths


def before_enlarging(greys: NDArray[Any], levels: int) -> NDArray[Any]:
    """One point per cell, if nearest-neighbour enlarging made it: that sharpens every step."""
    cells = greys
    for axis in np.argsort(greys.shape)[-2:]:
        others = tuple(other for other in range(greys.ndim) if other != axis)
        starts = 1 + np.flatnonzero(np.diff(cells, axis=axis).any(axis=others))
        widths = np.diff(starts)
        if len(widths) < 4 or not 2 <= np.median(widths) <= widths.min() + 1:
            return greys
        if widths.min() == 1 and levels <= MANY_LEVELS:  # Simple shapes repeat some lines too.
            return greys
        cells = cells.take([0, *starts], axis)
    return cells if levels < cells.size - 2 else greys  # A grid of numbered cells is labels.


def is_blurred_mask(greys: NDArray[Any], levels: NDArray[Any], steps: Steps, white: int) -> bool:
    """Whether it is mostly black and white, and its other greys come from resizing or noise."""
    margin = white // 16
    if len(levels) <= 4 or levels[-1] < white - margin or levels[-2] <= white // 2:
        return False
    dark, bright = np.mean(greys <= margin), np.mean(greys >= white - margin)
    has_many_whites = levels[-4] >= white - margin and bright > 0.2 * (1 - dark)
    return bool(dark + bright > 0.5 and (steps.ramps > 0.4 or has_many_whites))


def has_class_regions(greys: NDArray[Any], white: int) -> bool:
    """Whether flat regions have other levels than the one low and one high of a soft mask."""
    levels = (greys * (255.5 / white)).clip(0, 255).astype(np.uint8)
    is_flat = np.all([levels == np.roll(levels, 2, axis) for axis in range(levels.ndim)], axis=0)
    counts = np.bincount(levels[is_flat], minlength=256)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(counts, 4), 9)
    is_peak = (around.argmax(axis=1) == 4) & (counts > 10 * np.maximum(around[:, 0], around[:, 8]))
    is_large = counts > 0.02 * greys.size
    peaks = np.flatnonzero(is_peak & is_large)
    if counts[32:224].sum() < 0.001 * greys.size and _are_small_ids(counts[:32] / greys.size):
        return True
    are_most = np.mean(np.isin(levels, (peaks[:, None] + np.arange(-3, 4)))) > 0.7
    return bool(are_most) and len(peaks) > 1 and bool(np.any(peaks[1:-1] < 240) or peaks[-1] < 128)


def _are_small_ids(areas: NDArray[Any]) -> bool:
    """Whether the flat areas of the darkest levels are those of classes, and not of a haze.

    A haze passes through every level, so its areas rise to one hump and tail off.
    """
    large = np.flatnonzero(areas > 0.02)
    if len(large) > 2 and areas[large[0] : large[-1]].min() < areas[large].mean() / 20:
        return True
    if np.sum(large > 1) < 3 or areas[2:].sum() < 0.3:
        return False
    areas = areas[1:]
    climbed = np.diff(areas, prepend=0).clip(0).sum()
    last = np.flatnonzero(areas > areas.max() / 4)[-1]
    tail = areas[last + 1 : last + 4]
    return bool(climbed > 1.2 * areas.max() or len(tail) < 3 or tail.min() < areas[last] / 20)


def whole_plateaus(values: NDArray[Any]) -> NDArray[Any]:
    """The whole numbers at which a map of fractions is flat over large areas, as ids are."""
    values = values.ravel()[:: values.size // _MOST_STEPS + 1]
    values = values[np.isfinite(values)]
    nearest = np.rint(values)
    gaps = np.abs(values - nearest)
    levels, sizes = np.unique(nearest[gaps < 0.01], return_counts=True)
    levels, sizes = (array[sizes > 0.01 * values.size] for array in (levels, sizes))
    return levels[sizes > [np.sum((nearest == level) & (gaps < 0.1)) / 2 for level in levels]]


def are_ids_over_255(values: NDArray[Any]) -> bool:
    """Whether these fractions are flat regions at small whole numbers over 255."""
    few = values.ravel()[:: values.size // 1000 + 1]
    for part in few, values:  # The few turn most maps down at once.
        ids = np.rint(part * 255)
        if np.any(np.abs(part * 255 - ids) > 1e-3 * ids):
            return False
    levels = distinct(ids)
    steps = measure_steps(ids, levels)
    # A fifth is 51, and people do write such probabilities by hand.
    has_small = bool(np.any((levels > 0) & (levels < 51)))
    # A faint soft mask is in terraces too, but rises by one level at a time.
    return has_small and steps.sharp > 0.5 and (len(levels) < 3 or steps.jumps > 0.2)


def levels_off_at(values: NDArray[Any], scale: float) -> bool:
    """Whether the high values crowd just under `scale`, as a network's sure pixels do under 1."""
    return bool(np.sum(values > 0.93 * scale) > 0.2 * np.sum(values > 0.5 * scale))


def has_thin_middle(values: NDArray[Any]) -> bool:
    """Whether the levels between the extremes are only narrow rims, as on a blurred edge."""
    starts, levels = runs(values)
    lengths = np.diff(starts, append=values.size)[(levels > levels.min()) & (levels < levels.max())]
    return bool(lengths.size) and bool(np.median(lengths) <= 6)


def is_outline(ids: NDArray[Any]) -> bool:
    """Whether 255 is mostly a thin band that parts the classes, which otherwise seldom touch."""
    parting = crossings = touching = 0
    for lines in _lines(ids):
        (starts, values), length = runs(lines), lines.shape[1]
        is_void, is_within = values == VOID, starts % length > 0
        is_inner = (
            is_void[1:-1] & is_within[1:-1] & (starts[1:-1] // length == starts[2:] // length)
        )
        is_thin = np.diff(starts)[1:] <= max(8, length // 40)
        parting += int(np.sum(is_inner & is_thin & (values[:-2] != values[2:])))
        crossings += int(is_inner.sum())
        touching += int(np.sum(~is_void[:-1] & ~is_void[1:] & is_within[1:]))
    return parting > max(0.4 * crossings, touching, 8)
