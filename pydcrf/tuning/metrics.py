"""How well a segmentation matches the truth: mIoU, accuracy and boundary accuracy."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.tuning.samples import refuse_lone_background

# A point is on a boundary if the truth holds two values within this many points along each axis.
BOUNDARY_RADIUS = 5

METRIC_TITLES = {"miou": "mIoU", "accuracy": "accuracy", "boundary_accuracy": "boundary accuracy"}


@dataclass(frozen=True)
class ClassMetrics:
    """One class's figures, from 0 to 1, and its number of points in the truth."""

    iou: float
    accuracy: float
    boundary_accuracy: float
    points: int


@dataclass(frozen=True)
class Metrics:
    """Figures from 0 to 1 over all points of a set of images, void points left out.

    Attributes
    ----------
    miou
        Intersection over union, averaged over the classes in the truth.
    accuracy
        The share of points with the right label.
    boundary_accuracy
        The same, for points whose 11 x 11 (x 11) neighbourhood in the truth holds more than one
        value. NaN if there are none.
    per_class
        By class id, for the classes in the truth.
    """

    miou: float
    accuracy: float
    boundary_accuracy: float
    per_class: dict[int, ClassMetrics]


@dataclass
class Counts:
    """Numbers of points by class id. Those of several images add up."""

    points: Counter[int] = field(default_factory=Counter)
    missed: Counter[int] = field(default_factory=Counter)
    invented: Counter[int] = field(default_factory=Counter)
    boundary_points: Counter[int] = field(default_factory=Counter)
    boundary_missed: Counter[int] = field(default_factory=Counter)
    void: Counter[int] = field(default_factory=Counter)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    def check_void(self) -> None:
        """Refuse a whole set of 0/255 masks whose foreground was taken for void."""
        if self.void[255]:
            refuse_lone_background(self.points)

    def metrics(self) -> Metrics:
        if not self.points:
            raise ValueError("every point of the truth is void; give truth with labelled points")
        per_class = {
            label: ClassMetrics(
                (points - self.missed[label]) / (points + self.invented[label]),
                _share_right(self.missed[label], points),
                _share_right(self.boundary_missed[label], self.boundary_points[label]),
                points,
            )
            for label, points in sorted(self.points.items())
        }
        return Metrics(
            math.fsum(figures.iou for figures in per_class.values()) / len(per_class),
            _share_right(self.missed.total(), self.points.total()),
            _share_right(self.boundary_missed.total(), self.boundary_points.total()),
            per_class,
        )


def _share_right(wrong: int, total: int) -> float:
    return (total - wrong) / total if total else math.nan


class Truth:
    """One image's true class ids, prepared for scoring many results."""

    def __init__(self, ids: NDArray[Any], valid: NDArray[np.bool_]) -> None:
        self._ids = ids.ravel()
        self._valid = valid.ravel()
        self._boundary = (_over_window(np.maximum, ids) != _over_window(np.minimum, ids)).ravel()
        self._points = _tally(self._ids[self._valid])
        self._void = _tally(self._ids[~self._valid])
        self._boundary_points = _tally(self._ids[self._valid & self._boundary])

    def count(self, labels: NDArray[Any]) -> Counts:
        """Score `labels`, of the truth's shape. Only the few wrong points need counting."""
        labels = labels.ravel()
        wrong = np.flatnonzero((labels != self._ids) & self._valid)
        missed = self._ids[wrong]
        return Counts(
            self._points,
            _tally(missed),
            _tally(labels[wrong]),
            self._boundary_points,
            _tally(missed[self._boundary[wrong]]),
            self._void,
        )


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
