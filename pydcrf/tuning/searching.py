"""Search for the widths, weights and iterations that suit labelled images."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of, whole_number
from pydcrf.params import Params
from pydcrf.tuning.study import GOALS, Study, Tuning

# What a step of the search multiplies each value by. It goes at most three steps from the start.
_STEPS = {
    "bilateral_sxy": 1.4,
    "bilateral_srgb": 1.5,
    "gaussian_sxy": 1.5,
    "bilateral_weight": 1.4,
    "gaussian_weight": 1.6,
    "bilateral_contrast": 1.15,
    "temperature": 1.3,
}
_MOST_STEPS = 3


class _Spent(Exception):
    """No trial or no time is left."""


def climb(study: Study, start: Params, goal: str, trials: int, progress: bool) -> list[Params]:
    """The best of up to `trials` settings around `start`, and that with more iterations."""
    from scipy.optimize import minimize
    from tqdm.auto import tqdm

    gains: dict[Params, float] = {}

    def loss(params: Params) -> float:
        if params not in gains:
            if len(gains) >= trials or time.monotonic() >= study.deadline:
                raise _Spent
            gains[params] = study.gain(params, study.learning, goal)
            study.trials += 1
            bar.update()
        return -gains[params]

    def moved(x: NDArray[np.float64]) -> Params:
        changes: dict[str, Any] = {}
        for (name, step), distance in zip(_STEPS.items(), x, strict=True):
            values = np.ravel(getattr(start, name)) * step**distance
            changes[name] = [float(f"{value:.3g}") for value in values] if distance else values
        return replace(start, **changes)

    hide = None if progress else True  # None: unless on a terminal.
    with (
        tqdm(total=trials, desc="Searching", unit="setting", leave=False, disable=hide) as bar,
        suppress(_Spent),
    ):
        loss(start)
        # COBYQA (Ragonneau and Zhang 2023) fits a quadratic to its trials, and needs no gradient.
        minimize(
            lambda x: loss(moved(x)),
            np.zeros(len(_STEPS)),
            method="COBYQA",
            bounds=[(-_MOST_STEPS, _MOST_STEPS)] * len(_STEPS),
            options={"initial_tr_radius": 1, "final_tr_radius": 0.1, "maxfev": 10 * trials + 99},
        )
    best = max(gains, key=gains.__getitem__, default=start)
    has_time = time.monotonic() < study.deadline
    return [best, *[replace(best, iterations=2 * best.iterations)] * has_time]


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
        The share of the samples that is kept from the search, for the report.
    seed : int, default 0
        Decides the split. Without a `time_budget`, a seed gives one result.
    void : int or None, default 255
        As for `evaluate`.
    progress : bool, default True
        Whether to show a progress bar on a terminal.
    threads : int, optional
        As for `refine`.

    Returns
    -------
    Tuning
        The report, whose `params` are never worse in `metric` than the default's values, over
        `samples`. If the default differs among the samples, those are the commonest values.

    Examples
    --------
    >>> pydcrf.tuning.search(samples, trials=5).held_out
    (2,)
    """
    one_of(metric, GOALS, "metric")
    trials = whole_number(trials, "trials", 1)
    study = Study(
        samples,
        None,
        held_out=held_out,
        seed=seed,
        time_budget=time_budget,
        void=void,
        threads=threads,
    )
    candidates = [study.start, *climb(study, study.start, metric, trials, progress)]
    every = study.learning + study.checking
    return study.report(max(candidates, key=lambda each: study.gain(each, every, metric)), metric)


def tune(samples: Iterable[Mapping[str, Any]], *, progress: bool = True, **options: Any) -> Params:
    """Find the widths, weights and iterations that score best on labelled images.

    Parameters
    ----------
    samples : iterable of dict
        As for `evaluate`.
    progress : bool, default True
        Whether to show a progress bar on a terminal, and to print the report.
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
