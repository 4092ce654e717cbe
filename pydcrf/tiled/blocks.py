"""Cutting an image into blocks, and calling a function on each through Dask."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, Window, counts_along, inserted, read_window, windows, without
from pydcrf.inputs.image import as_mask
from pydcrf.inputs.survey import Piece, T
from pydcrf.refinement.boxes import Box


def cut(shape: Shape, sides: Shape) -> list[Box]:
    """The blocks, in C order."""
    return [Box.of(window) for window in windows(shape, sides)]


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


def call(function: Callable[..., Any], parts: Sequence[Part]) -> Any:
    """The delayed `function` of the arrays that `parts` stand for."""
    return dask.delayed(function)(*map(_delayed_read, parts))


def _delayed_read(part: Part) -> Any:
    source, window = part.source, part.window
    if isinstance(source, da.Array):
        return dask.delayed(read_window)(source[window])
    if isinstance(source, np.ndarray):  # A view, so that a worker is sent only its part.
        source, window = source[window], ()
    return None if source is None else dask.delayed(partial(read_window, source, window))()


def lazy_array(blocks: Sequence[Any], shape: Shape, sides: Shape, dtype: Any) -> da.Array:
    """The array of these delayed `blocks`, in C order."""
    arrays = np.empty(counts_along(shape, sides), object)
    for index, block, window in zip(
        np.ndindex(arrays.shape), blocks, windows(shape, sides), strict=True
    ):
        arrays[index] = da.from_delayed(block, tuple(s.stop - s.start for s in window), dtype)
    return da.block(arrays.tolist())


def in_blocks(source: Any, sides: Shape) -> da.Array:
    """Any array as a Dask array with these blocks."""
    blocks = [call(np.asarray, [Part(source, box)]) for box in cut(source.shape, sides)]
    return lazy_array(blocks, source.shape, sides, source.dtype)


def scan_blocks(
    sides: Shape, survey: Callable[[Piece], T], array: Any, name: str, axis: int | None, mask: Any
) -> list[T]:
    """Given a block's `sides`, the `Scan` of an array of any size."""
    parts = [Part(array, box, axis) for box in cut(without(array.shape, axis), sides)]
    surveys = [
        call(
            partial(_survey, survey, part.called(name), part.box.start),
            [part, Part(mask, part.box)],
        )
        for part in parts
    ]
    return list(dask.compute(*surveys))


def _survey(
    survey: Callable[[Piece], T],
    name: str,
    origin: Shape,
    values: NDArray[Any],
    mask: NDArray[Any] | None,
) -> T:
    return survey(Piece(values, name, as_mask(mask), origin))
