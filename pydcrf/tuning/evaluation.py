"""Measure what a CRF does to labelled images."""

from __future__ import annotations  # `help` would spell out NumPy's types.

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import names_by_id
from pydcrf.params import DEFAULT, Params, ParamsLike, as_params
from pydcrf.tuning.metrics import METRIC_TITLES, Counts, Metrics, Truth, without_nan
from pydcrf.tuning.samples import Sample, numbered
from pydcrf.tuning.tables import aligned, as_csv, as_html, as_markdown, percent

NO_CRF = Params(iterations=0)

_RESAMPLINGS = 1000
_NAMED_IMAGES = 3
_COLUMNS = {
    "iou": "IoU",
    "dice": "Dice",
    "accuracy": "accuracy",
    "boundary_accuracy": "boundary",
    "boundary_iou": "edge IoU",
}
ClassNames = Mapping[int, str] | Sequence[str] | None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Figures without and with the CRF. It shows as a table and a verdict.

    Attributes
    ----------
    before, after : Metrics
    num_samples : int
    intervals : dict of str to (float, float)
        For "miou", "accuracy" and "boundary_accuracy": the range, in percentage points, that holds
        the gain in 95% of the sets that can be drawn from these images. Empty for a single image.
    images : tuple of (str, float)
        Each image's name and its own gain in mIoU, in percentage points, the greatest first.
    params : Params
        The setting that was used.
    """

    before: Metrics
    after: Metrics
    num_samples: int
    intervals: dict[str, tuple[float, float]]
    images: tuple[tuple[str, float], ...]
    params: Params = field(default=DEFAULT, compare=False)

    def gain(self, metric: str) -> float:
        """The change in a figure, such as "miou" or "boundary_accuracy", in percentage points."""
        return 100 * (getattr(self.after, metric) - getattr(self.before, metric))

    @property
    def worse(self) -> list[str]:
        """The names of the figures that the CRF lowers."""
        return [metric for metric in METRIC_TITLES if self.gain(metric) < 0]

    @property
    def verdict(self) -> str:
        """What the CRF does, in plain words."""
        better = [metric for metric in METRIC_TITLES if self.gain(metric) > 0]
        if better and self.worse:
            gains, losses = self._changes(better), self._changes(self.worse)
            verdict = f"It is a trade-off: the CRF raises {gains}, and lowers {losses}."
        elif self.worse:
            verdict = f"The CRF lowers {self._changes(self.worse)}. Tune it, or leave it out."
        else:
            verdict = f"The CRF raises {self._changes(better)}." if better else "No figure changes."
        unsure = [METRIC_TITLES[m] for m, (low, high) in self.intervals.items() if low < 0 < high]
        return f"{verdict} The change in {_listed(unsure)} could be chance." if unsure else verdict

    def _changes(self, metrics: list[str]) -> str:
        changes = [f"{METRIC_TITLES[name]} by {abs(self.gain(name)):.3g}" for name in metrics]
        return f"{_listed(changes)} points"

    def to_dict(self, class_names: ClassNames = None) -> dict[str, Any]:
        """Everything as plain values for `json.dump`; an undefined figure is None."""
        figures, names = asdict(self, dict_factory=without_nan), self._names(class_names)
        for side in figures["before"], figures["after"]:
            side["per_class"] = {names[label]: row for label, row in side["per_class"].items()}
        figures["intervals"] = {name: list(ends) for name, ends in self.intervals.items()}
        figures["images"] = [{"name": name, "miou_gain": gain} for name, gain in self.images]
        return {
            **figures,
            "params": repr(self.params),
            "worse": self.worse,
            "verdict": self.verdict,
        }

    def table(self, class_names: ClassNames = None) -> str:
        """The figures in percent, by class and overall. `class_names` are by id."""
        rows = self._rows(class_names)
        # To fit a terminal, only IoU has its change.
        shown = [n for n, title in enumerate(rows[0]) if n <= 3 or not title.endswith("change")]
        head, *body = ([row[n] for n in shown] for row in rows)
        titles, sides = zip(*(cell.rpartition(" ")[::2] for cell in head), strict=True)
        top = [title * (side == "before") for title, side in zip(titles, sides, strict=True)]
        return "\n".join([aligned([top, sides, *body]), "", *self._remarks()])

    def to_markdown(self, class_names: ClassNames = None) -> str:
        """The `table` as Markdown, with every figure's change."""
        return as_markdown(self._rows(class_names), self._remarks())

    def to_csv(self, class_names: ClassNames = None) -> str:
        """The figures of the `table` as CSV; an undefined one is empty."""
        rows = self._rows(class_names)
        return as_csv([[name, *(c.replace("n/a", "") for c in cells)] for name, *cells in rows])

    def _rows(self, class_names: ClassNames) -> list[list[str]]:
        names, sides = self._names(class_names), ("before", "after", "change")
        rows = [["class", *(f"{title} {side}" for title in _COLUMNS.values() for side in sides)]]
        for label, before in self.before.per_class.items():
            rows.append([names[label], *_cells(before, self.after.per_class[label], "iou")])
        return [*rows, ["all (mIoU)", *_cells(self.before, self.after, "miou")]]

    def _remarks(self) -> list[str]:
        lines = [f"Setting: {self.params!r}", f"Images: {self.num_samples}. {self.verdict}"]
        if self.intervals:
            ranges = (
                f"{METRIC_TITLES[m]} {low:+.2f} to {high:+.2f}"
                for m, (low, high) in self.intervals.items()
            )
            lines.append(f"95% intervals of the change, over images: {', '.join(ranges)}.")
            gained = [f"{name} ({gain:+.1f})" for name, gain in self.images if gain > 0]
            lost = [f"{name} ({gain:+.1f})" for name, gain in self.images[::-1] if gain < 0]
            for title, found in ("Gained", gained), ("Lost", lost):
                lines += [f"{title} most mIoU: {', '.join(found[:_NAMED_IMAGES])}."] * bool(found)
        return lines

    def _names(self, class_names: ClassNames) -> dict[int, str]:
        """A name for each class. Classes that share one are told apart by their ids."""
        by_id = names_by_id(class_names, "class_names")
        names = {label: str(by_id.get(label) or label) for label in self.before.per_class}
        uses = Counter(names.values())
        return {
            label: f"{name} ({label})" if uses[name] > 1 else name for label, name in names.items()
        }

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return as_html(self._rows(None), after=self._remarks())


