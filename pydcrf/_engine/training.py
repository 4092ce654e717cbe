"""The steps around the CRF that PyTorch's loss and layer leave to the core."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.cached import cached
from pydcrf._base.checks import as_float32
from pydcrf._engine.cells import CellModel, CellScores
from pydcrf._engine.grid import Floats, Grid, flags, lift, new_array
from pydcrf._engine.limits import MAX_FEATURES
from pydcrf._engine.native import core
from pydcrf._engine.threads import thread_count

Places = Sequence[NDArray[np.float64]]


def raise_labels(logits: Floats, labels: NDArray[np.uint16], threads: int | None = None) -> None:
    """Make `labels` the argmax of `logits` (L, N), by a slight lead."""
    core.raise_labels(logits, labels.ravel(), thread_count(threads))


class NeighbourField:
    """Mean field on the open cells of `scores`; see `densecrf_core/neighbour_field.hpp`.

    Its arrays are (columns, cells), and `mus` (terms, columns) take the place of the model's.
    """

    def __init__(self, scores: CellScores, model: CellModel, labels: int) -> None:
        cells, self._threads = scores.cells, thread_count(scores.cells.threads)
        self._native = core.NeighbourField(
            *(model, labels, cells.shape, flags(scores.is_open)),
            *(cells.features, scores.unary, self._threads),
        )

    def infer(self, unary: Floats, mus: Floats, record: bool) -> tuple[Floats, Floats | None]:
        """The last logits, and with `record` the history. Closed cells keep their `unary`."""
        logits = new_array(unary.shape)
        logits[:] = unary
        history = new_array([self._native.history_size]) if record else None
        self._native.infer(unary, mus, logits, history, self._threads)
        return logits, history

    def backward(self, mus: Floats, history: Floats, gradient: Floats) -> NDArray[np.float64]:
        """Turn the last logits' `gradient` into the unary term's, and give that for `mus`."""
        for_mus = np.empty(mus.shape)
        self._native.backward(mus, history, gradient, for_mus, self._threads)
        return for_mus


class Resampling:
    """Reads arrays of `shape` at `places`: fractional indices along each axis."""

    def __init__(self, shape: Sequence[int], places: Places, is_transposed: bool = False) -> None:
        self.shape, self.places, self._is_transposed = shape, places, is_transposed
        self._size = math.prod(shape if is_transposed else map(len, places))
        self._native = core.Resampling(lift(shape, 1), lift(places, np.zeros(1)), is_transposed)

    @cached
    def transposed(self) -> "Resampling":
        """What carries a gradient back."""
        return Resampling(self.shape, self.places, not self._is_transposed)

    def __call__(
        self,
        values: NDArray[Any],
        out: Floats | None = None,
        *,
        factor: float = 1,
        adds: bool = False,
        threads: int | None = None,
    ) -> Floats:
        """`factor` times the result (R, N) for `values` (R, ...). It fills or `adds` to `out`."""
        out = new_array((len(values), self._size)) if out is None else out
        rows = as_float32(values).reshape(len(values), -1)
        self._native.apply(rows, factor, adds, out, thread_count(threads))
        return out


def energies(
    pick: Resampling,
    shrink: Resampling,
    widths: Sequence[float],
    arrays: tuple[Floats, Floats | None, Floats],
    gradients: Floats | None,
    threads: int | None,
) -> NDArray[np.float64]:
    """Each image's sum of S * K(S), or NaN where `Kernel` would refuse its features.

    `arrays` are the images, any masks and the values, each (B, rows, N). `widths` have x first.
    `densecrf_core/energy.hpp` explains the rest.
    """
    sums = np.full(len(arrays[0]), np.nan)
    if len(widths) <= MAX_FEATURES:
        ways = Grid([len(along) for along in pick.places])._native, pick._native, shrink._native
        core.energies(*ways, widths, *arrays, gradients, sums, thread_count(threads))
    return sums
