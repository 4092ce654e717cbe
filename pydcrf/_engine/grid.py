"""The points of an array, and what arrays of one shape can share."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._engine.limits import (
    TILING_ADVICE,
    check_size,
)
from pydcrf._engine.native import core

Floats = NDArray[np.float32]

# The last shape keeps its tiles and Gaussian lattices. These limits hold them to about 60 MB.
_MOST_SHARED_POINTS = 2**19
_MOST_SHARED_LATTICES = 2
_FEW_VERTICES = 2**16
_LEAST_POOLED, _MOST_POOLED = 2**15, 2**27


@lru_cache(1)
def _shared_by_shape(
    shape: tuple[int, ...],
) -> tuple["core.Tiling", dict[Hashable, "core.Lattice"] | None]:
    return core.Tiling(lift(shape, 1), None), {}


def release_memory() -> None:
    """Free what earlier calls have left for later ones."""
    _shared_by_shape.cache_clear()
    core.release_idle_memory()


class Grid:
    """The points of a 1-, 2- or 3-D array, and their division into tiles.

    With a boolean `mask` of that shape only its true points take part. Arrays still cover all N
    points: the others must hold valid numbers, have no effect, and are zero in results.
    """

    def __init__(self, shape: Sequence[int], mask: NDArray[np.bool_] | None = None) -> None:
        self.shape = tuple(shape)
        self.size = math.prod(self.shape)
        check_size(self.size)
        self.masked = mask is not None
        if mask is None and self.size <= _MOST_SHARED_POINTS:
            self._native, self._gaussians = _shared_by_shape(self.shape)
        else:
            self._native, self._gaussians = core.Tiling(lift(self.shape, 1), flags(mask)), None

    def _gaussian(self, key: Hashable, build: Callable[[], "core.Lattice"]) -> "core.Lattice":
        """A lattice whose only features are coordinates: a known one, or else from `build`."""
        known = self._gaussians
        if known is None:
            return build()
        lattice = known.get(key)
        if lattice is None:
            lattice = build()
            if len(known) >= _MOST_SHARED_LATTICES:
                known.clear()
            if lattice.num_vertices <= max(2 * self.size, _FEW_VERTICES):
                known[key] = lattice
        return lattice

    def _new(self, *leading: int, dtype: type = np.float32) -> NDArray[Any]:
        return new_array((*leading, self.size), dtype, zeroed=self.masked)


def new_array(shape: Sequence[int], dtype: type = np.float32, zeroed: bool = False) -> NDArray[Any]:
    """Large arrays of floats come from the core's pool, since the next call wants the same."""
    size = math.prod(shape)
    if dtype is np.float32 and not zeroed and _LEAST_POOLED <= size <= _MOST_POOLED:
        return np.asarray(core.PooledFloats(tuple(shape), size, np.dtype(dtype).str))
    try:
        return (np.zeros if zeroed else np.empty)(shape, dtype)
    except MemoryError as error:
        raise MemoryError(f"{error}; {TILING_ADVICE}") from None


def look_up(table: NDArray[Any], keys: NDArray[np.uint16]) -> NDArray[Any]:
    """`table.take(keys, mode="clip")`, without its copy of the keys at four times their size."""
    if table.itemsize > 8:
        return table.take(keys, mode="clip")
    found = new_array(keys.shape, table.dtype.type)
    core.look_up(table.ravel().view("u1"), table.itemsize, keys.ravel(), found.ravel().view("u1"))
    return found


def without_halves(values: NDArray[Any]) -> NDArray[Any]:
    """Float16 as float32, several times as fast as NumPy converts it. Other dtypes stay."""
    return look_up(_every_half(), values.view(np.uint16)) if values.dtype == np.float16 else values


@cache
def _every_half() -> Floats:
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def flags(mask: NDArray[np.bool_] | None) -> Any:
    """Booleans as the bytes that the core takes: a view, if they are contiguous."""
    return None if mask is None else np.ascontiguousarray(mask, bool).ravel().view("u1")


def lift(values: Sequence[Any], filler: Any) -> list[Any]:
    """Per-axis values, extended in front to the core's (z, y, x)."""
    return [filler] * (3 - len(values)) + list(values)
