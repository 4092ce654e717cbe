"""Hard labels and scribbles as a unary term."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import first_place, real_array, whole_number
from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Shape
from pydcrf._engine import MAX_LABELS, Grid, Scores, check_size, infer
from pydcrf._engine.winners import NO_LABEL
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.runs import distinct, runs
from pydcrf.inputs.survey import Piece, Scan
from pydcrf.params import Params

USUAL_CONFIDENCE = 0.7


def margin(num_labels: int, confidence: float = USUAL_CONFIDENCE) -> float:
    """The logits by which a hard label leads each other one."""
    odds = confidence / (1 - confidence) if confidence < 1 else math.inf
    return math.log(max(num_labels - 1, 1) * odds)


@dataclass(frozen=True, eq=False)
class LabelForm:
    """How to read hard labels. It is decided for the whole image, and shared by its blocks."""

    class_ids: NDArray[Any]  # ascending; row i of the scores is the id class_ids[i]
    ignore: int | None
    confidence: float
    unknown_share: float
    score_shape: Shape
    kind: Kind = "labels"
    class_axis: None = None
    extent: None = None

    @property
    def num_labels(self) -> int:
        return len(self.class_ids)

    def positions(self, shape: Shape) -> None:
        """Hard labels always lie on the image's own points."""

    def rows(self, values: NDArray[Any]) -> NDArray[np.uint16]:
        """Each point's row of the scores, or `NO_LABEL` if it is unknown."""
        starts, ids = runs(values)
        rows = np.where(ids == self.ignore, NO_LABEL, np.searchsorted(self.class_ids, ids))
        lengths = np.diff(starts, append=values.size)
        return np.repeat(rows.astype(np.uint16), lengths).reshape(values.shape)

    def scores(
        self, grid: Grid, values: NDArray[Any], params: Params, threads: int | None
    ) -> Scores:
        rows = self.rows(values)
        scores = Scores.from_labels(grid, rows, self.num_labels, self.confidence, threads=threads)
        if not params.changes_scores:
            return scores
        logits = infer(scores, [], 0, "logits", threads=threads).values
        return Scores.from_array(grid, params.changed_logits(logits), "logits", threads=threads)

    def shaped(self, probs: NDArray[np.float32]) -> NDArray[np.float32]:
        return probs


class _Count(NamedTuple):
    ids: NDArray[Any]
    points: int  # that take part
    unknown: int  # of those


def _count(ignore: int | None, piece: Piece) -> _Count:
    labels = piece.values
    ids = distinct(labels)
    if labels.dtype.kind == "f" and not np.all(np.isfinite(ids) & (ids == np.rint(ids))):
        place = first_place(~np.isfinite(labels) | (labels != np.rint(labels)))
        raise InputError(
            f"{piece.name} holds {labels[place]} at index {place}, but ids must be whole numbers",
            Fix("probs", when="for a soft mask"),
            Fix("ignore", when="with the id that marks unknown pixels"),
        )
    check_size(1, len(ids) - 1)  # Early, before the ids of every block are gathered.
    inside = labels if piece.mask is None else labels[piece.mask]
    unknown = 0 if ignore is None else int(np.count_nonzero(inside == ignore))
    return _Count(ids[ids != ignore], inside.size, unknown)


def describe_labels(
    labels: Any,
    shape: Shape,
    mask: Any,
    confidence: float | None,
    ignore: int | None,
    num_labels: int | None,
    scan: Scan,
) -> LabelForm:
    """Find the classes of `labels`, for an image of the spatial `shape`."""
    if ignore is not None:
        ignore = whole_number(ignore, "ignore", -(2**63), 2**64 - 1)
    counts = scan(partial(_count, ignore), labels, "labels", None, mask)
    ids = np.unique(np.concatenate([count.ids for count in counts]))
    points, unknown = sum(c.points for c in counts), sum(c.unknown for c in counts)
    if not (points or ids.size):  # Nothing takes part, so this class is given to no point.
        ids = np.zeros(1, ids.dtype)
    if 0 < points == unknown:
        where = "" if mask is None else " within mask"
        raise ValueError(
            f"labels{where} are all {ignore}, which is unknown; label at least one pixel"
        )
    if num_labels is not None:
        ids = _every_id(ids, whole_number(num_labels, "num_labels", 1, MAX_LABELS))
    check_size(1, len(ids))
    confidence = _checked_confidence(
        USUAL_CONFIDENCE if confidence is None else confidence, len(ids)
    )
    return LabelForm(ids, ignore, confidence, unknown / max(points, 1), shape)


def _every_id(present: NDArray[Any], count: int) -> NDArray[Any]:
    """The ids 0..count-1, in the labels' dtype unless that cannot hold them."""
    for end in (int(present[0]), int(present[-1])):
        if not 0 <= end < count:
            raise InputError(
                f"labels holds the id {end}, but num_labels or the learned params allow only 0 to "
                f"{count - 1}",
                Fix("ignore", end, "if it means unknown"),
            )
    ids = np.arange(count, dtype=np.min_scalar_type(count - 1))
    own = ids.astype(present.dtype)
    return own if np.array_equal(own, ids) else ids


def _checked_confidence(confidence: float, num_labels: int) -> float:
    value = real_array(confidence, "confidence")
    least = 1 / num_labels if num_labels > 1 else 0  # A lone class has no rival to lose to.
    if value.ndim or not least < value <= 1:
        raise InputError(
            f"must be above {least:.4g}, which is chance among {num_labels} labels, and at most 1, "
            f"not {confidence!r}",
            about="confidence",
        )
    return float(value)
