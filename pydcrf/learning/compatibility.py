"""Learn the label compatibilities of `refine`'s two terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of
from pydcrf._engine import Floats, Gradients, Scores, Term
from pydcrf.densecrf.potentials import cost_matrix
from pydcrf.learning.descent import Descent
from pydcrf.learning.losses import LossMaker, Reals, Target, choose_loss
from pydcrf.learning.objective import Objective, Values, compat_gradient
from pydcrf.learning.unknowns import Unknown, compat_unknown
from pydcrf.params import Params, as_params
from pydcrf.refinement.defaults import default_params
from pydcrf.refinement.image import active_terms
from pydcrf.refinement.summary import Summary
from pydcrf.tuning.samples import Sample, numbered

COMPATS = ("potts", "diagonal", "matrix")


def fit(
    samples: Iterable[Mapping[str, Any]],
    compat: str = "matrix",
    *,
    params: Params | str | None = None,
    loss: str = "iou",
    balance: float = 0.5,
    regularization: float = 3e-4,
    passes: int = 20,
    time_budget: float | None = None,
    void: int | None = 255,
    progress: bool = True,
    threads: int | None = None,
) -> Params:
    """Learn how much each pair of labels attracts or repels, by gradient.

    Parameters
    ----------
    samples
        As for `evaluate`. A sequence is indexed again in every pass, so it may load lazily.
    compat
        What to learn per term: "potts" (one weight), "diagonal" (one per label) or "matrix" (one
        per pair of labels).
    params
        Where to start: a `Params`, a preset's name, or None for the default of the sample of
        median size. Its widths and iterations are kept, and a term of weight 0 stays out.
    loss
        "iou" (soft mIoU), "likelihood" or "hamming". "iou" raises mIoU, but tends to give up the
        default parameters' gain in boundary accuracy.
    balance
        The last two losses weigh a point by its class's size to the power of minus this: at 0
        all points count equally, which suits accuracy, and at 1 all classes do.
    regularization
        How strongly to stay near the start. Raise it if the gain is lost on held-out images.
    passes
        The most times to work out the loss and its gradient over all samples.
    time_budget
        Seconds. No pass starts that is expected to end later.
    void
        The id in `truth` that is left out; None if there is none.
    progress
        Whether to show a progress bar on a terminal.
    threads
        As for `refine`.

    Returns
    -------
    Params
        The best that were tried, for `refine`, `evaluate` or `Params.save`.
    """
    descent = Descent(regularization, passes, time_budget, progress)
    chosen = choose_loss(loss, balance)
    objective, unknowns, start = sample_problem(samples, compat, params, chosen, void, threads)
    return with_compats(start, descent.minimise(objective, unknowns, rough=loss == "iou"))


def sample_problem(
    samples: Iterable[Mapping[str, Any]],
    compat: str,
    params: Params | str | None,
    loss: LossMaker,
    void: int | None,
    threads: int | None,
) -> tuple[Objective, list[Unknown], Params]:
    """What `fit` minimises, over what, and the parameters that it starts from."""
    one_of(compat, COMPATS, "compat")
    params = as_params(params)
    indexable: Any = samples if isinstance(samples, Sequence | Mapping) else list(samples)
    surveys = [
        _survey(_Source(indexable, index, void, threads), params)
        for index, _ in numbered(indexable)
    ]
    if compat != "potts":
        surveys = _with_shared_labels(surveys, params)
    summaries = sorted((survey.summary for survey in surveys), key=lambda s: np.prod(s.shape))
    params = params or default_params(summaries[len(summaries) // 2])
    if not active_terms(params):
        raise ValueError(f"{params} has no term to learn; give it iterations and a weight above 0")
    ids = np.unique(np.concatenate([survey.class_ids for survey in surveys]))
    examples = [
        _Example(source, Target(rows, np.searchsorted(ids, class_ids)), params)
        for source, rows, class_ids, _ in surveys
    ]
    costs = [params.cost(term, params.num_labels or len(ids)) for term in active_terms(params)]
    objective = Objective(examples, loss, params.iterations, threads)
    unknowns = [compat_unknown(_as_compat(cost, compat), objective.tallies) for cost in costs]
    return objective, unknowns, params


def with_compats(params: Params, compats: Values) -> Params:
    """`params` with one learned number, vector or matrix for each of its active terms."""
    changes: dict[str, Any] = {"gaussian_compatibility": None, "bilateral_compatibility": None}
    for term, compat in zip(active_terms(params), compats, strict=True):
        if compat.ndim:
            weight = getattr(params, f"{term}_weight")
            changes[f"{term}_compatibility"] = cost_matrix(compat, len(compat)) / weight
        else:
            changes[f"{term}_weight"] = compat
    return replace(params, **changes)


def _as_compat(cost: Reals, kind: str) -> Reals:
    """The nearest `compat` of a kind to `cost`, which is mu or its diagonal."""
    diagonal = cost.diagonal() if cost.ndim == 2 else cost
    if kind == "matrix":
        return cost if cost.ndim == 2 else np.diag(cost)
    return diagonal if kind == "diagonal" else np.array(-diagonal.mean())


class _Source(NamedTuple):
    """A sample, which is read anew for each use so that memory does not grow with the set."""

    samples: Sequence[Mapping[str, Any]]
    position: int
    void: int | None
    threads: int | None
    num_labels: int | None = None  # for hard labels that do not give their own

    def open(self, params: Params | None) -> Sample:
        sample = self.samples[self.position]
        return Sample(sample, self.position, self.void, self.threads, params, self.num_labels)


class _Survey(NamedTuple):
    """A checked sample, and its truth as rows of its prediction."""

    source: _Source
    rows: NDArray[np.signedinteger[Any]]
    class_ids: NDArray[np.int64]
    summary: Summary


def _survey(source: _Source, params: Params | None) -> _Survey:
    sample = source.open(params)
    prediction, truth = sample.prediction, sample.truth
    class_ids = prediction.class_ids.astype(np.int64)
    # No parameter changes the result outside the mask, or for a class that has no row.
    counted = sample.valid & np.isin(truth, class_ids)
    if sample.refiner.mask is not None:
        counted &= sample.refiner.mask
    rows = np.where(counted, np.searchsorted(class_ids, truth), -1).ravel()
    rows = rows.astype(np.min_scalar_type(-len(class_ids)))
    return _Survey(source, rows, class_ids, prediction.summary)


def _with_shared_labels(surveys: Sequence[_Survey], params: Params | None) -> list[_Survey]:
    """The surveys with row i as id i throughout, which is how `refine` reads learned params."""
    count = 1 + max(int(survey.class_ids[-1]) for survey in surveys)
    shared = []
    for survey in surveys:
        if not np.array_equal(survey.class_ids, range(count)):
            survey = _survey(survey.source._replace(num_labels=count), params)
        if len(survey.class_ids) != count:
            raise ValueError(
                f"sample {survey.source.position} has {len(survey.class_ids)} labels, but another "
                f"has {count}; give them all the same classes"
            )
        shared.append(survey)
    return shared


class _Example(NamedTuple):
    source: _Source
    target: Target
    params: Params
    needs_steps: bool = False

    def crf(self, values: Values) -> tuple[Scores, Sequence[Term]]:
        sample = self.source.open(self.params)
        refiner, prediction = sample.refiner, sample.prediction
        terms = [
            Term(refiner.kernel(term, self.params), cost_matrix(compat, prediction.num_labels))
            for term, compat in zip(active_terms(self.params), values, strict=True)
        ]
        return prediction.scores, terms

    def pull_back(
        self, values: Values, terms: Sequence[Term], history: Floats, gradients: Gradients
    ) -> Values:
        return list(map(compat_gradient, values, gradients.compatibilities))
