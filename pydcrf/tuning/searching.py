"""Search for the widths, weights and iterations that suit labelled images."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of, whole_number
from pydcrf._base.progress import progress_bar
from pydcrf.params import DEFAULT, Params
from pydcrf.tuning.study import GOALS, Study, Tuning

# What a step of the search multiplies each value by. It goes at most three steps from the start.
_WIDTH_STEPS = {"bilateral_sxy": 1.4, "bilateral_srgb": 1.5, "gaussian_sxy": 1.5}
_WEIGHT_STEPS = {
    "bilateral_weight": 1.4,
    "gaussian_weight": 1.6,
    "bilateral_contrast": 1.15,
    "temperature": 1.3,
}
# Scenes have an up and a down, so the best reach often differs between x and y.
_ASPECT_STEP = (1.3, 1 / 1.3)
# Networks and smoothing both favour common classes, which one number can correct.
_RARITY_STEP = 0.12
# A direction multiplies one value by its step, which for a width may differ by axis. To the bias
# it adds its step.
Direction = tuple[str, float | tuple[float, ...]]
_MOST_STEPS = 3
_MOST_CHECKS = 20
# A setting must gain this many points for each squared step, divided by the number of images. Few
# images reward far settings by chance.
_STEP_COST = 1.0


class _Spent(Exception):
    """No trial or no time is left."""


def width_directions(study: Study, by_axis: Sequence[str] = ("bilateral_sxy",)) -> list[Direction]:
    """The ways to change the widths. In 2-D, those in `by_axis` may differ between x and y."""
    return [*_WIDTH_STEPS.items(), *((name, _ASPECT_STEP) for name in by_axis if study.is_planar)]


def climb(
    study: Study,
    start: Params,
    directions: Sequence[Direction],
    goal: str,
    trials: int,
    progress: bool,
) -> list[Params]:
    """Up to `trials` settings around `start`, the best on the learning samples first."""
    from scipy.optimize import minimize

    gains: dict[Params, float] = {}
    step_cost, origin = _STEP_COST / len(study.learning), np.zeros(len(directions))

    def loss(x: NDArray[np.float64]) -> float:
        params = moved(x)
        if params not in gains:
            if len(gains) >= trials or not study.has_time:
                raise _Spent
            gains[params] = study.gain(params, study.learning, goal) - step_cost * float(x @ x)
            study.trials += 1
            bar.update()
        return -gains[params]

    def moved(x: NDArray[np.float64]) -> Params:
        changes: dict[str, Any] = {}
        for (name, step), distance in zip(directions, x, strict=True):
            if distance and name == "bias":
                changes[name] = np.multiply(step, distance).round(3)
            elif distance:
                values = np.ravel(changes.get(name, getattr(start, name))) * np.power(
                    step, distance
                )
                changes[name] = [float(f"{value:.3g}") for value in values]
        return replace(start, **changes)

    with (
        progress_bar(None, "setting", progress, total=trials, desc="Searching", delay=0) as bar,
        suppress(_Spent),
    ):
        loss(origin)
        # COBYQA (Ragonneau and Zhang 2023) fits a quadratic to its trials, and needs no gradient.
        minimize(
            loss,
            origin,
            method="COBYQA",
            bounds=[(-_MOST_STEPS, _MOST_STEPS)] * len(directions),
            options={"initial_tr_radius": 1, "final_tr_radius": 0.1, "maxfev": 10 * trials + 99},
        )
    return sorted(gains, key=lambda params: -gains[params])


def search(
    samples: Iterable[Mapping[str, Any]],
    *,
    metric: str = "both",
    trials: int = 60,
    time_budget: float | None = None,
    held_out: float = 0.25,
    seed: int = 0,
    void: int | None = 255,
    progress: bool = True,
    threads: int | None = None,
) -> Tuning:
    """Search, from the default, for the widths, weights and iterations that score best.

    For scores it also tries a bias towards rare classes, which ties the result to those classes.

    Parameters
    ----------
    samples : iterable of dict
        As for `evaluate`. A large sequence is indexed again in every trial, so it may load lazily.
    metric : {"both", "miou", "accuracy", "boundary_accuracy"}, default "both"
        What to raise. "both" is the gain in mIoU, plus a quarter of any gain in boundary accuracy
        or less twice any loss in it.
    trials : int, default 60
        The most settings to try. Each costs about one `refine` per searched sample.
    time_budget : float, optional
        Seconds after which to stop early. The report is always scored in full.
    held_out : float, default 0.25
        The share of the samples that is kept from the search, to check its result.
    seed : int, default 0
        Decides the split. Without a `time_budget`, a seed gives one result.
    void : int or None, default 255
        As for `evaluate`.
    progress : bool, default True
        Whether to show a progress bar on a terminal or in a notebook.
    threads : int, optional
        As for `refine`.

    Returns
    -------
    Tuning
        The report, whose `params` are never worse in `metric` than the default or than no CRF on
        the held-out samples. They are in the prediction's own units, as the default is.

    Examples
    --------
    >>> pydcrf.tuning.search(samples, trials=5).held_out
    (2,)
    """
    one_of(metric, GOALS, "metric")
    trials = whole_number(trials, "trials", 1)
    study = Study(
        samples,
        DEFAULT,
        held_out=held_out,
        seed=seed,
        time_budget=time_budget,
        void=void,
        threads=threads,
    )
    directions = [*width_directions(study), *_WEIGHT_STEPS.items()]
    if study.rarity is not None:
        directions.append(("bias", tuple(_RARITY_STEP * study.rarity)))
    ranked = climb(study, study.start, directions, metric, trials, progress)
    # If the best fails on the held-out samples, one that is nearly as good may not.
    tried = takewhile(lambda _: study.has_time, ranked[1:_MOST_CHECKS])
    passed = (params for params in chain(ranked[:1], tried) if study.is_no_worse(params, metric))
    candidates = list(islice(passed, 1))
    if candidates and study.has_time:
        candidates.append(replace(candidates[0], iterations=2 * study.start.iterations))
    return study.report(study.best_of(candidates, metric), metric)


def tune(samples: Iterable[Mapping[str, Any]], *, progress: bool = True, **options: Any) -> Params:
    """Find the widths, weights and iterations that score best on labelled images.

    Parameters
    ----------
    samples : iterable of dict
        As for `evaluate`.
    progress : bool, default True
        Whether to show a progress bar, and to print the report.
    **options
        `metric`, `trials`, `time_budget`, `held_out`, `seed`, `void` and `threads`, as for
        `pydcrf.tuning.search`, which returns the report as an object.

    Returns
    -------
    Params

    Examples
    --------
    >>> params = pydcrf.tune(samples, trials=10, progress=False)
    >>> pydcrf.evaluate(samples, params).gain("miou") >= pydcrf.evaluate(samples).gain("miou")
    True
    """
    tuning = search(samples, progress=progress, **options)
    if progress:
        print(tuning)
    return tuning.params
