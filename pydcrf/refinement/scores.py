"""Probabilities and logits as a unary term."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32, first_place
from pydcrf._engine import Grid, Scores, check_size, sample_positions
from pydcrf.refinement.axes import Shape, find_class_axis, without
from pydcrf.refinement.survey import Piece, Scan
from pydcrf.utils import PROBABILITY_RANGE

Positions = Sequence[NDArray[np.float64]] | None

# Loose enough for probabilities that were stored in 16 bits.
_SUM_TOLERANCE = 0.01


@dataclass(frozen=True)
class ScoreReading:
    """How to read scores. It is decided for the whole image, and shared by its blocks."""

    kind: Literal["probs", "logits"]
    class_axis: int | None
    num_labels: int
    foreground: bool  # one map, which stands for the second of two classes
    over_255: bool
    score_shape: Shape
    align_corners: bool
    unknown_share: float = 0.0

    @property
    def class_ids(self) -> NDArray[Any]:
        return np.arange(self.num_labels, dtype=np.min_scalar_type(self.num_labels - 1))

    def positions(self, shape: Shape) -> Positions:
        """Where the points of an image of `shape` fall on the scores; None if right on them."""
        if shape == self.score_shape:
            return None
        pairs = zip(shape, self.score_shape, strict=True)
        return [sample_positions(size, source, self.align_corners) for size, source in pairs]

    def class_first(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """`values` as float32 (L, ...), without a copy if they already are."""
        moved = values[None] if self.class_axis is None else np.moveaxis(values, self.class_axis, 0)
        floats = (
            np.divide(moved, 255, dtype="f4", order="C") if self.over_255 else as_float32(moved)
        )
        if not self.foreground:
            return floats
        if self.kind == "probs":
            return np.concatenate([1 - floats, floats])
        # These differ by the logit, as (0, z) would, but leave room for z = +inf.
        return np.minimum(np.concatenate([-floats, floats]), 0)

    def scores(
        self, grid: Grid, values: NDArray[Any], positions: Positions, threads: int | None, name: str
    ) -> Scores:
        floats = self.class_first(values)
        least, greatest = PROBABILITY_RANGE
        try:
            if self.kind == "probs" and (floats.min() < least or floats.max() > greatest):
                raise ValueError(
                    f"{name} spans {values.min():g} to {values.max():g}, so it holds logits or has "
                    "a wrong scale; pass it as logits=, or scale it to 0..1"
                )
            return Scores.from_array(
                grid, floats, self.kind, positions=positions, threads=threads, name=name
            )
        except ValueError:
            if np.isnan(values).any():  # The place, on the caller's own axes.
                place = first_place(np.isnan(values))
                raise ValueError(
                    f"{name} holds nan at index {place}; replace it with a number"
                ) from None
            raise

    def shaped(self, probs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Marginals (L, ...) in the input's form."""
        if self.foreground:
            probs = probs[1:].copy()  # A view would keep the background alive.
        return probs[0] if self.class_axis is None else np.moveaxis(probs, 0, self.class_axis)


def read_scores(
    kind: Literal["probs", "logits"],
    values: Any,
    shape: Shape,
    class_axis: int | None,
    align_corners: bool,
    scan: Scan,
) -> ScoreReading:
    """Settle how to read the scores `values` for an image of the spatial `shape`."""
    axis = find_class_axis(values.shape, class_axis, shape, kind)
    classes = 1 if axis is None else values.shape[axis]
    check_size(1, classes)
    if kind == "logits" and axis is not None and classes > 1:
        _refuse_probabilities(values, axis, scan)
    over_255 = (
        kind == "probs" and values.dtype == "u1" and any(scan(_above_one, values, kind, axis, None))
    )
    grid = without(values.shape, axis)
    return ScoreReading(kind, axis, max(classes, 2), classes == 1, over_255, grid, align_corners)


def _above_one(piece: Piece) -> bool:
    return bool(piece.values.max() > 1)


def _are_probabilities(axis: int, piece: Piece) -> bool:
    values = piece.values
    within = values.min() >= 0 and values.max() <= 1
    return bool(within and np.abs(values.sum(axis, dtype="f4") - 1).max() <= _SUM_TOLERANCE)


def _refuse_probabilities(logits: Any, axis: int, scan: Scan) -> None:
    check = partial(_are_probabilities, axis)
    # Real logits nearly always show at the first point, which saves reading them all.
    corner = logits[tuple(slice(None if a == axis else 1) for a in range(len(logits.shape)))]
    if check(Piece(np.asarray(corner), "logits", None, ())) and all(
        scan(check, logits, "logits", axis, None)
    ):
        raise ValueError(
            "logits lie in 0..1 and sum to 1 over the classes, so they are probabilities; "
            "pass them as probs="
        )
