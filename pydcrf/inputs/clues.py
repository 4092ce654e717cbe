"""Statistics of texture that stop a run whose axes look wrong. They never choose an axis."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32
from pydcrf._base.lazy import read_window, without
from pydcrf._engine.native import core

_PLACES = (0.5, 0.25, 0.75, 0.0, 1.0)
_HUGE = 1e15
_ROUGHER, _LESS_ORDERED = 3, 1.5


def glimpses_of(array: Any, side: int, whole_axis: int | None = None) -> NDArray[Any]:
    """A stack of windows along the array's diagonal."""
    if max(without(array.shape, whole_axis), default=0) <= side:
        return np.asarray(array[()])[None]
    sides = [n if axis == whole_axis else min(n, side) for axis, n in enumerate(array.shape)]
    room = [n - own for n, own in zip(array.shape, sides, strict=True)]
    starts = {tuple([int(place * n) for n in room]) for place in _PLACES}
    windows = (tuple(map(slice, start, map(int.__add__, start, sides))) for start in starts)
    return np.array([np.asarray(array[window]) for window in windows])


def finite(values: NDArray[Any]) -> NDArray[np.float32]:
    """`values` as floats whose squares are finite, or else NaN."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    return np.where(np.abs(values) < _HUGE, values, np.nan)


def roughest_axis(values: Any, axes: list[int]) -> int | None:
    """The one of `axes` along which the values plainly don't vary as they do across an image."""
    glimpses = as_float32(glimpses_of(values, 32 if values.ndim < 4 else 16))
    if not np.abs(glimpses).max() < _HUGE:
        glimpses = finite(glimpses)
        whole = glimpses[~np.isnan(glimpses).any(tuple(range(1, glimpses.ndim)))]
        glimpses = whole if len(whole) else np.nan_to_num(glimpses)
    steps, disorder = dict.fromkeys(axes, 1e-30), dict.fromkeys(axes, 0.0)
    for axis in (axis for axis in axes if values.shape[axis] > 1):
        length, *after = glimpses.shape[axis + 1 :]
        step, spread = core.mean_squares(glimpses.reshape(-1, length, math.prod(after)))
        steps[axis] += step
        # Across an image, neighbours differ less than far points do. Among classes they don't.
        if spread:
            disorder[axis] = steps[axis] / spread
    *others, first = sorted(axes, key=steps.__getitem__)
    is_rough = steps[first] > _ROUGHER * steps[others[-1]]
    is_disordered = disorder[first] > _LESS_ORDERED * max(disorder[axis] for axis in others) > 0
    return first if is_rough or is_disordered else None


def holds_unrelated(image: Any, channel_axis: int | None) -> bool:
    """Whether steps along the first axis change more than a long shift within a picture does."""
    if image.shape[0] < 2:
        return False
    first = max(image.shape[0] // 2 - 2, 0)
    sides = (slice(max(n // 2 - 256, 0), n // 2 + 256) for n in image.shape[1:])
    stack = read_window(image, (slice(first, first + 4), *sides)).astype(np.float32)
    stack = np.nan_to_num(stack[..., None] if channel_axis is None else stack, posinf=0, neginf=0)
    stack = np.moveaxis(stack, channel_axis or -1, -1)
    # Grey scans have thick slices, while colour volumes are mostly video.
    shift = max(min(stack.shape[1:3]) // (32 if stack.shape[-1] == 3 else 8), 2)
    if shift >= stack.shape[2]:
        return False
    across = np.abs(np.diff(stack, axis=0)).mean()
    near, far = (np.abs(stack[:, :, n:] - stack[:, :, :-n]).mean() for n in (1, shift))
    return bool(across > max(2 * near, far))
