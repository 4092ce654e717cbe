"""Arrays that are read one window at a time. Each function is plain NumPy on arrays in memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import real_array

Shape = tuple[int, ...]
Window = tuple[slice, ...]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Lazy:
    """An array that `read` gives for a window of one slice per axis. It pickles as `read` does."""

    read: Callable[[Window], NDArray[Any]]
    shape: Shape
    dtype: np.dtype[Any]
    blocks: Shape | None = None  # the windows that are cheapest to read

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, window: Window) -> NDArray[Any]:
        spans = itertools.zip_longest(window, self.shape, fillvalue=slice(None))
        return self.read(tuple(slice(*span.indices(size)[:2]) for span, size in spans))  # type: ignore


def counts_along(shape: Sequence[int], sides: Sequence[int]) -> Shape:
    """How many boxes with these sides cover each axis."""
    return tuple(-(-size // side) for size, side in zip(shape, sides, strict=True))


def without(values: tuple[T, ...], axis: int | None) -> tuple[T, ...]:
    """Per-axis `values` less that of one non-negative axis, if there is one."""
    return values if axis is None else values[:axis] + values[axis + 1 :]


def inserted(values: tuple[T, ...], axis: int | None, value: T) -> tuple[T, ...]:
    """Per-axis `values` with one more for a channel or class `axis`, if there is one."""
    return values if axis is None else (*values[:axis], value, *values[axis:])


def windows(shape: Shape, sides: Shape) -> Iterator[Window]:
    """The blocks of these `sides` that cover `shape`, in C order."""
    return itertools.product(
        *(
            [slice(start, min(start + side, size)) for start in range(0, size, side)]
            for size, side in zip(shape, sides, strict=True)
        )
    )


def read_window(array: Any, window: Window = ()) -> NDArray[Any]:
    """A window of any array, or all of it, in memory."""
    return real_array(array[window], "its content")


def pointwise(
    function: Callable[..., NDArray[Any]], *sources: tuple[Any, int | None], axis: int | None = None
) -> Any:
    """`function` of arrays over the same points, each given with its channel axis or None.

    The function must treat each point alone. `axis` is the channel axis of what it returns.
    """
    if all(isinstance(array, np.ndarray) for array, _ in sources):
        return function(*(array for array, _ in sources))
    read = partial(_read_pointwise, function, sources, axis)
    shape = without(sources[0][0].shape, sources[0][1])
    point = read(inserted((slice(0, 1),) * len(shape), axis, slice(None)))
    return Lazy(read, inserted(shape, axis, point.shape[axis or 0]), point.dtype)


def _read_pointwise(
    function: Callable[..., NDArray[Any]],
    sources: Sequence[tuple[Any, int | None]],
    axis: int | None,
    window: Window,
) -> NDArray[Any]:
    points = without(window, axis)
    parts = (read_window(array, inserted(points, own, slice(None))) for array, own in sources)
    result = function(*parts)
    return result if axis is None else result[(*[slice(None)] * axis, window[axis])]


def rearranged(array: Any, axes: Sequence[int]) -> Any:
    """`array` with these of its axes, in this order. The others must have length 1."""
    if list(axes) == list(range(array.ndim)):
        return array
    if isinstance(array, np.ndarray):
        dropped = [axis for axis in range(array.ndim) if axis not in axes]
        return array.transpose(*dropped, *axes)[(0,) * len(dropped)]
    shape = tuple(array.shape[axis] for axis in axes)
    return Lazy(partial(_read_rearranged, array, tuple(axes)), shape, array.dtype)


def _read_rearranged(array: Any, axes: Shape, window: Window) -> NDArray[Any]:
    own = tuple(window[axes.index(a)] if a in axes else slice(None) for a in range(array.ndim))
    return rearranged(read_window(array, own), axes)


def resampled(array: Any, indices: Sequence[NDArray[np.intp]]) -> Any:
    """`array` at the grid of these ascending `indices`, one array for each axis."""
    if isinstance(array, np.ndarray):
        for axis in reversed(range(len(indices))):  # Several times as fast as one open mesh.
            array = array.take(indices[axis], axis)
        return array
    return Lazy(partial(_read_resampled, array, indices), tuple(map(len, indices)), array.dtype)


def _read_resampled(array: Any, indices: Sequence[NDArray[np.intp]], window: Window) -> Any:
    inside = [along[span] for along, span in zip(indices, window, strict=True)]
    box = tuple(slice(along[0], along[-1] + 1) for along in inside)
    return resampled(read_window(array, box), [along - along[0] for along in inside])
