"""Learn the parameters of `refine` from labelled images, the most useful ones first."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pydcrf._base.checks import one_of
from pydcrf.learning.descent import Descent
from pydcrf.learning.losses import LossMaker, choose_loss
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
        The last two losses weigh a pixel by its class's size to the power of minus this: at 0
        all pixels count equally, which suits accuracy, and at 1 all classes do.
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
    stages = _Stages(study, compat, chosen, partial(Descent, regularization, passes), progress)
    report = study.report(stages.best(), "both", "fitted")
    if progress:
        print(report)
    elif report.is_default:
        warnings.warn(
            "nothing was better than the start on the held-out samples, so it is returned; if "
            "time_budget or passes cut the search short, raise it",
            stacklevel=2,
        )
    return report.params


class _Stages:
    """The steps of `fit`: the weights, then the widths, then richer compatibilities."""

    def __init__(
        self,
        study: Study,
        compat: str | None,
        loss: LossMaker,
        new_descent: Callable[[float | None, bool], Descent],
        progress: bool,
    ) -> None:
        if not study.start.terms:
            raise ValueError(
                f"{study.start} has no term to learn; give it iterations and a weight above 0"
            )
        if compat in COMPATS[1:] and study.num_labels is None:
            raise ValueError(
                f"a {compat} needs the same classes in all samples, with small ids from 0; "
                "renumber them, or leave compat out"
            )
        self._study, self._compat, self._loss = study, compat, loss
        self._new_descent, self._progress = new_descent, progress
        self._has_bias = compat != "potts" and study.num_labels is not None

    def best(self) -> Params | None:
        """The best setting of any stage, unless the start is as good."""
        study, found = self._study, self._descend(self._study.start, self._compat or "potts")
        if directions := _open_widths(study):
            origin = self._leader(found)
            found += climb(study, origin, directions, "both", _SEARCH_TRIALS, self._progress)[:1]
        if self._may_enrich(_LEAST_IMAGES_FOR_DIAGONAL):
            found += self._descend(self._leader(found), "diagonal")
        best = study.best_of(found, "both")
        if self._may_enrich(_LEAST_IMAGES_FOR_MATRIX, _MOST_LABELS_FOR_MATRIX):
            return self._with_matrix(best or study.start) or best
        return best

    def _may_enrich(self, least_images: int, most_labels: float = math.inf) -> bool:
        """Whether the choice of `compat` is open, and the samples support a richer one."""
        study = self._study
        if self._compat or study.num_labels is None or not study.checking:
            return False
        return len(study.learning) >= least_images and study.num_labels <= most_labels

    def _leader(self, found: list[Params]) -> Params:
        study = self._study
        return max(found, key=lambda p: study.gain(p, study.learning, "both"), default=study.start)

    def _with_matrix(self, origin: Params) -> Params | None:
        gain = partial(self._study.gain, indices=self._study.checking, goal="both")
        bar = gain(origin) + _LEAST_MATRIX_GAIN
        earned = [params for params in self._descend(origin, "matrix") if gain(params) > bar]
        return self._study.best_of(earned, "both")

    def _descend(self, origin: Params, compat: str) -> list[Params]:
        """The result, and the point halfway to it, which the held-out samples may prefer."""
        study = self._study
        if not study.has_time:
            return []
        problem = SampleProblem(study, origin, compat, self._has_bias, self._loss)
        seconds = max(study.deadline - time.monotonic(), 0)
        descent = self._new_descent(seconds if seconds < math.inf else None, self._progress)
        found = descent.minimise(
            problem.objective, problem.unknowns, rough=self._loss.name == "iou", quiet=True
        )
        study.is_cut_short |= descent.is_cut_short
        pairs = zip(problem.unknowns, found, strict=True)
        halfway = [(unknown.start + last) / 2 for unknown, last in pairs]
        settings = [_rounded(problem.params(values)) for values in (found, halfway)]
        # It was learned on lattices with no limit to the spread, which a rare class may need.
        return settings + [replace(one, spread=0, neighbours=0) for one in settings if one.spread]


def _rounded(params: Params) -> Params:
    """With the four digits of each learned value that matter, so that it prints legibly."""
    short = np.vectorize(lambda value: float(f"{value:.4g}"))
    values = {name: getattr(params, name) for name in _LEARNED}
    return replace(params, **{name: short(v).tolist() for name, v in values.items() if v})


def _open_widths(study: Study) -> list[Direction]:
    """The ways to change the widths that the caller did not give."""
    is_open = {*study.start.relative}
    if is_open and study.start.bilateral_srgb == DEFAULT.bilateral_srgb:
        is_open.add("bilateral_srgb")
    directions = width_directions(study, by_axis=("bilateral_sxy", "gaussian_sxy"))
    return [(name, step) for name, step in directions if name in is_open]
