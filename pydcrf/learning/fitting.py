"""Learn the parameters of `refine` from labelled images, the most useful ones first."""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pydcrf._base.checks import one_of
from pydcrf.learning.descent import Descent
from pydcrf.learning.losses import choose_loss
from pydcrf.learning.sample_problem import COMPATS, SampleProblem
from pydcrf.params import DEFAULT, Params, ParamsLike, as_params
from pydcrf.tuning.searching import Direction, climb, width_directions
from pydcrf.tuning.study import Study

_SEARCH_TRIALS = 30
_LEARNED = (
    *("gaussian_weight", "bilateral_weight", "bilateral_contrast", "temperature", "bias"),
    *("gaussian_compatibility", "bilateral_compatibility"),
)
_LEAST_IMAGES_FOR_DIAGONAL = 4
# A matrix has many values and slows `refine`, so it needs data, and must earn its place.
_LEAST_IMAGES_FOR_MATRIX, _MOST_LABELS_FOR_MATRIX, _LEAST_MATRIX_GAIN = 30, 32, 0.3


def fit(
    samples: Iterable[Mapping[str, Any]],
    compat: str | None = None,
    *,
    params: ParamsLike = None,
    loss: str = "both",
    balance: float = 0.5,
    regularization: float = 2e-3,
    passes: int = 10,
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
        and goes on to the richer kinds as far as the samples support them.
    params : Params, str or path, optional
        Where to start; by default, from the default. The widths and iterations of a setting that
        you give are kept, and a term of weight 0 stays out.
    loss : {"both", "iou", "likelihood", "hamming"}, default "both"
        "both" is soft mIoU plus soft boundary accuracy.
    balance : float, default 0.5
        The last two losses weigh a point by its class's size to the power of minus this: at 0
        all points count equally, which suits accuracy, and at 1 all classes do.
    regularization : float, default 2e-3
        How strongly to stay near the start.
    passes : int, default 10
        The most times to work out the loss and its gradient over the samples, for each kind of
        `compat` that is tried.
    time_budget : float, optional
        Seconds after which to stop early. The report is always scored in full.
    held_out : float, default 0.25
        The share of the samples that only checks the result.
    seed : int, default 0
        Decides the split. Without a `time_budget`, a seed gives one result.
    void : int or None, default 255
        As for `evaluate`.
    progress : bool, default True
        Whether to show a progress bar, and to print the report.
    threads : int, optional
        As for `refine`.

    Returns
    -------
    Params
        The best that were found, or the start if none is as good on the held-out samples. It is
        never worse there than no CRF. From the default, it is in the prediction's own units.

    References
    ----------
    .. [1] P. Krähenbühl and V. Koltun, "Parameter Learning and Convergent Inference for Dense
       Random Fields", ICML 2013.

    Examples
    --------
    >>> timid = [{**each, "logits": each["logits"] + [[[2.5]], [[0]], [[0]]]} for each in samples]
    >>> len(pydcrf.fit(timid, passes=4, progress=False).bias)  # One for each class.
    3
    """
    one_of("potts" if compat is None else compat, COMPATS, "compat")
    chosen, setting = choose_loss(loss, balance), as_params(params)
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

    def descend(origin: Params, kind: str) -> list[Params]:
        """The result, and the point halfway to it, which the held-out samples may prefer."""
        if not study.has_time:
            return []
        problem = SampleProblem(study, origin, kind, has_bias, chosen)
        seconds = None if time_budget is None else max(study.deadline - time.monotonic(), 0)
        descent = Descent(regularization, passes, seconds, progress)
        found = descent.minimise(
            problem.objective, problem.unknowns, rough=loss == "iou", quiet=True
        )
        study.is_cut_short |= descent.is_cut_short
        starts = [unknown.start for unknown in problem.unknowns]
        halfway = [(first + last) / 2 for first, last in zip(starts, found, strict=True)]
        settings = [_rounded(problem.params(values)) for values in (found, halfway)]
        # It was learned with no limit to the spread, and a rare class may do better without one.
        return settings + [replace(each, spread=0) for each in settings if each.spread]

    def latest() -> Params:
        return max(candidates, key=lambda p: study.gain(p, study.learning, "both"), default=start)

    candidates = descend(start, compat or "potts")
    if directions := _open_widths(setting, study):
        candidates += climb(study, latest(), directions, "both", _SEARCH_TRIALS, progress)[:1]
    images = len(study.learning) if compat is None and has_bias and study.checking else 0
    if images >= _LEAST_IMAGES_FOR_DIAGONAL:
        candidates += descend(latest(), "diagonal")
    best = study.best_of(candidates, "both")
    if images >= _LEAST_IMAGES_FOR_MATRIX and (study.num_labels or 0) <= _MOST_LABELS_FOR_MATRIX:
        bar = _LEAST_MATRIX_GAIN + (study.gain(best, study.checking, "both") if best else 0)
        richer = descend(best or start, "matrix")
        earned = [params for params in richer if study.gain(params, study.checking, "both") > bar]
        best = study.best_of(earned, "both") or best
    report = study.report(best, "both", "fitted")
    if progress:
        print(report)
    elif report.is_default:
        warnings.warn(
            "nothing was better than the start on the held-out samples, so it is returned; if "
            "time_budget or passes cut the search short, raise it",
            stacklevel=2,
        )
    return report.params


def _rounded(params: Params) -> Params:
    """With the four digits of each learned value that matter, so that it prints legibly."""
    short = np.vectorize(lambda value: float(f"{value:.4g}"))
    values = {name: getattr(params, name) for name in _LEARNED}
    return replace(params, **{name: short(v).tolist() for name, v in values.items() if v})


def _open_widths(setting: Params, study: Study) -> list[Direction]:
    """The ways to change the widths that the caller did not give."""
    is_open = {*setting.relative}
    if is_open and setting.bilateral_srgb == DEFAULT.bilateral_srgb:
        is_open.add("bilateral_srgb")
    directions = width_directions(study, by_axis=("bilateral_sxy", "gaussian_sxy"))
    return [(name, step) for name, step in directions if name in is_open]
