"""Which of an image's values count as black and as white."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import finite_range, real_array
from pydcrf._base.errors import InputError
from pydcrf._base.lazy import without
from pydcrf.inputs.survey import Piece, Scan

Range = tuple[float, float]

_TAIL_PERCENT = 0.1
# Larger images give their percentiles from a regular sample of about this many points.
_MOST_SAMPLES = 2**15
# Bands get their own ranges once one of them would use less than this share of a common one.
_LEAST_SHARE = 0.25


def find_ranges(
    image: Any, axis: int | None, given: ArrayLike | None, mask: Any, scan: Scan
) -> tuple[Range, ...]:
    """One range for all the channels, or one for each."""
    ranges = None if given is None else _checked(given, 1 if axis is None else image.shape[axis])
    if image.dtype.kind == "b":
        return ranges or ((0, 1),)
    if image.dtype == np.uint8 or (ranges and image.dtype.kind != "f"):
        return ranges or ((0, 255),)
    shape = without(image.shape, axis)
    step = math.ceil((math.prod(shape) / _MOST_SAMPLES) ** (1 / len(shape)))
    # The scan also finds NaN, so floats get it even when their range is given.
    found = scan(partial(_sample, axis, step), image, "image", axis, mask)
    if ranges:
        return ranges
    extremes = min(low for _, (low, _) in found), max(high for _, (_, high) in found)
    sample = np.concatenate([part for part, _ in found]).T.astype(float, order="C")
    if not sample.size:
        return (_range_of(np.array(extremes), extremes) if extremes[0] < math.inf else (0, 1),)
    unit = 16.0 if max(-extremes[0], extremes[1]) > 1e300 else 1.0  # Differences must not overflow.
    ranges = _default_ranges(sample / unit, (extremes[0] / unit, extremes[1] / unit))
    return tuple((low * unit, high * unit) for low, high in ranges)


def _checked(value_range: ArrayLike, channels: int) -> tuple[Range, ...]:
    ends = real_array(value_range, "value_range").astype(float)
    is_pairs = ends.shape in ((2,), (channels, 2))
    if not (is_pairs and np.isfinite(ends).all() and np.all(ends[..., 0] < ends[..., 1])):
        raise InputError(
            f"must be two finite numbers, low first, or two for each channel, not {value_range!r}",
            about="value_range",
        )
    return tuple((low, high) for low, high in ends.reshape(-1, 2).tolist())


def channels_last(values: NDArray[Any], axis: int | None) -> NDArray[Any]:
    if axis is None:
        return values[..., None]
    return values if axis == values.ndim - 1 else np.moveaxis(values, axis, -1)


def _sample(axis: int | None, step: int, piece: Piece) -> tuple[NDArray[Any], Range]:
    """Some points (n, C) that take part, and the extremes of all. The others may hold anything."""
    values, mask = channels_last(piece.values, axis), piece.mask
    every = tuple(slice(-start % step, None, step) for start in piece.origin)
    if mask is None:
        return values[every].reshape(-1, values.shape[-1]).copy(), finite_range(
            piece.values, piece.name
        )
    inside = values[mask]
    if not np.isfinite(inside).all():
        taking_part = mask if axis is None else np.expand_dims(mask, axis)
        finite_range(np.where(taking_part, piece.values, 0), piece.name)  # Raises, with the place.
    extremes = finite_range(inside, piece.name) if inside.size else (math.inf, -math.inf)
    return values[every][mask[every]], extremes


def _default_ranges(bands: NDArray[np.float64], extremes: Range) -> tuple[Range, ...]:
    # However small the image, one hot pixel stays in the tail.
    tail = min(max(_TAIL_PERCENT, 200 / bands.shape[1]), 10)
    low, high = np.percentile(bands, (tail, 100 - tail)).tolist()
    common = (low, high) if low < high else extremes
    if len(bands) > 1 and not _byte_scale(bands, common):
        lows, highs = np.percentile(bands, (tail, 100 - tail), axis=1)
        spans = (highs - lows)[highs > lows]
        if spans.size and spans.min() < _LEAST_SHARE * (common[1] - common[0]):
            own = zip(bands, lows.tolist(), highs.tolist(), strict=True)
            return tuple(
                _range_of(band, (low, high) if low < high else (band.min(), band.max()))
                for band, low, high in own
            )
    return (_range_of(bands, common),)


def _fits(ends: Range, white: float) -> bool:
    """Cubic resizing overshoots a little."""
    return ends[0] >= -0.1001 * white and ends[1] <= 1.1001 * white


def _byte_scale(values: NDArray[np.float64], ends: Range) -> float | None:
    """White, if the values are the levels of an 8-bit image, however dark, or those over 255."""
    white = next((white for white in (1, 255) if _fits(ends, white)), None)
    if white is None or ends[0] < 0 or (white == 1 and ends[1] < 2 / 255):
        return None
    levels = values.ravel()[::7].clip(0, white) * (255 / white)
    lit = levels[levels > 0]  # A black background would pass for any scale.
    return white if lit.size and np.mean(np.abs(lit - np.rint(lit)) < 0.07) > 0.95 else None


def _range_of(values: NDArray[np.float64], ends: Range) -> Range:
    low, high = map(float, ends)
    for white in 1, 255:
        if _fits(ends, white) and (high - low >= white / 2 or _byte_scale(values, ends) == white):
            return 0, white
    if low == high:
        return (min(low, 0), max(high, 0)) if low else (0, 1)
    return low, high
