"""Boxes within an image, for refining one part of it by itself."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, Window
from pydcrf.inputs.placement import Positions


class Box(NamedTuple):
    """The points from `start` up to `stop`, in the whole image's coordinates."""

    start: Shape
    stop: Shape

    @classmethod
    def of(cls, window: Window) -> "Box":
        return cls(tuple(span.start for span in window), tuple(span.stop for span in window))

    @property
    def window(self) -> Window:
        return tuple(map(slice, self.start, self.stop))

    @property
    def size(self) -> int:
        return math.prod(map(operator.sub, self.stop, self.start))

    def grown(self, margins: Sequence[int], shape: Shape, steps: Any = 1) -> "Box":
        """This box with a margin, out to multiples of `steps`, as far as `shape` has room."""
        start = np.maximum(np.subtract(self.start, margins), 0) // steps * steps
        stop = np.minimum(-(-np.add(self.stop, margins) // steps) * steps, shape)
        return Box(tuple(start.tolist()), tuple(stop.tolist()))

    def halved(self, most: float, scales: Sequence[float]) -> list["Box"]:
        """Its parts of at most so many points. It is cut where it is longest, times `scales`."""
        if self.size <= max(most, 1):
            return [self]
        sides = np.subtract(self.stop, self.start).tolist()
        axis = max(range(len(sides)), key=lambda a: (sides[a] - 1) * scales[a])
        middle = self.start[axis] + sides[axis] // 2
        ends = ((*end[:axis], middle, *end[axis + 1 :]) for end in (self.stop, self.start))
        first, second = Box(self.start, next(ends)), Box(next(ends), self.stop)
        return first.halved(most, scales) + second.halved(most, scales)

    def within(self, outer: "Box") -> Window:
        """Where this box lies in an array that covers `outer`."""
        ends = zip(self.start, self.stop, outer.start, strict=True)
        return tuple(slice(start - origin, stop - origin) for start, stop, origin in ends)


def at_points(
    cells: NDArray[Any], steps: Shape, origin: Sequence[int], shape: Shape
) -> NDArray[Any]:
    """The value of its cell for each point of a block."""
    for axis, (step, start, size) in enumerate(zip(steps, origin, shape, strict=True)):
        cells = cells.take(np.arange(start, start + size) // step, axis)
    return cells


def scores_under(box: Box, positions: Positions) -> tuple[Box, Positions]:
    """The box of the scores that `box` is interpolated from, and where its points fall."""
    if positions is None:
        return box, None
    inside = [axis[span] for axis, span in zip(positions, box.window, strict=True)]
    start = tuple(math.floor(axis[0]) for axis in inside)
    stop = tuple(math.ceil(axis[-1]) + 1 for axis in inside)
    return Box(start, stop), inside
