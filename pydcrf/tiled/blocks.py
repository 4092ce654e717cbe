"""Cutting an image into blocks, and the Dask graph that calls a function on each."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from pydcrf._base.checks import real_array
from pydcrf.refinement.axes import Shape, without
from pydcrf.refinement.image import as_mask
from pydcrf.refinement.survey import Piece, T
from pydcrf.tiled.sources import Window


@dataclass(frozen=True)
class Box:
    """The points from `start` up to `stop`, in the whole image's coordinates."""

    start: Shape
    stop: Shape

    @property
    def window(self) -> Window:
        return tuple(map(slice, self.start, self.stop))

    def grown(self, margins: Sequence[int], shape: Shape) -> "Box":
        """This box with a margin on every side, as far as an image of `shape` has room."""
        start = np.maximum(np.subtract(self.start, margins), 0)
        stop = np.minimum(np.add(self.stop, margins), shape)
        return Box(tuple(start.tolist()), tuple(stop.tolist()))

    def within(self, outer: "Box") -> Window:
        """Where this box lies in an array that covers `outer`."""
        ends = zip(self.start, self.stop, outer.start, strict=True)
        return tuple(slice(start - origin, stop - origin) for start, stop, origin in ends)


def cut(shape: Shape, tile: Shape) -> Iterator[tuple[Shape, Box]]:
    """Each block's index and box, in C order."""
    counts = [range(-(-size // side)) for size, side in zip(shape, tile, strict=True)]
    for index in itertools.product(*counts):
        start = tuple(i * side for i, side in zip(index, tile, strict=True))
        yield index, Box(start, tuple(np.minimum(np.add(start, tile), shape).tolist()))


def inserted(values: tuple[Any, ...], axis: int | None, value: Any) -> tuple[Any, ...]:
    """Per-axis `values` with one more for a channel or class `axis`, if there is one."""
    return values if axis is None else (*values[:axis], value, *values[axis:])


class Part(NamedTuple):
    """A box of an input, with all of its channels or classes. The source may be None."""

    source: Any
    box: Box
    axis: int | None = None

    @property
    def window(self) -> Window:
        return inserted(self.box.window, self.axis, slice(None))

    def called(self, name: str) -> str:
        """What errors call it, so that an index into it can be found in the whole."""
        spans = (":" if s.stop is None else f"{s.start}:{s.stop}" for s in self.window)
        return f"{name}[{', '.join(spans)}]"


class Call(NamedTuple):
    """A task: `function` of the arrays that `parts` stand for."""

    function: Callable[..., Any]
    parts: Sequence[Part]


def _read(source: Any, window: Any) -> NDArray[Any] | None:
    return None if source is None else real_array(source[window], "a block")


def _graph(name: str, calls: Mapping[Shape, Call]) -> HighLevelGraph:
    upstream = []

    def argument(part: Part) -> tuple[Any, ...]:
        if isinstance(part.source, da.Array):
            upstream.append(part.source[part.window].rechunk(-1))
            return partial(_read, window=...), (upstream[-1].name, *[0] * part.source.ndim)
        if isinstance(part.source, np.ndarray):  # A view, so a worker is sent only its part.
            return (partial(_read, part.source[part.window], ...),)
        return (partial(_read, part.source, part.window),)

    layer = {(name, *at): (call.function, *map(argument, call.parts)) for at, call in calls.items()}
    return HighLevelGraph.from_collections(name, layer, upstream)


def _new_name() -> str:
    # Naming by content would hash every input.
    return f"pydcrf-{uuid.uuid4().hex}"


def lazy_array(calls: Mapping[Shape, Call], shape: Shape, tile: Shape, dtype: Any) -> da.Array:
    """The array whose blocks `calls` return."""
    name = _new_name()
    meta = np.empty((0,) * len(shape), dtype)
    return da.Array(_graph(name, calls), name, tile, meta=meta, shape=shape)


def compute(calls: Mapping[Shape, Call]) -> list[Any]:
    """The results of `calls`, in order."""
    name = _new_name()
    graph = {**_graph(name, calls), name: (list, [(name, *at) for at in calls])}
    return Delayed(name, graph).compute()


def scan_blocks(
    tile: Shape, survey: Callable[[Piece], T], array: Any, name: str, axis: int | None, mask: Any
) -> list[T]:
    """Given a `tile`, the `Scan` of an array of any size."""
    calls = {}
    for index, box in cut(without(array.shape, axis), tile):
        part = Part(array, box, axis)
        function = partial(_survey, survey, part.called(name), box.start)
        calls[index] = Call(function, [part, Part(mask, box)])
    return compute(calls)


def _survey(
    survey: Callable[[Piece], T],
    name: str,
    origin: Shape,
    values: NDArray[Any],
    mask: NDArray[Any] | None,
) -> T:
    return survey(Piece(values, name, as_mask(mask), origin))
