"""What `tune` and `fit` share: the samples, their split, the baselines and the report."""

import math
import numbers
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import whole_number
from pydcrf.params import DEFAULT, Params
from pydcrf.tuning.evaluation import NO_CRF
from pydcrf.tuning.metrics import METRIC_TITLES, Counts, Metrics, Truth
from pydcrf.tuning.samples import Sample, numbered
from pydcrf.tuning.tables import aligned, as_html, percent

GOALS = {"both": "mIoU and boundary accuracy", **METRIC_TITLES}
CUT_SHORT = "The time budget cut the work short, so more time may do better."
# Under "both", what a point of boundary accuracy counts for, against one of mIoU.
_EDGE_GAIN, _EDGE_LOSS = 0.25, 2.0
# Classes with less than this share of the points count as equally rare.
_RARE_SHARE = 1e-3
_BIAS_STRENGTHS = (0.125, 0.25, 0.375, 0.5)
_WEAKENINGS = (0.5, 0.25)
# Samples are kept in memory up to this many points, and the others are read again each time.
_KEPT_POINTS = 2**24
# Hard labels with ids above this get no values of their own: they are colours or instances.
_MOST_SHARED_IDS = 200


def gain(found: Metrics, base: Metrics, goal: str) -> float:
    """By how many points `found` is better than `base`."""
    if goal != "both":
        change: float = getattr(found, goal) - getattr(base, goal)
        if math.isnan(change):
            raise ValueError(f"{goal} is undefined, since the truth has no boundaries; use 'miou'")
        return 100 * change
    edges = float(np.nan_to_num(found.boundary_accuracy - base.boundary_accuracy))
    return 100 * (found.miou - base.miou + edges * (_EDGE_GAIN if edges > 0 else _EDGE_LOSS))


def rarity(sizes: NDArray[Any]) -> NDArray[np.float64]:
    """How much rarer than usual each class is, as a logarithm, given its number of points."""
    commonness = np.log(sizes / max(sizes.sum(), 1) + _RARE_SHARE)
    return commonness.mean() - commonness


@dataclass(frozen=True, repr=False)
class Tuning:
    """What a search or a fit found. It shows as the report.

    Attributes
    ----------
    params : Params
        The result. If nothing was better it is the starting point, or no CRF if that is better.
    is_default : bool
        Whether it is the starting point.
    metric : str
        What was raised.
    trials : int
        How many settings were scored.
    searched, held_out : tuple of int
        The indices of the samples that were learned from, and of those that were kept apart.
    figures : dict of str to Metrics
        Those of "no CRF", "bias alone", "default" and "tuned" or "fitted", on the held-out samples,
        or on the others if none was held out. "bias alone" favours rare classes, with no CRF.
    is_cut_short : bool
        Whether the time budget ended the work.
    """

    params: Params
    is_default: bool
    metric: str
    trials: int
    searched: tuple[int, ...]
    held_out: tuple[int, ...]
    figures: dict[str, Metrics]
    is_cut_short: bool = False

    def __repr__(self) -> str:
        rows, before, after = self._parts()
        return "\n".join([*before, aligned(rows), *after])

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> tuple[list[list[str]], list[str], list[str]]:
        rows = [["", *METRIC_TITLES.values()]]
        for name, figures in self.figures.items():
            rows.append([name, *(percent(getattr(figures, metric)) for metric in METRIC_TITLES)])
        before = [
            f"Learned from {len(self.searched)} of the images.",
            f"On the other {len(self.held_out)}:"
            if self.held_out
            else "None was held out, so these figures are optimistic:",
        ]
        tuned, title = [*self.figures.values()][-1], GOALS[self.metric]
        lines = [CUT_SHORT] * self.is_cut_short
        if self.is_default:
            lines.append(f"Nothing had better {title} than the start, so that is kept.")
        if gain(tuned, self.figures["default"], self.metric) < 0:
            lines.append(f"On these images the default has better {title}.")
        if not self.params.terms:
            lines.append("On these images it is better to use no CRF, so the result has none.")
        return rows, before, [*lines, repr(self.params)]


