"""Learn the parameters of `refine` from labelled images, the most useful ones first."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from pydcrf._base.checks import one_of, whole_number
from pydcrf.learning.descent import Descent
from pydcrf.learning.losses import choose_loss
from pydcrf.learning.sample_problem import COMPATS, SampleProblem
from pydcrf.params import Params, ParamsLike, as_setting
from pydcrf.tuning.evaluation import NO_CRF
from pydcrf.tuning.searching import climb
from pydcrf.tuning.study import Study

_SEARCH_TRIALS = 24
# A matrix has many values and slows `refine`, so it needs data, and must earn its place.
_LEAST_IMAGES_FOR_MATRIX, _MOST_LABELS_FOR_MATRIX, _LEAST_MATRIX_GAIN = 10, 32, 0.3


def fit(
    samples: Iterable[Mapping[str, Any]],
    compat: str | None = None,
    *,
    params: ParamsLike = None,
    loss: str = "both",
    balance: float = 0.5,
    regularization: float = 3e-4,
    passes: int = 12,
    time_budget: float | None = None,
    held_out: float = 0.25,
    seed: int = 0,
    void: int | None = 255,
    progress: bool = True,
    threads: int | None = None,
) -> Params:
    """Learn a bias for each class, a temperature, the weights and the widths from labelled images.

    It follows exact gradients through mean field, after Krähenbühl and Koltun [1]_.

    Parameters
    ----------
    samples : iterable of dict
        As for `evaluate`. A large sequence is indexed again in every pass, so it may load lazily.
    compat : {"potts", "diagonal", "matrix"}, optional
        What to learn for each term: one weight, one per label, or one per pair of labels. "potts"
        learns no bias either, so its result suits any classes. By default it learns one weight,
        and a matrix only if that is clearly better on the held-out samples.
    params : Params, str or path, optional
        Where to start; by default, from the default. The widths and iterations of a setting that
        you give are kept, and a term of weight 0 stays out.
    loss : {"both", "iou", "likelihood", "hamming"}, default "both"
        "both" is soft mIoU plus soft boundary accuracy.
    balance : float, default 0.5
        The last two losses weigh a point by its class's size to the power of minus this: at 0
        all points count equally, which suits accuracy, and at 1 all classes do.
    regularization : float, default 3e-4
        How strongly to stay near the start.
    passes : int, default 12
        The most times to work out the loss and its gradient over the samples. The attempt at a
        matrix takes half as many again.
    time_budget : float, optional
        Seconds after which to stop early. The report is always scored in full.
    held_out : float, default 0.25
        The share of the samples that only checks the result.
    seed : int, default 0
        Decides the split. Without a `time_budget`, a seed gives one result.
    void : int or None, default 255
        As for `evaluate`.
    progress : bool, default True
        Whether to show a progress bar on a terminal, and to print the report.
    threads : int, optional
        As for `refine`.

    Returns
    -------
    Params
        The best that were found, or the start if none is as good on the held-out samples.

    References
    ----------
    .. [1] P. Krähenbühl and V. Koltun, "Parameter Learning and Convergent Inference for Dense
       Random Fields", ICML 2013.

    Examples
    --------
    >>> len(pydcrf.fit(samples, passes=4, progress=False).bias)
    2
    """
    one_of("potts" if compat is None else compat, COMPATS, "compat")
    chosen, setting = choose_loss(loss, balance), as_setting(params)
    Descent(regularization, passes, None, False)  # It checks them before the long part.
    study = Study(
        samples,
        setting,
        held_out=held_out,
        seed=seed,
        time_budget=time_budget,
        void=void,
        threads=threads,
    )
    start = study.start
    if not start.terms:
        raise ValueError(f"{start} has no term to learn; give it iterations and a weight above 0")
    if compat in COMPATS[1:] and study.num_labels is None:
        raise ValueError(
            f"a {compat} needs the same classes in all samples, with small ids from 0; renumber "
            "them, or leave compat out"
        )
    has_bias = compat != "potts" and study.num_labels is not None

    def descend(origin: Params, kind: str, count: int) -> list[Params]:
        """The result, and the points on the way to it that a held-out check may prefer."""
        problem = SampleProblem(study, origin, kind, has_bias, chosen)
        seconds = max(study.deadline - time.monotonic(), 0)
        descent = Descent(regularization, count, seconds if seconds < math.inf else None, progress)
        found = descent.minimise(
            problem.objective, problem.unknowns, rough=loss == "iou", quiet=True
        )
        starts = [unknown.start for unknown in problem.unknowns]
        halfway = [(first + last) / 2 for first, last in zip(starts, found, strict=True)]
        return [problem.params(found), problem.params(halfway)]

    def on_learning(each: Params) -> float:
        return study.gain(each, study.learning, "both")

    candidates = descend(start, compat or "potts", whole_number(passes, "passes", 1))
    best = max(candidates, key=on_learning)
    if not isinstance(setting, Params):
        candidates += climb(study, best, "both", _SEARCH_TRIALS, progress)
    best = _checked(study, candidates) or start
    has_data = len(study.learning) >= _LEAST_IMAGES_FOR_MATRIX and study.checking
    if compat is None and has_data and (study.num_labels or math.inf) <= _MOST_LABELS_FOR_MATRIX:
        richer = _checked(study, descend(best, "matrix", max(passes // 2, 1))[:1])
        if (
            richer
            and study.gain(richer, study.checking, "both")
            > study.gain(best, study.checking, "both") + _LEAST_MATRIX_GAIN
        ):
            best = richer
    if progress:
        print(study.report(best, "both"))
    elif best == start:
        warnings.warn("nothing better than the start was found, so it is returned", stacklevel=2)
    return best


def _checked(study: Study, candidates: list[Params]) -> Params | None:
    """The best of those that are no worse than the start on the held-out samples."""
    checking = study.checking or study.learning

    def holds(params: Params) -> bool:
        is_better = min(study.gain(params, checking, goal) for goal in ("both", "miou")) > 0
        found, start, plain = study.metrics([params, study.start, NO_CRF], checking)
        return is_better and found.accuracy >= min(start.accuracy, plain.accuracy)

    every = study.learning + study.checking
    passed = filter(holds, dict.fromkeys(candidates))
    return max(passed, key=lambda params: study.gain(params, every, "both"), default=None)
