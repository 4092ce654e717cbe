"""Search for the widths, weights and iterations that suit labelled images."""

import math
import numbers
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pydcrf._base.checks import one_of, whole_number
from pydcrf.params import Params
from pydcrf.refinement.defaults import default_params
from pydcrf.tuning.evaluation import NO_CRF, Case, aligned, percent
from pydcrf.tuning.metrics import METRIC_TITLES, Counts, Metrics
from pydcrf.tuning.samples import numbered

# Widths decide the lattices, so a round draws them once and tries several weights on them.
_TRIALS_PER_ROUND = 5
_ITERATIONS = (2, 3, 5, 7, 10)
# The search stays between these multiples of the default's values.
_WIDTH_RANGES = {"gaussian_sxy": (0.5, 3), "bilateral_sxy": (0.3, 10), "bilateral_srgb": (0.5, 6)}
_WEIGHT_RANGES = {"gaussian_weight": (0.1, 8), "bilateral_weight": (0.1, 4)}
# The first rounds look at the whole range; the others take ever smaller steps from the best.
_EXPLORING_SHARE = 1 / 3
_FIRST_STEP, _LAST_STEP = 0.25, 0.08


@dataclass(frozen=True)
class Tuning:
    """What `search` found. Printing it gives the report.

    Attributes
    ----------
    params
        The result: the search's best, unless the default is as good over all the samples.
    is_default
        Whether that happened.
    searched, held_out
        The indices of the samples that the search used, and of those that it never saw.
    figures
        The `Metrics` of "no CRF", "default" and "tuned" (the search's best) on the held-out
        samples, or on the searched ones if none was held out.
    """

    params: Params
    is_default: bool
    metric: str
    trials: int
    searched: tuple[int, ...]
    held_out: tuple[int, ...]
    figures: dict[str, Metrics]

    def __str__(self) -> str:
        title = METRIC_TITLES[self.metric]
        rows = [["", *METRIC_TITLES.values()]]
        for name, figures in self.figures.items():
            rows.append([name, *(percent(getattr(figures, metric)) for metric in METRIC_TITLES)])
        lines = [
            f"Tried {self.trials} settings on {len(self.searched)} of the images.",
            f"On the other {len(self.held_out)}, which the search never saw:"
            if self.held_out
            else "None was held out, so these figures are optimistic:",
            aligned(rows),
        ]
        plain, default, tuned = (getattr(row, self.metric) for row in self.figures.values())
        if self.is_default:
            lines.append(f"Over all the images nothing beat the default's {title}, so it is kept.")
        elif tuned < default:
            lines.append(f"The tuned {title} is WORSE than the default's here, but better overall.")
        if (default if self.is_default else tuned) < plain:
            lines.append(f"On these images the {title} is better without a CRF.")
        return "\n".join([*lines, repr(self.params)])


class _Trials:
    """Scores settings on samples, with one image's lattices in memory at a time."""

    def __init__(
        self, samples: Sequence[Mapping[str, Any]], void: int | None, threads: int | None
    ) -> None:
        self._samples, self._void, self._threads = samples, void, threads
        self.defaults: dict[int, Params] = {}

    def run(
        self, settings: Sequence[Params | None], indices: Iterable[int], deadline: float = math.inf
    ) -> list[Counts]:
        """Each setting's counts over the samples at `indices`; none if time runs out first."""
        totals = [Counts() for _ in settings]
        for index in indices:
            case = Case(self._samples[index], index, self._void, self._threads)
            self.defaults[index] = default_params(case.prediction.summary)
            for position, params in enumerate(settings):
                if time.monotonic() > deadline:
                    return []
                totals[position] += case.count(params)
        return totals


