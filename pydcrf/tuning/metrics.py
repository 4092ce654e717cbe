"""How well a segmentation matches the truth: mIoU, accuracy and boundary accuracy."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.tuning.samples import refuse_lone_background

# A point is on a boundary if the truth holds two values within this many points along each axis.
BOUNDARY_RADIUS = 5
# So few points can be one class off by chance.
_FEW_POINTS = 30

METRIC_TITLES = {"miou": "mIoU", "accuracy": "accuracy", "boundary_accuracy": "boundary accuracy"}


def without_nan(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Figures by name, with None for those that are undefined."""
    return {
        key: None if isinstance(value, float) and math.isnan(value) else value
        for key, value in items
    }


class _Figures:
    """Equal by value, where one undefined figure equals another though NaN does not."""

    def _values(self) -> tuple[Any, ...]:
        return tuple(without_nan(vars(self).items()).values())

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._values())


@dataclass(frozen=True, eq=False)
class ClassMetrics(_Figures):
    """One class's figures, from 0 to 1, and its number of pixels in the truth."""

    iou: float
    accuracy: float
    boundary_accuracy: float
    points: int
    dice: float
    boundary_iou: float


@dataclass(frozen=True, eq=False)
class Metrics(_Figures):
    """Figures from 0 to 1 over all pixels of a set of images, void pixels left out.

    Attributes
    ----------
    miou
        Intersection over union, averaged over the classes in the truth.
    accuracy
        The share of pixels with the right label.
    boundary_accuracy
        The same, for pixels whose 11 x 11 (x 11) neighbourhood in the truth holds more than one
        value. NaN if there are none.
    per_class
        By class id, for the classes in the truth.
    dice
        The Dice coefficient, averaged like `miou`.
    boundary_iou
        The IoU of those pixels of a class that are near its boundary in the truth and in the
        result (Cheng et al. 2021), averaged likewise. Only `evaluate` measures it.
    """

    miou: float
    accuracy: float
    boundary_accuracy: float
    per_class: dict[int, ClassMetrics]
    dice: float
    boundary_iou: float


@dataclass
class Counts:
    """Numbers of points by class id. Those of several images add up."""

    points: Counter[int] = field(default_factory=Counter)
    missed: Counter[int] = field(default_factory=Counter)
    invented: Counter[int] = field(default_factory=Counter)
    boundary_points: Counter[int] = field(default_factory=Counter)
    boundary_missed: Counter[int] = field(default_factory=Counter)
    rim_shared: Counter[int] = field(default_factory=Counter)
    rim_either: Counter[int] = field(default_factory=Counter)
    void: Counter[int] = field(default_factory=Counter)
    one_below: Counter[int] = field(default_factory=Counter)  # labelled as their class less 1
    one_above: Counter[int] = field(default_factory=Counter)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    def check_void(self) -> None:
        """Refuse a whole set whose truth does not use ids as its predictions do."""
        if self.void[255]:  # The foreground of 0/255 masks may have been taken for void.
            refuse_lone_background(self.points)
        right = self.points.total() - self.missed.total()
        # A truth that counts from 1 often keeps 0 for unlabelled points.
        for moved, among, side, fix in (
            (self.one_below, self.points.total() - self.points[0], "above", "subtract 1 from"),
            (self.one_above, self.points.total(), "below", "add 1 to"),
        ):
            # Within one class, a step of 1 is only a confusion of two classes.
            if len(moved) > 1 and moved.total() > max(right, among / 2, _FEW_POINTS):
                raise ValueError(
                    f"the truth's id is 1 {side} the prediction's at {moved.total() / among:.0%} "
                    "of the labelled pixels, so one counts classes from 0 and the other from 1; "
                    f"{fix} the truth's class ids, and keep its unlabelled pixels void"
                )

    def metrics(self) -> Metrics:
        if not self.points:
            raise ValueError("every pixel of the truth is void; give truth with labelled pixels")
        per_class = {label: self._of_class(label) for label in sorted(self.points)}

        def mean(name: str) -> float:
            values = [x for row in per_class.values() if not math.isnan(x := getattr(row, name))]
            return math.fsum(values) / len(values) if values else math.nan

        return Metrics(
            mean("iou"),
            _share_right(self.missed.total(), self.points.total()),
            _share_right(self.boundary_missed.total(), self.boundary_points.total()),
            per_class,
            mean("dice"),
            mean("boundary_iou"),
        )

    def _of_class(self, label: int) -> ClassMetrics:
        points, rims = self.points[label], self.rim_either[label]
        iou = (points - self.missed[label]) / (points + self.invented[label])
        return ClassMetrics(
            iou,
            _share_right(self.missed[label], points),
            _share_right(self.boundary_missed[label], self.boundary_points[label]),
            points,
            2 * iou / (1 + iou),
            self.rim_shared[label] / rims if rims else math.nan,
        )


