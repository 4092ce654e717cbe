"""A prediction of any kind as each point's best label, and logits that can be read anywhere."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pydcrf._engine.grid import Floats, flags
from pydcrf._engine.limits import MAX_LABELS
from pydcrf._engine.native import core
from pydcrf._engine.scores import no_softmax
from pydcrf._engine.threads import thread_count

NO_LABEL = MAX_LABELS
# How far from an outline, in points, each of `Outlines.contrasts` is measured.
RUNGS = tuple(offset + 0.5 for offset in core.RUNG_OFFSETS)

Mask = NDArray[np.bool_] | None


class Outlines(NamedTuple):
    """Samples of the places where the winner changes; see `densecrf_core/outlines.hpp`."""

    crossings: int
    points: NDArray[np.intp]
    slope: float
    height: float
    sloping: float
    contrasts: list[float]
    edge_width: float  # of the image's edges there, from 1 to 8 points
    speckle: float
    nesting: float


class Winners:
    """It borrows its arrays. Make one with `of_scores` or `of_labels`.

    Attributes
    ----------
    labels
        The best label of each point as uint16, or `NO_LABEL` if it is unknown or masked out.
    """

    def __init__(self, labels: NDArray[np.uint16], mask: Mask, bias: Sequence[float]) -> None:
        self.labels, self.num_labels = np.ascontiguousarray(labels), len(bias)
        self._native = core.Prediction(labels.shape, self.labels.ravel(), flags(mask), bias)

    @classmethod
    def of_labels(
        cls,
        labels: NDArray[np.uint16],
        mask: Mask,
        bias: Sequence[float],
        margins: tuple[float, float],
        guessed: Mask,
    ) -> Self:
        """Each label leads by the first of `margins`, or by the second where it is `guessed`."""
        made = cls(labels if mask is None else np.where(mask, labels, NO_LABEL), mask, bias)
        made._native.set_margins(*margins, flags(guessed))
        return made

    @classmethod
    def of_scores(
        cls,
        values: Floats,
        kind: Literal["probs", "logits"],
        positions: Sequence[NDArray[np.float64]] | None,
        mask: Mask,
        bias: Sequence[float],
        threads: int | None,
        name: str,
        known: NDArray[np.uint16] | None = None,
    ) -> Self:
        """Scores as for `Scores.from_array`. `known` are their winners, if those were found."""
        shape = tuple(map(len, positions)) if positions else values.shape[1:]
        made = cls(np.empty(shape, np.uint16) if known is None else known, mask, bias)
        made._native.set_scores(values.ravel(), values.shape[1:], kind, positions or None)
        if known is None:
            try:
                made._native.find_winners(thread_count(threads))
            except FloatingPointError:
                raise no_softmax(values, kind, name) from None
        return made

    def territories(self) -> NDArray[np.intp]:
        """The box of each label that wins somewhere: (labels, start and stop, axes)."""
        boxes = np.array(self._native.territories(), np.intp).reshape(-1, 2, 3)
        return boxes[..., -self.labels.ndim :]

    def trace(
        self, channels: NDArray[Any], axes: Sequence[int], most: int, threads: int | None
    ) -> Outlines:
        """Look at about `most` of the places where an outline crosses one of the `axes`."""
        crossings, points, *rest = self._native.trace(channels, axes, most, thread_count(threads))
        return Outlines(crossings, np.frombuffer(points, np.intp), *rest)  # type: ignore[arg-type]
