"""An image and its unary term in cells of a few points, on which mean field has less to do."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.cached import cached
from pydcrf._base.checks import as_float32
from pydcrf._base.lazy import Shape, counts_along
from pydcrf._engine.grid import Floats, Grid, flags, new_array
from pydcrf._engine.kernel import NormalizationType
from pydcrf._engine.native import core
from pydcrf._engine.threads import thread_count
from pydcrf._engine.winners import Winners


class Cells:
    """The cells of `steps` points along each axis, and the mean features of each.

    A point's features are `matrix` (F, C) times its `channels` (C, N), which are uint8 or float32
    and are borrowed. Only the points of `mask` count.
    """

    def __init__(
        self,
        shape: Shape,
        steps: Shape,
        channels: NDArray[Any],
        mask: NDArray[np.bool_] | None,
        matrix: NDArray[Any],
        threads: int | None = None,
    ) -> None:
        self.shape, self.steps, self.threads = counts_along(shape, steps), steps, threads
        self._count, self._is_masked = len(matrix), mask is not None
        self._native = core.CellImage(shape, steps, channels, flags(mask), as_float32(matrix))

    @cached
    def features(self) -> Floats:
        """(F, cells)"""
        features = np.empty((self._count, math.prod(self.shape)), np.float32)
        self._native.pool(features, thread_count(self.threads))
        return features

    @cached
    def occupied(self) -> NDArray[np.bool_]:
        """Whether each cell holds a point that takes part."""
        occupied = np.empty(self.shape, bool)
        self._native.find_occupied(flags(occupied))
        return occupied

    @cached
    def grid(self) -> Grid:
        """The occupied cells."""
        return Grid(self.shape, self.occupied if self._is_masked else None)


class Latitude(NamedTuple):
    """How a prediction's layout changes its unary term. Lengths are in cells, along each axis.

    `densecrf_core/cell_scores.hpp` explains the fields.
    """

    gain: float
    spread: Sequence[float]
    bar: float
    apart: Sequence[float]
    slack: Sequence[float]
    ease: float


class CellModel(NamedTuple):
    """Mean field on cells, and the way back; see `densecrf_core/cell_field.hpp`."""

    terms: Sequence[tuple[Sequence[float], bool, Sequence[float]]]
    iterations: int
    neighbours: int
    normalization: NormalizationType
    origin: Sequence[int]
    colour_widths: Sequence[float]
    smoothing: Sequence[float]
    tolerances: Sequence[float]


class CellResult(NamedTuple):
    """What `solve_cells` returns."""

    values: NDArray[Any]  # each point's label, or its marginals (L, ...)
    confidence: Floats | None  # each cell's largest marginal
    work: int  # the values that each iteration computed


def solve_cells(
    cells: Cells,
    winners: Winners,
    latitude: Latitude,
    model: CellModel,
    probs: bool,
    confidence: bool,
) -> CellResult:
    """The steps of `CellScores` with mean field between them, in one call and only where needed."""
    labels, marginals = _results(winners, probs)
    largest = np.ones((1, math.prod(cells.shape)), np.float32) if confidence else None
    work = winners._native.solve(
        *(cells._native, latitude, model, labels.ravel(), marginals, largest),
        thread_count(cells.threads),
    )
    return CellResult(
        labels if marginals is None else marginals.reshape(-1, *labels.shape),
        None if largest is None else largest.reshape(cells.shape),
        work,
    )


def _results(winners: Winners, probs: bool) -> tuple[NDArray[np.uint16], Floats | None]:
    size = winners.num_labels, winners.labels.size
    return winners.labels.copy(), new_array(size, zeroed=True) if probs else None


class CellScores:
    """The unary term on cells, and the way from there back to the points.

    Attributes
    ----------
    labels
        For each column, a label that it stands for.
    unary : (columns, cells)
        Logits, which mean something only where `is_open`.
    is_open
        The cells that more than one label can reach.
    """

    def __init__(
        self, cells: Cells, winners: Winners, latitude: Latitude, threads: int | None
    ) -> None:
        self.cells, self._winners, self._threads = cells, winners, thread_count(threads)
        self._native = core.CellScores(winners._native, cells.steps, latitude)
        self.labels, self.is_open = self._native.first_labels, np.empty(cells.shape, bool)
        self.unary = new_array((len(self.labels), self.is_open.size), zeroed=True)
        self._native.fill(self.unary, flags(self.is_open), self._threads)

    def return_to_points(
        self, logits: Floats, widths: Sequence[float], tolerances: Sequence[float], probs: bool
    ) -> NDArray[Any]:
        """Each point's label, or its marginals (L, ...), from mean field's last `logits`.

        Those are used up. A cell's weight for a point is a Gaussian of `widths`, in cells, times
        1 / (1 + d²), where d is their difference in features over `tolerances`.
        """
        labels, marginals = _results(self._winners, probs)
        self._native.return_to_points(
            *(self.cells._native, self.cells.features, np.array(tolerances, np.float32)),
            *(widths, flags(self.is_open), self.unary, logits, labels.ravel()),
            *(marginals, self._threads),
        )
        return labels if marginals is None else marginals.reshape(-1, *labels.shape)