def _listed(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _cells(before: object, after: object, iou_name: str) -> list[str]:
    cells = []
    for name in (iou_name, *list(_COLUMNS)[1:]):
        old, new = getattr(before, name), getattr(after, name)
        cells += [percent(old), percent(new), percent(new - old, sign="+")]
    return cells


def _intervals(before: list[Counts], after: list[Counts]) -> dict[str, tuple[float, float]]:
    """Bootstrap intervals of the gains: images are drawn again, with replacement."""
    before, after = ([counts for counts in side if counts.points] for side in (before, after))
    if len(before) < 2:
        return {}
    labels = sorted(set().union(*(counts.points for counts in before)))
    chances = np.full(len(before), 1 / len(before))
    draws = np.random.default_rng(0).multinomial(len(before), chances, _RESAMPLINGS).astype(float)

    def figures(images: list[Counts]) -> NDArray[np.float64]:
        points, missed, invented, rim, rim_missed = (
            draws
            @ np.array([[getattr(counts, name)[label] for label in labels] for counts in images])
            for name in ("points", "missed", "invented", "boundary_points", "boundary_missed")
        )
        ious = (points - missed) / np.maximum(points + invented, 1)
        sums = [ious.sum(1), (points - missed).sum(1), (rim - rim_missed).sum(1)]
        return np.divide(sums, np.maximum([(points > 0).sum(1), points.sum(1), rim.sum(1)], 1))

    ends = np.percentile(100 * (figures(after) - figures(before)), (2.5, 97.5), axis=1).T
    return dict(zip(METRIC_TITLES, map(tuple, ends.tolist()), strict=True))


def evaluate(
    samples: Iterable[Mapping[str, Any]],
    params: ParamsLike = None,
    *,
    void: int | None = 255,
    threads: int | None = None,
    show: Callable[[Sample, NDArray[Any], NDArray[Any]], object] | None = None,
    **changes: Any,
) -> Evaluation:
    """Score predictions against the truth, before and after `refine`.

    Parameters
    ----------
    samples : iterable of dict
        Each has `refine`'s input arguments, such as `image` and `logits`; `truth`, which is class
        ids in the image's spatial shape; and perhaps a `name`. They are read one at a time.
    params : Params, str or path, optional
        As for `refine`.
    void : int or None, default 255
        The id in `truth` that is left out of every figure. A sample's own `void` key overrides it.
    threads : int, optional
        As for `refine`.
    show : callable, optional
        It is called for each sample with an object that has its `name`, `given` dict, `truth` and
        `valid` pixels, and with its labels before and after.
    **changes
        As for `refine`.

    Returns
    -------
    Evaluation
        "Before" is the best label of the upsampled scores; for hard labels, it is the labels with
        each unknown pixel filled from the nearest known one.

    Examples
    --------
    >>> report = pydcrf.evaluate(samples)
    >>> report.after.miou > report.before.miou
    True
    """
    setting = as_params(params, **changes)
    before, after, images = [], [], []
    for index, given in numbered(samples):
        sample = Sample(given, index, void, threads, setting)
        truth = Truth(sample.truth, sample.valid)
        results = sample.refined(NO_CRF), sample.refined(setting)
        old, new = (truth.count(labels, rims=True) for labels in results)
        before.append(old)
        after.append(new)
        if old.points:  # Or all of it is void.
            images.append((str(sample.name), 100 * (new.metrics().miou - old.metrics().miou)))
        if show is not None:
            show(sample, *results)
    old, new = sum(before, Counts()), sum(after, Counts())
    old.check_void()
    ranked = tuple(sorted(images, key=lambda image: -image[1]))
    intervals = _intervals(before, after)
    return Evaluation(old.metrics(), new.metrics(), len(before), intervals, ranked, setting)