def _propose(
    origin: Params, best: Params, progress: float, rng: np.random.Generator
) -> list[Params]:
    """One round's settings, which share their widths. `progress` runs from 0 to 1."""
    refining = (progress - _EXPLORING_SHARE) / (1 - _EXPLORING_SHARE)
    step = _FIRST_STEP + refining * (_LAST_STEP - _FIRST_STEP)

    def draw(ranges: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
        values = {}
        for name, factors in ranges.items():
            low, high = np.log(factors) + math.log(getattr(origin, name))
            nearby = math.log(getattr(best, name)) + step * (high - low) * rng.normal()
            drawn = rng.uniform(low, high) if refining < 0 else np.clip(nearby, low, high)
            values[name] = float(f"{math.exp(drawn):.2g}")
        return values

    first = replace(best, **draw(_WIDTH_RANGES)) if progress else best
    return [first] + [
        replace(first, iterations=int(rng.choice(_ITERATIONS)), **draw(_WEIGHT_RANGES))
        for _ in range(_TRIALS_PER_ROUND - 1)
    ]


def _score(counts: Counts, metric: str) -> float:
    score: float = getattr(counts.metrics(), metric)
    if math.isnan(score):
        raise ValueError(f"metric {metric!r} is undefined: the truth has no boundaries; use 'miou'")
    return score


def _split(count: int, held_out: float, rng: np.random.Generator) -> tuple[list[int], list[int]]:
    """The indices to search on and those to hold out."""
    if not isinstance(held_out, numbers.Real) or not 0 <= held_out < 1:
        raise ValueError(f"held_out must be a share from 0 to below 1, not {held_out!r}")
    order = rng.permutation(count).tolist()
    size = min(math.ceil(held_out * count), count - 1)
    return sorted(order[size:]), sorted(order[:size])


def search(
    samples: Iterable[Mapping[str, Any]],
    *,
    metric: str = "miou",
    trials: int = 80,
    time_budget: float | None = None,
    held_out: float = 0.25,
    seed: int = 0,
    void: int | None = 255,
    progress: bool = True,
    threads: int | None = None,
) -> Tuning:
    """As `tune`, but return the report, with the parameters in it, instead of printing it."""
    one_of(metric, METRIC_TITLES, "metric")
    trials = whole_number(trials, "trials", 1)
    budget = math.inf if time_budget is None else time_budget
    if not isinstance(budget, numbers.Real) or not budget > 0:
        raise ValueError(f"time_budget must be seconds above 0, or None, not {time_budget!r}")
    if not (isinstance(samples, Sequence) and samples):
        samples = [sample for _, sample in numbered(samples)]
    rng = np.random.default_rng(whole_number(seed, "seed", 0, 2**64))
    searched, unseen = _split(len(samples), held_out, rng)

    started = time.monotonic()
    runner = _Trials(samples, void, threads)
    plain, default = runner.run([NO_CRF, None], searched)
    plain_unseen, default_unseen = runner.run([NO_CRF, None], unseen)
    (plain + plain_unseen).check_void()
    # The time of that pass is kept back for the report, which needs less.
    deadline = started + budget - (time.monotonic() - started)
    origin = Counter(runner.defaults.values()).most_common(1)[0][0]
    one_default = len(set(runner.defaults.values())) == 1
    results = {origin: default if one_default else runner.run([origin], searched)[0]}
    best = _climb(runner, searched, results, metric, trials, deadline, rng, progress)

    (tuned_unseen,) = runner.run([best], unseen)
    to_beat = _score(default + default_unseen, metric)
    is_worse = _score(results[best] + tuned_unseen, metric) < to_beat
    keep_default = is_worse or (one_default and best == origin)
    shown = (plain_unseen, default_unseen, tuned_unseen)
    if not plain_unseen.points:
        shown, unseen = (plain, default, results[best]), []
    names = ("no CRF", "default", "tuned")
    figures = {name: counts.metrics() for name, counts in zip(names, shown, strict=True)}
    as_default = origin if one_default else origin.as_adaptive()
    params = as_default if keep_default else best
    return Tuning(params, keep_default, metric, len(results), (*searched,), (*unseen,), figures)


def _climb(
    runner: _Trials,
    indices: list[int],
    results: dict[Params, Counts],
    metric: str,
    trials: int,
    deadline: float,
    rng: np.random.Generator,
    progress: bool,
) -> Params:
    """Add settings to `results`, which holds the starting point, and return the best."""
    from tqdm.auto import tqdm

    (origin,) = results
    best, best_score = origin, _score(results[origin], metric)
    started = time.monotonic()
    with tqdm(
        total=trials, desc="Tuning", unit="setting", disable=None if progress else True
    ) as bar:
        for done in range(0, trials, _TRIALS_PER_ROUND):
            now = time.monotonic()
            if now >= deadline:
                break
            share = max(done / trials, done and (now - started) / (deadline - started))
            proposed = _propose(origin, best, share, rng)[: trials - done]
            new = [params for params in dict.fromkeys(proposed) if params not in results]
            for params, counts in zip(new, runner.run(new, indices, deadline), strict=False):
                results[params] = counts
                if (score := _score(counts, metric)) > best_score:
                    best, best_score = params, score
            bar.set_postfix({METRIC_TITLES[metric]: percent(best_score)}, refresh=False)
            bar.update(len(proposed))
    return best


def tune(
    samples: Iterable[Mapping[str, Any]],
    *,
    metric: str = "miou",
    trials: int = 80,
    time_budget: float | None = None,
    held_out: float = 0.25,
    seed: int = 0,
    void: int | None = 255,
    progress: bool = True,
    threads: int | None = None,
) -> Params:
    """Search for the widths, weights and iterations that score best on labelled images.

    Parameters
    ----------
    samples
        As for `evaluate`. A sequence is indexed again in every round, so it may load lazily.
    metric
        What to raise: "miou", "accuracy" or "boundary_accuracy".
    trials
        How many settings to try. Each costs about one `refine` per searched sample.
    time_budget
        Seconds after which to stop early. No CRF, the default and the result are always scored
        in full, however long that takes.
    held_out
        The share of the samples that is kept from the search, for the report.
    seed
        For the split and the search. Without a `time_budget`, a seed gives one result.
    void, threads
        As for `evaluate`.
    progress
        Whether to show a progress bar on a terminal, and to print the report: the figures of no
        CRF, the default and the result on the held-out samples.

    Returns
    -------
    Params
        Never worse in `metric` than the default, over `samples`. If the default differs among
        them and no one setting matches it, the result is `adaptive`: it stands for the default.

    See Also
    --------
    pydcrf.tuning.search : The same, with the report as an object.
    """
    tuning = search(
        samples,
        metric=metric,
        trials=trials,
        time_budget=time_budget,
        held_out=held_out,
        seed=seed,
        void=void,
        progress=progress,
        threads=threads,
    )
    if progress:
        print(tuning)
    return tuning.params
