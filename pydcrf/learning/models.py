"""Learn the parameters of `DenseCRF` models that have the user's own features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pydcrf._base.checks import whole_number
from pydcrf._base.errors import naming
from pydcrf._engine import Floats, Gradients, Scores, Term, cost_matrix
from pydcrf.densecrf import DenseCRF
from pydcrf.densecrf.potentials import KernelType, LogisticUnary, checked_compat
from pydcrf.learning.descent import Descent
from pydcrf.learning.losses import LossMaker, Reals, Target, choose_loss
from pydcrf.learning.objective import Objective, Values, compat_gradient
from pydcrf.learning.unknowns import Unknown, compat_unknown
from pydcrf.tuning.samples import read_truth
from pydcrf.utils import label_array

Model = TypeVar("Model", bound=DenseCRF)

# A change of this size to a feature map is as large a step as a change of 1 to a weight.
_MAP_STEP = 0.25


@dataclass(frozen=True, eq=False)
class ModelParams:
    """What `fit_model` learns. The tuples have one entry per pairwise term, in the order added.

    Attributes
    ----------
    compats
        Each a number, (L,) or symmetric (L, L), as the term's `compat` was.
    feature_maps
        The matrix (d, d) that multiplies the term's features, after their division by the widths.
        It is diagonal for `DIAG_KERNEL`, and the identity for `CONST_KERNEL`.
    unary_weights
        A `LogisticUnary`'s weights (L, F), or None for any other unary.
    """

    compats: tuple[Reals, ...]
    feature_maps: tuple[Reals, ...]
    unary_weights: Reals | None

    def apply(self, model: Model) -> Model:
        """A copy of `model` with these parameters.

        Build `model` as the training models were built, with the same terms and widths.
        """
        _check_alike(self, _params_of(model), "these parameters")
        # `copy.copy` would build every lattice again; the engine's objects can be shared.
        result = object.__new__(type(model))
        vars(result).update(vars(model), _pairwise=[], _terms=[])
        if model._logistic is not None and self.unary_weights is not None:
            result.setUnary(LogisticUnary(self.unary_weights, model._logistic.features))
        for pairwise, term, compat, feature_map in zip(
            model._pairwise, model._terms, self.compats, self.feature_maps, strict=True
        ):
            pairwise = pairwise._replace(compat=checked_compat(compat, model._num_labels))
            if np.array_equal(feature_map, np.eye(len(feature_map))):
                result._pairwise.append(pairwise)
                result._terms.append(Term(term.kernel, cost_matrix(compat, model._num_labels)))
            else:
                features = feature_map.astype(np.float32) @ pairwise.features(model._grid)
                result._add(pairwise.with_features(features))
        return result

    def _values(self) -> list[Reals]:
        weights = [] if self.unary_weights is None else [self.unary_weights]
        return [*self.compats, *self.feature_maps, *weights]

    @classmethod
    def _from_values(cls, values: Values) -> Self:
        terms, has_weights = divmod(len(values), 2)
        compats, feature_maps = values[:terms], values[terms : 2 * terms]
        return cls(tuple(compats), tuple(feature_maps), values[-1] if has_weights else None)


def fit_model(
    models: DenseCRF | Iterable[DenseCRF],
    truths: ArrayLike | Iterable[ArrayLike],
    *,
    iterations: int = 5,
    loss: str = "likelihood",
    balance: float = 0.0,
    regularization: float = 1e-3,
    passes: int = 50,
    time_budget: float | None = None,
    void: int | None = 255,
    progress: bool = True,
) -> ModelParams:
    """Learn one set of parameters for `DenseCRF` or `DenseCRF2D` models, by gradient.

    It learns each term's `compat` in the form that it was given, what each term's `kernel`
    allows, and the weights of a `LogisticUnary`. The first model's values are the start.

    Parameters
    ----------
    models
        One model or several, with the same labels, terms and widths. They are not changed.
    truths
        For each model, its N true labels: flat, or in the shape of its image.
    iterations
        The steps of mean field that the models will be run for.
    loss, balance, regularization, passes, time_budget, void, progress
        As for `fit`.

    Returns
    -------
    ModelParams
        Its `apply(model)` gives a model with the learned parameters.

    References
    ----------
    Krähenbühl and Koltun, "Parameter Learning and Convergent Inference for Dense Random
    Fields", ICML 2013.

    Examples
    --------
    >>> crf = pydcrf.DenseCRF(4, 2)
    >>> crf.setUnaryEnergy([[0, 1, 0, 2], [2, 0, 2, 0]])
    >>> crf.addPairwiseEnergy([[0.0, 0.1, 0.2, 9.0]], compat=0.1)
    >>> learned = pydcrf.fit_model(crf, [0, 0, 0, 1], progress=False)
    >>> learned.apply(crf).map(5).tolist()
    [0, 0, 0, 1]
    """
    descent = Descent(regularization, passes, time_budget, progress)
    chosen = choose_loss(loss, balance)
    objective, unknowns = model_problem(models, truths, iterations, chosen, void)
    return ModelParams._from_values(descent.minimise(objective, unknowns, rough=loss == "iou"))


def model_problem(
    models: Any, truths: Any, iterations: int, loss: LossMaker, void: int | None
) -> tuple[Objective, list[Unknown]]:
    """What `fit_model` minimises, and over what."""
    if isinstance(models, DenseCRF):
        models, truths = [models], [truths]
    models, truths = list(models), list(truths)
    if not models or len(models) != len(truths):
        raise ValueError(
            f"there are {len(models)} models and {len(truths)} truths; give at least one model, "
            "and one truth for each"
        )
    examples = []
    for index, (model, truth) in enumerate(zip(models, truths, strict=True)):
        with naming(f"sample {index}"):
            _check_alike(_params_of(models[0]), _params_of(model), "the first model")
            if model._num_labels != models[0]._num_labels:
                raise ValueError(f"{model!r} needs the labels of the first, {models[0]!r}")
            learned = [term.kernel_type != KernelType.CONST_KERNEL for term in models[0]._pairwise]
            examples.append(_Example(model, _target(model, truth, void), learned))
    steps = whole_number(iterations, "iterations")
    objective = Objective(examples, loss, steps, models[0]._threads)
    return objective, _unknowns(models, objective.tallies)


def _params_of(model: DenseCRF) -> ModelParams:
    if not isinstance(model, DenseCRF):
        raise TypeError(f"a model must be a DenseCRF or DenseCRF2D, not a {type(model).__name__}")
    return ModelParams(
        tuple(
            np.asarray((pairwise.compat + pairwise.compat.T) / 2) for pairwise in model._pairwise
        ),
        tuple(np.eye(term.kernel.num_features) for term in model._terms),
        None if model._logistic is None else model._logistic.weights.astype(np.float64),
    )


def _check_alike(expected: ModelParams, found: ModelParams, source: str) -> None:
    def outline(params: ModelParams) -> str:
        weights = params.unary_weights
        unary = "a fixed unary" if weights is None else f"unary weights of shape {weights.shape}"
        terms = [
            f"{len(feature_map)} features with a compat of shape {np.shape(compat)}"
            for compat, feature_map in zip(params.compats, params.feature_maps, strict=True)
        ]
        return ", ".join([unary, *terms])

    if outline(expected) != outline(found):
        raise ValueError(
            f"the model has [{outline(found)}], but needs [{outline(expected)}] to match {source}; "
            "build every model in the same way"
        )


def _target(model: DenseCRF, truth: ArrayLike, void: int | None) -> Target:
    ids, labelled = read_truth(truth, void)
    rows = label_array(np.where(labelled, ids, 0), model._num_labels - 1, "truth")
    rows = model._per_point(np.where(labelled, rows, -1), "truth")
    return Target(rows.astype(np.int32), np.arange(model._num_labels))


def _unknowns(models: Sequence[DenseCRF], tallies: NDArray[np.intp]) -> list[Unknown]:
    start = _params_of(models[0])
    unknowns = [compat_unknown(compat, tallies) for compat in start.compats]
    for pairwise, identity in zip(models[0]._pairwise, start.feature_maps, strict=True):
        free = {
            KernelType.CONST_KERNEL: 0 * identity,
            KernelType.DIAG_KERNEL: identity,
            KernelType.FULL_KERNEL: np.ones_like(identity),
        }[pairwise.kernel_type]
        unknowns.append(Unknown(identity, sparse.diags(_MAP_STEP * free.ravel())))
    if start.unary_weights is not None:
        # Steps are in units of energy, so that the scale of a feature does not matter.
        features = [model._logistic.features for model in models if model._logistic]
        power = np.mean(
            [np.einsum("fn,fn->f", f, f, dtype=float) / f.shape[1] for f in features], 0
        )
        steps = np.tile(np.where(power > 0, power, 1) ** -0.5, len(start.unary_weights))
        unknowns.append(Unknown(start.unary_weights, sparse.diags(steps)))
    if not unknowns:
        raise ValueError("the model has nothing to learn; add a pairwise term or a LogisticUnary")
    return unknowns


class _Example(NamedTuple):
    model: DenseCRF
    target: Target
    learned_maps: Sequence[bool]  # per term

    @property
    def needs_steps(self) -> bool:
        return any(self.learned_maps)

    def crf(self, values: Values) -> tuple[Scores, Sequence[Term]]:
        model = ModelParams._from_values(values).apply(self.model)
        return model._unary(), model._terms

    def pull_back(
        self,
        values: Values,
        scores: Scores,
        terms: Sequence[Term],
        history: Floats,
        gradients: Gradients,
    ) -> Values:
        params, logistic = ModelParams._from_values(values), self.model._logistic
        return ModelParams(
            tuple(map(compat_gradient, params.compats, gradients.compatibilities)),
            tuple(self._map_gradient(i, term, history, gradients) for i, term in enumerate(terms)),
            None if logistic is None else -(gradients.scores @ logistic.features.T).astype(float),
        )._values()

    def _map_gradient(self, index: int, term: Term, history: Floats, gradients: Gradients) -> Reals:
        kernel, model = term.kernel, self.model
        if gradients.steps is None or not self.learned_maps[index]:
            return np.zeros((kernel.num_features, kernel.num_features))
        mu = term.compatibility.astype(np.float32)
        per_point = np.zeros((kernel.num_features, model._grid.size))
        for step, marginals in zip(gradients.steps, history, strict=True):
            left = -mu.T @ step if mu.ndim == 2 else -mu[:, None] * step
            per_point += kernel.feature_gradient(left, marginals, threads=model._threads)
        return per_point @ model._pairwise[index].features(model._grid).T