def _share_right(wrong: int, total: int) -> float:
    return (total - wrong) / total if total else math.nan


class Truth:
    """One image's true class ids, prepared for scoring many results."""

    def __init__(self, ids: NDArray[Any], valid: NDArray[np.bool_]) -> None:
        self._ids = ids.ravel()
        self._valid = valid.ravel()
        self._boundary = near_boundaries(ids).ravel()
        self._points = _tally(self._ids[self._valid])
        self._void = _tally(self._ids[~self._valid])
        self._boundary_points = _tally(self._ids[self._valid & self._boundary])

    def count(self, labels: NDArray[Any], rims: bool = False) -> Counts:
        """Score `labels`, of the truth's shape. `rims` adds what boundary IoU needs."""
        flat = labels.ravel()
        wrong = np.flatnonzero((flat != self._ids) & self._valid)  # Only these few need counting.
        missed, given = self._ids[wrong], flat[wrong]
        steps = given.astype(np.int64) - missed.astype(np.int64)
        counts = Counts(
            self._points,
            _tally(missed),
            _tally(given),
            self._boundary_points,
            _tally(missed[self._boundary[wrong]]),
            void=self._void,
            one_below=_tally(missed[steps == -1]),
            one_above=_tally(missed[steps == 1]),
        )
        if rims:
            # The void borders every class in the truth, so it does in the result too.
            edge = (
                near_boundaries(labels).ravel()
                | near_boundaries(self._valid.reshape(labels.shape)).ravel()
            )
            edge &= self._valid
            counts.rim_shared = _tally(flat[edge & self._boundary & (flat == self._ids)])
            counts.rim_either = self._boundary_points + _tally(flat[edge]) - counts.rim_shared
        return counts


def near_boundaries(ids: NDArray[Any]) -> NDArray[np.bool_]:
    """The points whose neighbourhood holds more than one value."""
    return _over_window(np.maximum, ids) != _over_window(np.minimum, ids)


def _over_window(extreme: np.ufunc, ids: NDArray[Any]) -> NDArray[Any]:
    """The extreme of each point's neighbourhood. Each pass doubles the width that is covered."""
    ids = np.pad(ids, BOUNDARY_RADIUS, mode="edge")
    width = 2 * BOUNDARY_RADIUS + 1
    for axis in range(ids.ndim):
        ids, covered = ids.swapaxes(0, axis), 1
        while covered < width:
            shift = min(covered, width - covered)
            ids, covered = extreme(ids[:-shift], ids[shift:]), covered + shift
        ids = ids.swapaxes(0, axis)
    return ids


def _tally(ids: NDArray[Any]) -> Counter[int]:
    if ids.size and ids.min() >= 0 and int(ids.max()) < 2**16:
        counts = np.bincount(ids.astype(np.intp, copy=False))
        present = np.flatnonzero(counts)
        counts = counts[present]
    else:
        present, counts = np.unique(ids, return_counts=True)
    return Counter(dict(zip(map(int, present), counts.tolist(), strict=True)))
