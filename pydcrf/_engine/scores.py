"""The unary term."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32, first_place
from pydcrf._engine.grid import Floats, Grid, lift
from pydcrf._engine.limits import check_size
from pydcrf._engine.native import core
from pydcrf._engine.threads import thread_count


@lru_cache(32)
def sample_positions(size: int, source_size: int, align_corners: bool) -> NDArray[np.float64]:
    """Where each of `size` points falls on an axis of `source_size` scores, as in PyTorch."""
    if align_corners:
        places = np.arange(size, dtype=np.float64) * ((source_size - 1) / max(size - 1, 1))
    else:
        places = (np.arange(0.5, size) * (source_size / size) - 0.5).clip(0, source_size - 1)
    places.flags.writeable = False  # Later calls share them.
    return places


class Scores:
    """The unary term, as logits (negated energies) that the core reads tile by tile.

    Making one reads all its values once, and raises `ValueError` with the first bad place.
    Unless it says that it copies, it borrows its array, which must not change while in use.
    """

    def __init__(self, grid: Grid, num_labels: int, native: "core.Scores") -> None:
        self.grid = grid
        self.num_labels = num_labels
        self._native = native

    @classmethod
    def from_array(
        cls,
        grid: Grid,
        values: NDArray[Any],
        kind: Literal["logits", "probs", "energy"],
        *,
        positions: Sequence[NDArray[np.float64]] | None = None,
        copy: bool = False,
        threads: int | None = None,
        name: str = "scores",
    ) -> Self:
        """Scores from `values` (L, ...), which cover the grid's N points in any shape.

        With `positions` (see `sample_positions`), one array per grid axis, `values` has the
        grid's rank plus one and any size, and is interpolated linearly at those places.
        Probabilities are clipped to [1e-5, 1] after that. No L x N array is made unless `copy`.
        """
        check_size(grid.size, len(values))
        floats = as_float32(values)
        if positions is not None and tuple(map(len, positions)) != grid.shape:
            raise ValueError(f"positions must cover a grid of shape {grid.shape}")
        shape = lift(grid.shape if positions is None else floats.shape[1:], 1)
        # Interpolation may pass over a bad value, and clipping may hide one.
        if positions is not None or kind == "probs":
            check_scores(floats, kind, name)
        try:
            native = core.array_scores(
                grid._native,
                floats.reshape(len(floats), *shape),
                kind,
                None if positions is None else lift(positions, np.zeros(1)),
                copy,
                thread_count(threads),
            )
        except FloatingPointError:
            raise no_softmax(floats, kind, name) from None
        return cls(grid, len(floats), native)

    @classmethod
    def from_labels(
        cls,
        grid: Grid,
        rows: NDArray[np.integer[Any]],
        num_labels: int,
        confidence: float,
        *,
        threads: int | None = None,
    ) -> Self:
        """Scores that give each point's label in `rows` (N values) the probability `confidence`.

        A value outside 0..num_labels-1, such as -1, means unknown: all labels are equally likely.
        """
        check_size(grid.size, num_labels)
        lifted = np.ascontiguousarray(rows, np.int32).reshape(lift(grid.shape, 1))
        native = core.label_scores(
            grid._native, lifted, num_labels, confidence, thread_count(threads)
        )
        return cls(grid, num_labels, native)


def no_softmax(values: Floats, kind: str, name: str) -> ValueError:
    """The error for scores in which the core found a point without a best label."""
    check_scores(values, kind, name)
    impossible = np.all(values == (np.inf if kind == "energy" else -np.inf), axis=0)
    place = f"point {first_place(impossible)}" if impossible.any() else "a point between two"
    return ValueError(
        f"{name} makes every label impossible at {place}; leave one label finite there"
    )


def check_scores(values: Floats, kind: str, name: str) -> None:
    """Refuse NaN, and the infinity that would make a label infinitely likely."""
    extreme = -values.min() if kind == "energy" else values.max()
    if not extreme < np.inf:
        place = first_place(~((-values if kind == "energy" else values) < np.inf))
        raise ValueError(f"{name} holds {values[place]} at index {place}; replace it with a number")
