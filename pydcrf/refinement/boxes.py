"""Boxes within an image, for refining one part of it by itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from pydcrf._base.lazy import Shape, Window
from pydcrf.inputs.image import ImageForm
from pydcrf.inputs.placement import Positions
from pydcrf.params import Params


@dataclass(frozen=True)
class Box:
    """The points from `start` up to `stop`, in the whole image's coordinates."""

    start: Shape
    stop: Shape

    @property
    def window(self) -> Window:
        return tuple(map(slice, self.start, self.stop))

    @property
    def size(self) -> int:
        return math.prod(stop - start for start, stop in zip(self.start, self.stop, strict=True))

    def grown(self, margins: Sequence[int], shape: Shape, steps: Any = 1) -> "Box":
        """This box with a margin, out to multiples of `steps`, as far as `shape` has room."""
        start = np.maximum(np.subtract(self.start, margins), 0) // steps * steps
        stop = np.minimum(-(-np.add(self.stop, margins) // steps) * steps, shape)
        return Box(tuple(start.tolist()), tuple(stop.tolist()))

    def within(self, outer: "Box") -> Window:
        """Where this box lies in an array that covers `outer`."""
        ends = zip(self.start, self.stop, outer.start, strict=True)
        return tuple(slice(start - origin, stop - origin) for start, stop, origin in ends)


@lru_cache(8)
def reach(image: ImageForm, params: Params, factor: float) -> Shape:
    """In points along each axis: this many times the widest width, and at least the slack."""
    widths = [image.axis_widths(term, params) for term in params.terms]
    widest = np.max([(0,) * len(image.shape), *widths], axis=0)
    return tuple(map(math.ceil, np.maximum(factor * widest, image.span(params.label_slack))))


def scores_under(box: Box, positions: Positions) -> tuple[Box, Positions]:
    """The box of the scores that `box` is interpolated from, and where its points fall."""
    if positions is None:
        return box, None
    inside = [axis[span] for axis, span in zip(positions, box.window, strict=True)]
    start = tuple(math.floor(axis[0]) for axis in inside)
    stop = tuple(math.ceil(axis[-1]) + 1 for axis in inside)
    return Box(start, stop), inside
