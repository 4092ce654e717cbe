"""An image and its unary term in cells of a few points, on which mean field has less to do."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32
from pydcrf._base.lazy import counts_along
from pydcrf._engine.grid import Floats, Grid, flags, lift, new_array
from pydcrf._engine.native import core
from pydcrf._engine.threads import thread_count
from pydcrf._engine.winners import Winners


class Cells:
    """The cells of `steps` points along each axis, and the mean features of each.

    A point's features are `matrix` (F, C) times its `channels` (C, N), which are uint8 or float32
    and are borrowed. Only the points of `mask` count.

    Attributes
    ----------
    features : (F, cells)
    """

    def __init__(
        self,
        shape: Sequence[int],
        steps: Sequence[int],
        channels: NDArray[Any],
        mask: NDArray[np.bool_] | None,
        matrix: NDArray[Any],
        threads: int | None = None,
    ) -> None:
        self.shape = counts_along(shape, steps)
        self.steps, self._is_masked = tuple(steps), mask is not None
        self._native = core.CellImage(
            lift(shape, 1), lift(steps, 1), channels, flags(mask), as_float32(matrix)
        )
        self.features = np.empty((len(matrix), math.prod(self.shape)), np.float32)
        self.occupied = np.empty(self.shape, bool)
        self._native.pool(self.features, flags(self.occupied), thread_count(threads))

    @cached_property
    def grid(self) -> Grid:
        """The cells that hold a point which takes part."""
        return Grid(self.shape, self.occupied if self._is_masked else None)


class Differences(NamedTuple):
    """Samples of an image; see `densecrf_core/differences.hpp`."""

    of_cells: Floats  # (channels, pairs)
    of_points: Floats
    tried: int
    noisy: int


def sample_differences(
    channels: NDArray[Any],
    mask: NDArray[np.bool_] | None,
    shape: Sequence[int],
    steps: Sequence[int],
    axes: Sequence[int],
    points: NDArray[np.intp],
) -> Differences:
    """A pair of places near each of `points`, along each of `axes`."""
    along = lift([axis in axes for axis in range(len(shape))], False)
    far, near, tried, noisy = core.differences(
        lift(shape, 1), lift(steps, 1), channels, flags(mask), along, np.ascontiguousarray(points)
    )
    of_cells, of_points = (np.frombuffer(b, "f4").reshape(-1, len(channels)).T for b in (far, near))
    return Differences(of_cells, of_points, tried, noisy)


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
        self._cells, self._winners, self._threads = cells, winners, thread_count(threads)
        each = (lift(value, 0) if isinstance(value, Sequence) else value for value in latitude)
        self._native = core.CellScores(winners._native, lift(cells.steps, 1), *each)
        self.labels, self.is_open = self._native.first_labels, cells.occupied.copy()
        self.unary = new_array((len(self.labels), self.is_open.size))
        if self.labels:
            self._native.fill(self.unary, flags(self.is_open), self._threads)

    def return_to_points(
        self, logits: Floats, widths: Sequence[float], tolerances: Sequence[float], probs: bool
    ) -> NDArray[Any]:
        """Each point's label, or its marginals (L, ...), from mean field's last `logits`.

        Those are used up. A cell's weight for a point is a Gaussian of `widths`, in cells, times
        1 / (1 + d²), where d is their difference in features over `tolerances`.
        """
        labels, count = self._winners.labels.copy(), self._winners.num_labels
        marginals = new_array((count, labels.size), zeroed=True) if probs else None
        self._native.return_to_points(
            *(self._cells._native, self._cells.features, np.array(tolerances, np.float32)),
            *(lift(widths, 0), flags(self.is_open), self.unary, logits, labels.ravel()),
            *(marginals, self._threads),
        )
        return labels if marginals is None else marginals.reshape(count, *labels.shape)
