"""What one prediction file's values say about how it is meant."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.io.colours import distinct, grey_plane, has_colour_channels, pack, unpack
from pydcrf.io.formats.raster import Raster
from pydcrf.refinement.summary import Kind
from pydcrf.utils import PROBABILITY_RANGE

_MANY_VALUES = 64
_MAX_STEPS = 100_000

_BLENDED = (
    "its {count:,} {values} blend into each other, as when labels are resized with smoothing or "
    "saved as JPEG; make it again with nearest-neighbour resizing, as PNG"
)


class Evidence(NamedTuple):
    """A prediction in a few facts, which those of a whole folder are decided from."""

    kinds: tuple[Kind, ...]  # what it may hold, the likeliest first
    ids: frozenset[int] = frozenset()  # its values up to 255, and its greatest
    picture: bool = False  # its values are grey levels, of which the greatest means certain
    coloured: bool = False
    lossy: bool = False
    doubt: str = ""  # why no reading of it is safe to assume


class _Steps(NamedTuple):
    """Of the steps in value between neighbouring points, the shares that are of each sort."""

    sharp: float  # both sides are flat, as at the border of two classes
    jumps: float  # sharp, and by more than one level, so not part of a slow gradient
    ramps: float  # the next step goes on in the same direction, as through a blend


def examine(raster: Raster) -> Evidence:
    """The evidence of one file. Colours that no reading can rescue raise `ValueError`."""
    pixels = raster.pixels
    if pixels.dtype.kind == "f":
        return _examine_floats(pixels)
    if raster.bare or pixels.dtype not in (np.uint8, np.uint16):
        return Evidence(("labels",), _ids(distinct(pixels)))
    greys = grey_plane(raster)
    if raster.palette is not None:  # PNG optimizers store soft masks with a grey palette.
        shown = Evidence(("labels",)) if greys is None else _examine_greys(greys, lossy=False)
        is_soft = "labels" not in shown.kinds
        return shown if is_soft else shown._replace(ids=_ids(distinct(pixels)))
    if greys is None and has_colour_channels(raster):
        return _examine_colours(raster)
    assert greys is not None
    return _examine_greys(greys, raster.lossy)


def _ids(values: NDArray[Any]) -> frozenset[int]:
    return frozenset(map(int, [*values[(values >= 0) & (values < 256)], values[-1]]))


def _examine_floats(values: NDArray[Any]) -> Evidence:
    if values.itemsize == 2:
        values = values.astype(np.float32)  # NumPy is slow at float16.
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    in_range = PROBABILITY_RANGE[0] <= low and high <= PROBABILITY_RANGE[1]
    if in_range and _sums_to_one(values):
        return Evidence(("probs",))
    scores: tuple[Kind, ...] = ("probs", "logits") if in_range else ("logits",)
    if low >= 0 and high < 2**24 and np.array_equal(values, np.rint(values)):
        return Evidence(("labels", *scores), _ids(distinct(values)))  # Usual in NIfTI.
    return Evidence(scores)


def _sums_to_one(values: NDArray[Any]) -> bool:
    axes = [axis for axis in (0, 1, -1) if values.ndim > 2 and values.shape[axis] > 1]
    return any(np.abs(values.sum(axis) - 1).max() < 0.01 for axis in axes)


def _examine_greys(greys: NDArray[Any], lossy: bool) -> Evidence:
    values = distinct(greys)
    white = np.iinfo(greys.dtype).max
    found = Evidence(("labels",), _ids(values), picture=True, lossy=lossy)
    if not lossy and set(values[:3].tolist()) <= {0, white}:
        return found._replace(kinds=("labels", "probs"))
    greys = _before_enlarging(greys, len(values))
    steps = _measure_steps(greys, packed=False)
    is_smooth = len(values) > 3 and steps.jumps < 0.3
    if not (lossy or (is_smooth and len(values) > _MANY_VALUES) or _is_mask(greys, values, steps)):
        return found._replace(kinds=("labels", "probs")) if is_smooth else found
    if _has_class_regions(greys):
        blended = _BLENDED.format(count=len(values), values="grey levels")
        found = found._replace(doubt=f"{blended}, or give --kind probs if it is a soft mask")
    return found._replace(kinds=("probs",))


def _before_enlarging(greys: NDArray[Any], levels: int) -> NDArray[Any]:
    """One point per cell, if nearest-neighbour enlarging made it: that sharpens every step."""
    cells = greys
    for axis in np.argsort(greys.shape)[-2:]:
        others = tuple(other for other in range(greys.ndim) if other != axis)
        starts = 1 + np.flatnonzero(np.diff(cells, axis=axis).any(axis=others))
        widths = np.diff(starts)
        if len(widths) < 4 or not 2 <= np.median(widths) <= widths.min() + 1:
            return greys
        if widths.min() == 1 and levels <= _MANY_VALUES:  # Simple shapes repeat some lines too.
            return greys
        cells = cells.take([0, *starts], axis)
    return cells if levels < cells.size - 2 else greys  # A grid of numbered cells is labels.


def _is_mask(greys: NDArray[Any], values: NDArray[Any], steps: _Steps) -> bool:
    """Whether it is mostly black and white, and its other greys come from resizing or noise."""
    white = np.iinfo(greys.dtype).max
    margin = white // 16
    if len(values) <= 4 or values[-1] < white - margin or values[-2] <= white // 2:
        return False
    dark, bright = np.mean(greys <= margin), np.mean(greys >= white - margin)
    has_many_whites = values[-4] >= white - margin and bright > 0.2 * (1 - dark)
    return bool(dark + bright > 0.5 and (steps.ramps > 0.4 or has_many_whites))


def _has_class_regions(greys: NDArray[Any]) -> bool:
    """Whether flat regions have other levels than the one low and one high of a soft mask."""
    levels = greys >> 8 * (greys.itemsize - 1)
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


def _examine_colours(raster: Raster) -> Evidence:
    if raster.lossy:
        raise ValueError(
            "it is a colour JPEG, whose compression turns each class's colour into thousands; "
            "save the labels again from their source, as PNG"
        )
    ids = pack(raster)
    count, steps = len(distinct(ids)), _measure_steps(ids, packed=True)
    found = Evidence(("labels",), coloured=True)
    blended = _BLENDED.format(count=count, values="colours")
    if count > _MANY_VALUES and (steps.sharp < 0.3 or steps.ramps > 0.2):
        raise ValueError(blended)
    if count > 3 and steps.ramps > 0.2:
        return found._replace(doubt=f"{blended}, or give --kind labels if each is a class")
    return found


def _measure_steps(plane: NDArray[Any], packed: bool) -> _Steps:
    """Sort the steps along the two longest axes, by the four values around each."""
    windows = []
    for axis in np.argsort(plane.shape)[-2:]:
        lines = np.moveaxis(plane, axis, -1)
        lines = np.pad(lines.reshape(-1, lines.shape[-1]), ((0, 0), (1, 1)), "edge")
        places = np.flatnonzero(lines[:, 1:-2] != lines[:, 2:-1])
        rows, columns = np.divmod(places[:: len(places) // _MAX_STEPS + 1], lines.shape[1] - 3 or 1)
        windows.append(lines[rows, columns + np.arange(4)[:, None]])
    window = np.concatenate(windows, axis=1)
    if not window.size:
        return _Steps(0.0, 0.0, 0.0)
    channels = unpack(window) if packed else window[..., None]
    before, step, after = np.diff(channels.astype(np.int64), axis=0)
    sharp = ~before.any(axis=1) & ~after.any(axis=1)
    jumps = sharp & (np.abs(step).max(axis=1) > 1)
    ramps = _are_aligned(before, step) | _are_aligned(step, after)
    return _Steps(sharp.mean(), jumps.mean(), ramps.mean())


def _are_aligned(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) > 0.9 * lengths
