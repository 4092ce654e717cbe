"""Measure what a CRF does to labelled images."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from pydcrf._base.errors import naming
from pydcrf.params import Params, as_params
from pydcrf.tuning.metrics import METRIC_TITLES, Counts, Metrics, Truth
from pydcrf.tuning.samples import Sample, numbered

NO_CRF = Params(iterations=0)


class Case(Sample):
    """A sample to be scored under many parameters."""

    @cached_property
    def _scorer(self) -> Truth:
        return Truth(self.truth, self.valid)

    def count(self, params: Params | None) -> Counts:
        with naming(self.name):
            return self._scorer.count(self.refiner.run(self.prediction, params))


@dataclass(frozen=True)
class Evaluation:
    """Figures without and with the CRF. Printing one gives a table and a verdict."""

    before: Metrics
    after: Metrics
    num_samples: int

    def gain(self, metric: str) -> float:
        """The change in "miou", "accuracy" or "boundary_accuracy", in percentage points."""
        return 100 * (getattr(self.after, metric) - getattr(self.before, metric))

    @property
    def worse(self) -> list[str]:
        """The names of the figures that the CRF lowers."""
        return [metric for metric in METRIC_TITLES if self.gain(metric) < 0]

    @property
    def verdict(self) -> str:
        """What the CRF does, in plain words."""
        better = [metric for metric in METRIC_TITLES if self.gain(metric) > 0]
        if not self.worse:
            return f"The CRF raises {self._changes(better)}." if better else "No figure changes."
        verdict = f"The CRF makes things WORSE: it lowers {self._changes(self.worse)}."
        if better:
            verdict += f" It raises {self._changes(better)}."
        return verdict + " Tune its parameters, or leave it out."

    def _changes(self, metrics: list[str]) -> str:
        *others, last = (f"{METRIC_TITLES[name]} by {abs(self.gain(name)):.3g}" for name in metrics)
        return f"{', '.join(others)} and {last} points" if others else f"{last} points"

    def to_dict(self, class_names: Mapping[int, str] | None = None) -> dict[str, Any]:
        """Everything as plain values for `json.dump`; an undefined figure is None."""
        figures = asdict(self, dict_factory=_without_nan)
        for side in figures["before"], figures["after"]:
            rows = side["per_class"].items()
            side["per_class"] = {_name(label, class_names): row for label, row in rows}
        return {**figures, "worse": self.worse, "verdict": self.verdict}

    def table(self, class_names: Mapping[int, str] | None = None) -> str:
        """The figures in percent, by class and overall."""
        rows = [
            ["", *(cell for name in ("IoU", "accuracy", "boundary") for cell in ("", name, ""))]
        ]
        rows.append(["class", *["before", "after", "change"] * 3])
        for label, before in self.before.per_class.items():
            cells = _cells(before, self.after.per_class[label], "iou")
            rows.append([_name(label, class_names), *cells])
        rows.append(["all (mIoU)", *_cells(self.before, self.after, "miou")])
        return f"{aligned(rows)}\n\nImages: {self.num_samples}. {self.verdict}"

    def __str__(self) -> str:
        return self.table()


def _name(label: int, class_names: Mapping[int, str] | None) -> str:
    return (class_names or {}).get(label, str(label))


def _without_nan(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        key: None if isinstance(value, float) and math.isnan(value) else value
        for key, value in items
    }


def _cells(before: object, after: object, iou_name: str) -> list[str]:
    cells = []
    for name in (iou_name, "accuracy", "boundary_accuracy"):
        old, new = getattr(before, name), getattr(after, name)
        cells += [percent(old), percent(new), percent(new - old, sign="+")]
    return cells


def percent(share: float, sign: str = "-") -> str:
    return "n/a" if math.isnan(share) else f"{100 * share:{sign}.2f}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """`rows` as a text table: the first column to the left, the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in rows
    )


def evaluate(
    samples: Iterable[Mapping[str, Any]],
    params: Params | str | None = None,
    *,
    void: int | None = 255,
    threads: int | None = None,
) -> Evaluation:
    """Score predictions against the truth, before and after `refine`.

    Parameters
    ----------
    samples
        Dicts of `refine`'s input arguments, such as `image` and `logits`, and `truth`: class ids
        in the image's spatial shape. They are read one at a time, so a generator will do.
    params
        A `Params`, a preset's name, or None for the default.
    void
        The id in `truth` that is left out of every figure; None if there is none. A sample's own
        `void` key overrides it.
    threads
        As for `refine`.

    Returns
    -------
    Evaluation
        `before` and `after` each have `miou`, `accuracy`, `boundary_accuracy` and `per_class`,
        from 0 to 1. "Before" is the best label of the upsampled scores; for hard labels, it is
        the labels with each unknown point filled from the nearest known one.

    Examples
    --------
    >>> report = evaluate([{"image": image, "logits": logits, "truth": truth}])  # doctest: +SKIP
    >>> print(report)  # doctest: +SKIP
    """
    params = as_params(params)
    before, after = Counts(), Counts()
    for index, sample in numbered(samples):
        case = Case(sample, index, void, threads, params)
        before += case.count(NO_CRF)
        after += case.count(params)
    before.check_void()
    return Evaluation(before.metrics(), after.metrics(), index + 1)
