"""Statistics of texture that stop a run whose axes look wrong. They never choose an axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import read_window

_PLACES = (0.5, 0.25, 0.75, 0.0, 1.0)
_ROUGHER, _LESS_ORDERED = 3, 1.5


def glimpses_of(array: Any, side: int, whole_axis: int | None = None) -> list[NDArray[np.float32]]:
    """Windows along the array's diagonal, with NaN for what is not finite."""
    sides = [n if axis == whole_axis else min(n, side) for axis, n in enumerate(array.shape)]
    room = np.subtract(array.shape, sides)
    glimpses = []
    for start in {tuple((place * room).astype(int).tolist()) for place in _PLACES}:
        window = tuple(slice(low, low + n) for low, n in zip(start, sides, strict=True))
        with np.errstate(over="ignore"):
            values = read_window(array, window).astype(np.float32)
        glimpses.append(np.where(np.abs(values) < 1e15, values, np.nan))
    return glimpses


def roughest_axis(values: Any, axes: list[int]) -> int | None:
    """The one of `axes` along which the values plainly don't vary as they do across an image."""
    glimpses = glimpses_of(values, 32 if values.ndim < 4 else 16)
    whole = [part for part in glimpses if not np.isnan(part).any()]
    glimpses = whole or [np.nan_to_num(part) for part in glimpses]
    steps, spreads = np.full((2, values.ndim), 1e-30)
    for axis in (axis for axis in axes if values.shape[axis] > 1):
        parts = (np.moveaxis(part, axis, 0).reshape(part.shape[axis], -1) for part in glimpses)
        lines = np.concatenate(list(parts), axis=1)
        steps[axis] += np.mean(np.diff(lines, axis=0) ** 2)
        spreads[axis] += lines.var(axis=0, ddof=1).mean()
    *others, first = sorted(axes, key=steps.__getitem__)
    # Across an image, neighbours differ less than far points do. Among classes they don't.
    disorder = np.where(spreads > 1e-30, steps / spreads, 0)
    is_plain = steps[first] > _ROUGHER * steps[others].max()
    return (
        first if is_plain or disorder[first] > _LESS_ORDERED * disorder[others].max() > 0 else None
    )


def holds_unrelated_pictures(image: Any, channel_axis: int | None) -> bool:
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
