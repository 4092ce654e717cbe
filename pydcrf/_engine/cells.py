"""An image in cells of a few points each, on which mean field has less to do."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32
from pydcrf._base.threads import thread_count
from pydcrf._engine import Floats, Grid, Inference
from pydcrf._engine.grid import lift
from pydcrf._engine.native import core


class Cells:
    """The cells of `steps` points along each axis, and the mean features of each.

    A point's features are `matrix` (F, C) times its `channels` (C, N), which are uint8 or float32
    and are borrowed. Only the points of `mask` count.

    Attributes
    ----------
    grid
        The cells that hold a point which takes part.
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
        self.shape = tuple(-(-size // step) for size, step in zip(shape, steps, strict=True))
        self._points, self._threads = math.prod(shape), thread_count(threads)
        flat_mask = None if mask is None else np.ascontiguousarray(mask).ravel().view("u1")
        self._native = core.CellImage(
            lift(shape, 1), lift(steps, 1), channels, flat_mask, as_float32(matrix)
        )
        self.features = np.empty((len(matrix), math.prod(self.shape)), np.float32)
        self.occupied = np.empty(self.shape, bool)
        self._native.pool(self.features, self.occupied.ravel().view("u1"), self._threads)
        self.grid = Grid(self.shape, None if mask is None else self.occupied)

    def spread_labels(
        self, result: Inference, widths: Sequence[float], tolerances: Sequence[float]
    ) -> NDArray[np.uint16]:
        """The best label (N,) of each point's mean Q over the cells around it.

        A cell's weight is a Gaussian of `widths`, in cells, times 1 / (1 + d²), where d is the
        difference in features over `tolerances`. `result` must have confidences. Without its
        marginals, each cell's Q counts as zero for all but its best label.
        """
        labels = np.empty(self._points, np.uint16)
        marginals = result.values if result.values.ndim == 2 else None
        self._spread(widths, tolerances, marginals, result.best, result.confidence, labels, None)
        return labels

    def spread_probs(
        self, marginals: Floats, widths: Sequence[float], tolerances: Sequence[float]
    ) -> Floats:
        """That mean Q (L, N) itself."""
        probs = np.zeros((len(marginals), self._points), np.float32)
        self._spread(widths, tolerances, marginals, None, None, None, probs)
        return probs

    def _spread(self, widths: Sequence[float], tolerances: Sequence[float], *arrays: Any) -> None:
        occupied, scales = self.occupied.ravel().view("u1"), np.array(tolerances, np.float32)
        self._native.spread(
            self.features, occupied, scales, lift(widths, 0), *arrays, self._threads
        )