class Study:
    """Scores settings on labelled samples, with one image's lattices in memory at a time.

    Attributes
    ----------
    learning, checking
        The indices of the samples to learn from, and of those that are held out.
    start
        The setting to start from.
    num_labels
        The number of classes, if a row of the scores is the same class in every sample.
    rarity
        That of each class in the learning samples, if they have scores for the same classes.
    is_planar
        Whether every sample has two spatial axes.
    """

    def __init__(
        self,
        samples: Iterable[Mapping[str, Any]],
        params: Params,
        *,
        held_out: float,
        seed: int,
        time_budget: float | None,
        void: int | None,
        threads: int | None,
    ) -> None:
        budget: Any = math.inf if time_budget is None else time_budget
        if not (isinstance(budget, numbers.Real) and float(budget) >= 0):
            raise ValueError(f"time_budget must be seconds, or None, not {time_budget!r}")
        if not (isinstance(samples, Sequence) and samples):
            samples = [sample for _, sample in numbered(samples)]
        self._samples, self._void, self.threads = samples, void, threads
        self._kept: dict[int, tuple[Mapping[str, Any], Truth]] = {}
        self._room, self.trials, self.is_cut_short = _KEPT_POINTS, 0, False
        self._counts: dict[tuple[Params, int], Counts] = {}
        self.learning, self.checking = _split(len(samples), held_out, seed)

        started, self.start = time.monotonic(), params
        self._ids: list[NDArray[Any]] = []
        self._are_labels, self.is_planar = False, True
        for index in range(len(samples)):
            sample = self.open(index, params)
            self._ids.append(sample.prediction.class_ids)
            self._are_labels |= sample.prediction.form.kind == "labels"
            self.is_planar &= sample.truth.ndim == 2
        self.num_labels = self._shared_classes()
        plain, _ = self._total([NO_CRF, params], range(len(samples)))
        plain.check_void()
        if not all(
            self._total([NO_CRF], part)[0].points for part in (self.learning, self.checking)
        ):
            self.learning, self.checking = sorted(self.learning + self.checking), []
        self.rarity = self._rarity()
        self.biased = self._best_bias()
        # About as long again is kept back for the report.
        self.deadline = started + float(budget) - (time.monotonic() - started) / 2

    @property
    def has_time(self) -> bool:
        """Whether to do more. A no is remembered for the report."""
        self.is_cut_short |= time.monotonic() >= self.deadline
        return not self.is_cut_short

    def open(self, index: int, params: Params) -> Sample:
        given = self._kept[index][0] if index in self._kept else self._samples[index]
        return Sample(given, index, self._void, self.threads, params)

    def _shared_classes(self) -> int | None:
        count = 1 + max(int(ids[-1]) for ids in self._ids)
        if self._are_labels:
            are_small = min(ids[0] for ids in self._ids) >= 0 and count <= _MOST_SHARED_IDS
            return count if are_small else None
        return count if all(len(ids) == count for ids in self._ids) else None

    def _total(self, settings: Sequence[Params], indices: Iterable[int]) -> list[Counts]:
        totals = [Counts() for _ in settings]
        for index in indices:
            sample, opened_for = None, None
            for position, params in enumerate(settings):
                if (params, index) not in self._counts:
                    labels = params.num_labels
                    if sample is None or (self._are_labels and labels != opened_for):
                        sample, opened_for = self.open(index, params), labels
                    self._counts[params, index] = self._truth(index, sample).count(
                        sample.refined(params)
                    )
                totals[position] += self._counts[params, index]
        return totals

    def _truth(self, index: int, sample: Sample) -> Truth:
        if index in self._kept:
            return self._kept[index][1]
        truth = Truth(sample.truth, sample.valid)
        self._room -= sample.truth.size
        if self._room >= 0:
            self._kept[index] = sample.given, truth
        return truth

    def metrics(self, settings: Sequence[Params], indices: Iterable[int]) -> list[Metrics]:
        """Each setting's figures over the samples at `indices`."""
        return [counts.metrics() for counts in self._total(settings, indices)]

    def gain(self, params: Params, indices: Sequence[int], goal: str) -> float:
        """By how many points `params` beat the setting that the study started from."""
        found, base = self.metrics([params, self.start], indices)
        return gain(found, base, goal)

    def _rarity(self) -> NDArray[np.float64] | None:
        if self.num_labels is None or self._are_labels:  # A bias alone moves no hard label.
            return None
        points = self._total([NO_CRF], self.learning)[0].points
        return rarity(np.array([points[label] for label in range(self.num_labels)]))

    def _best_bias(self) -> Params:
        """No CRF, but the bias towards rare classes that gives the best mIoU."""
        if self.rarity is None:
            return NO_CRF
        biases = (tuple(k * self.rarity) for k in _BIAS_STRENGTHS)
        settings = [NO_CRF, *(replace(DEFAULT, iterations=0, bias=bias) for bias in biases)]
        return settings[int(np.argmax([m.miou for m in self.metrics(settings, self.learning)]))]

    def _keeps_up(self, params: Params, rival: Params, goal: str) -> bool:
        """Whether `params` are as good as `rival` on the held-out samples, or else on all."""
        found, other, plain = self.metrics([params, rival, NO_CRF], self.checking or self.learning)
        holds = found.miou >= other.miou and found.accuracy >= min(other.accuracy, plain.accuracy)
        return gain(found, other, goal) >= 0 and (holds or goal != "both")

    def is_no_worse(self, params: Params, goal: str) -> bool:
        """Whether `params` are as good as both the start and no CRF."""
        return all(self._keeps_up(params, rival, goal) for rival in (self.start, NO_CRF))

    def best_of(self, candidates: Iterable[Params], goal: str) -> Params | None:
        """The best of those that pass `is_no_worse`, unless the start passes and is as good."""
        parts = [part for part in (self.learning, self.checking) if part]
        # The held-out samples are fewer, but nothing was fitted to them, so both count equally.
        gains = {
            params: sum(self.gain(params, part, goal) for part in parts)
            for params in (self.start, *candidates)
            if self.is_no_worse(params, goal)
        }
        best = max(gains, key=gains.__getitem__, default=self.start)
        return None if best == self.start else best

    def report(self, found: Params | None, goal: str, name: str = "tuned") -> Tuning:
        """The report on what was `found`, or else on the start, weakened until it does no harm."""
        weaker = (replace(self.start, strength=self.start.strength * k) for k in _WEAKENINGS)
        fallbacks = chain([self.start], weaker if self.start.relative else (), [NO_CRF])
        params = found or next(each for each in fallbacks if self._keeps_up(each, NO_CRF, goal))
        settings = {
            "no CRF": NO_CRF,
            "bias alone": self.biased,
            "default": DEFAULT,
            name: params,
        }
        shown = self.metrics(list(settings.values()), self.checking or self.learning)
        split = tuple(self.learning), tuple(self.checking)
        figures = dict(zip(settings, shown, strict=True))
        is_start = params == self.start
        return Tuning(params, is_start, goal, self.trials, *split, figures, self.is_cut_short)


def _split(count: int, held_out: float, seed: int) -> tuple[list[int], list[int]]:
    """The indices to learn from and those to hold out."""
    if not isinstance(held_out, numbers.Real) or not 0 <= held_out < 1:
        raise ValueError(f"held_out must be a share from 0 to below 1, not {held_out!r}")
    order = np.random.default_rng(whole_number(seed, "seed", 0, 2**64)).permutation(count).tolist()
    size = min(math.ceil(held_out * count), count - 1)
    return sorted(order[size:]), sorted(order[:size])
