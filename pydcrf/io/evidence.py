"""What a prediction's numbers show. A file is cut in one way, whether or not it fits in memory."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import read_window, windows
from pydcrf.io.colours import distinct, unpack

VOID = 255
MANY_LEVELS = 64
_PIECE_VALUES = 2**22
_MOST_STEPS = 100_000


def pieces(array: Any) -> Iterator[NDArray[Any]]:
    """Blocks that cover `array`. Long axes are cut first, so that those of classes stay whole."""
    sides = list(array.shape)
    while math.prod(sides) > _PIECE_VALUES:
        sides[np.argmax(sides)] = -(-max(sides) // 2)
    return (read_window(array, window) for window in windows(array.shape, tuple(sides)))


def is_nodata(values: NDArray[Any], nodata: float | None) -> NDArray[np.bool_]:
    if values.dtype.kind != "f":
        return values == nodata if nodata is not None else np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        return np.isnan(values) | (
            values == values.dtype.type(np.nan if nodata is None else nodata)
        )


class Census(NamedTuple):
    """The values of a whole file, apart from no-data."""

    low: float
    high: float
    levels: NDArray[Any] | None  # the distinct values, if all are whole numbers
    has_nan: bool
    sample: NDArray[Any]  # the piece with the most to show


def take_census(array: Any, nodata: float | None) -> Census:
    low, high, has_nan, most = math.inf, -math.inf, False, (False, -1.0)
    levels: NDArray[Any] | None = np.empty(0, array.dtype)
    sample = np.zeros((1,) * array.ndim, array.dtype)
    for piece in pieces(array):
        piece = piece.astype(np.float32) if piece.dtype == np.float16 else piece  # For speed.
        least = piece.min()
        has_nan |= bool(np.isnan(least))
        if nodata is not None or np.isnan(least):
            missing = is_nodata(piece, nodata)
            if missing.all():
                continue
            least = piece[~missing].min()
            piece = np.where(missing, least, piece)
        greatest = piece.max()
        low, high = min(low, float(least)), max(high, float(greatest))
        if levels is not None and _is_whole(np.array([least, greatest])) and _is_whole(piece):
            own = distinct(piece)
            levels, interest = np.union1d(levels, own), (VOID in own, float(len(own)))
        else:
            levels, interest = None, (True, float(greatest) - float(least) + 2**32)
        if interest > most:
            most, sample = interest, piece
    return Census(low, high, levels, has_nan, np.atleast_2d(sample.squeeze()))


def _is_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or bool(
        np.all(np.isfinite(values) & (values == np.rint(values)))
    )


class Steps(NamedTuple):
    """Of the steps in value between neighbouring points, the shares that are of each sort."""

    sharp: float = 0  # both sides are flat, as at the border of two classes
    jumps: float = 0  # sharp, and by more than one level, so not part of a slow gradient
    ramps: float = 0  # the next step goes on in the same direction, as through a blend
    size: float = 0  # not a share: how many of the values present an average step passes


def measure_steps(plane: NDArray[Any], levels: NDArray[Any], packed: bool = False) -> Steps:
    """Sort the steps along the two longest axes, by the four values around each."""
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
    channels = unpack(window) if packed else window[..., None]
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
    # Small ids are too close together to be peaks, and unlike a haze they don't fade into grey.
    has_small_ids = is_large[2:32].sum() > 2 and counts[2:32].sum() > 0.3 * greys.size
    if has_small_ids and counts[32:224].sum() < 0.001 * greys.size:
        return True
    return len(peaks) > 2 or (len(peaks) == 2 and peaks[-1] < 128)


def levels_off_at(values: NDArray[Any], scale: float) -> bool:
    """Whether the high values crowd just under `scale`, as a network's sure pixels do under 1."""
    return bool(np.sum(values > 0.93 * scale) > 0.2 * np.sum(values > 0.5 * scale))


def is_outline(ids: NDArray[Any]) -> bool:
    """Whether 255 is mostly a thin band with one class on one side and another on the other."""
    parting = crossings = 0
    for lines in _lines(ids):
        flat = np.pad(lines, ((0, 0), (1, 0)), "edge").ravel()
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        runs = 1 + np.flatnonzero(flat[starts[1:-1]] == VOID)
        first, after = starts[runs], starts[runs + 1]
        is_inner = (first - 1) // (lines.shape[1] + 1) == after // (lines.shape[1] + 1)
        is_thin = after - first <= max(12, lines.shape[1] // 40)
        parting += np.count_nonzero(is_inner & is_thin & (flat[first - 1] != flat[after]))
        crossings += np.count_nonzero(is_inner)
    return parting > max(0.4 * crossings, 4)
