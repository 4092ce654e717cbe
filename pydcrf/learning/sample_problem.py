"""The loss of `refine` on labelled samples, as a function of the values of `Params`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pydcrf._engine import Floats, Gradients, Scores, Term, cost_matrix, infer
from pydcrf.learning.losses import LossMaker, Reals, Target
from pydcrf.learning.objective import Objective, Values, compat_gradient
from pydcrf.learning.unknowns import Unknown, bias_unknown, compat_unknown
from pydcrf.params import LARGEST_CELL, Params, TermName
from pydcrf.refinement.on_cells import cell_scores
from pydcrf.tuning.evaluation import NO_CRF
from pydcrf.tuning.metrics import near_boundaries
from pydcrf.tuning.study import Study

COMPATS = ("potts", "diagonal", "matrix")
# A pass takes time by cells times labels. Past this many, learning takes larger cells, though
# at most so many times as wide as those of the setting.
_MOST_VALUES, _MOST_COARSENING = 4_000_000, 3
# Changes that cost as much to the regulariser as a change of 1 to a weight.
_TEMPERATURE_STEP, _CONTRAST_STEP = 0.25, 0.15


class SampleProblem:
    """What `fit` minimises, and over what.

    The values are the logarithm of the temperature, the bias, the contrast, and a `compat` of the
    given kind for each of the Gaussian and bilateral terms that `start` has.
    """

    def __init__(
        self, study: Study, start: Params, compat: str, has_bias: bool, loss: LossMaker
    ) -> None:
        self._start, self._has_bias = start, has_bias
        self._terms = [term for term in start.terms if term != "contrast"]
        labels = study.num_labels if has_bias else start.num_labels
        # Row i is id i wherever values are learned for each label. The bias is added later, and
        # may raise a label anywhere, so none is barred.
        opened = replace(start, bias=(labels and (0.0,) * labels) or None, spread=0)
        self.opened = _coarsened(opened, study)
        self.objective = self._objective(study, loss)
        self.unknowns = self._unknowns(compat, labels or 1)

    def _objective(self, study: Study, loss: LossMaker) -> Objective:
        truths = [_truth_at_cells(study, index, self.opened) for index in study.learning]
        ids = np.unique(np.concatenate([class_ids for _, _, class_ids in truths]))
        examples = [
            _Example(self, study, index, Target(rows, np.searchsorted(ids, class_ids), edges))
            for index, (rows, edges, class_ids) in zip(study.learning, truths, strict=True)
        ]
        (plain,) = study.metrics([NO_CRF], study.learning)
        classes = plain.per_class.keys() & set(ids[1:].tolist())
        return Objective(examples, loss, self._start.iterations, study.threads, classes)

    def _unknowns(self, compat: str, labels: int) -> list[Unknown]:
        start, tallies = self._start, self.objective.tallies
        bias = np.array(start.bias or np.zeros(labels))
        return [
            Unknown(np.array(np.log(start.temperature)), _TEMPERATURE_STEP * sparse.identity(1)),
            bias_unknown(bias, tallies)
            if self._has_bias
            else Unknown(bias, sparse.csr_array((bias.size, 1))),
            Unknown(
                np.array(start.bilateral_contrast),
                _CONTRAST_STEP * ("contrast" in start.terms) * sparse.identity(1),
            ),
            *(
                compat_unknown(_as_compat(start.cost(term, labels), compat), tallies)
                for term in self._terms
            ),
        ]

    def params(self, values: Values) -> Params:
        """The starting parameters with these values."""
        log_temperature, bias, contrast, *compats = values
        changes: dict[str, Any] = {"gaussian_compatibility": None, "bilateral_compatibility": None}
        for term, compat in zip(self._terms, compats, strict=True):
            if compat.ndim:
                weight = getattr(self._start, f"{term}_weight")
                changes[f"{term}_compatibility"] = cost_matrix(compat, len(compat)) / weight
            else:
                changes[f"{term}_weight"] = compat
        if self._has_bias:
            changes["bias"] = bias
        temperature = np.exp(np.clip(log_temperature, -5, 5))
        return replace(
            self._start,
            temperature=float(temperature),
            bilateral_contrast=float(contrast),
            **changes,
        )


def _as_compat(cost: Reals, kind: str) -> Reals:
    """The nearest `compat` of a kind to `cost`, which is mu or its diagonal."""
    diagonal = cost.diagonal() if cost.ndim == 2 else cost
    if kind == "matrix":
        return cost if cost.ndim == 2 else np.diag(cost)
    return diagonal if kind == "diagonal" else np.array(-diagonal.mean())


def _coarsened(params: Params, study: Study) -> Params:
    """With cells that are large enough for a pass over the learning samples to be quick."""
    cells = sum(_cell_count(study, index, params) for index in study.learning)
    coarsening = math.ceil(math.sqrt(cells * (study.num_labels or 2) / _MOST_VALUES))
    cell_size = params.cell_size * min(coarsening, _MOST_COARSENING)
    return replace(params, cell_size=min(cell_size, LARGEST_CELL))


def _cell_count(study: Study, index: int, params: Params) -> float:
    sample = study.open(index, params)
    cell_size = sample.prediction.planner.settled(params).cell_size
    return sample.truth.size / math.prod(sample.prediction.image.form.steps(cell_size))


def _truth_at_cells(
    study: Study, index: int, params: Params
) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.int64]]:
    """Each cell's true row of the scores, whether it is near a boundary, and each row's id."""
    sample = study.open(index, params)
    class_ids = sample.prediction.class_ids.astype(np.int64)
    steps = sample.prediction.planner.plan(params).steps
    # No parameter changes the result outside the mask, or for a class that has no row.
    counted = sample.valid & np.isin(sample.truth, class_ids)
    if sample.refiner.mask is not None:
        counted &= sample.refiner.mask
    along = zip(sample.truth.shape, steps, strict=True)
    places = np.ix_(*(np.minimum(np.arange(0, n, step) + step // 2, n - 1) for n, step in along))
    truth, counted, edges = (
        each[places] for each in (sample.truth, counted, near_boundaries(sample.truth))
    )
    rows = np.where(counted, np.searchsorted(class_ids, truth), -1).ravel()
    return rows.astype(np.min_scalar_type(-len(class_ids))), edges.ravel(), class_ids


@dataclass
class _Example:
    """A sample, which is opened anew for each use so that memory does not grow with the set."""

    problem: SampleProblem
    study: Study
    position: int
    target: Target
    needs_steps: bool = False
    units: Mapping[str, float] = field(default_factory=dict)  # of each value, in this sample

    def crf(self, values: Values) -> tuple[Scores, Sequence[Term]]:
        opened, params = self.problem.opened, self.problem.params(values)
        prediction = self.study.open(self.position, opened).prediction
        image, plan, threads = prediction.image, prediction.planner.plan(opened), self.study.threads
        layer, self.units = image.layer(plan), prediction.planner.units(opened)
        if plan.is_on_cells:
            logits = cell_scores(prediction, plan).unary
        else:
            logits = infer(prediction.scores(layer.grid, plan.params), [], 0, "logits").values
        with np.errstate(over="ignore"):
            logits *= np.float32(opened.temperature / params.temperature)
        logits += np.float32(np.reshape(params.bias or 0, (-1, 1)) * self.units["bias"])
        terms = [
            Term(image.kernel(term, plan, layer), params.cost(term, len(logits)) * self._unit(term))
            for term in opened.terms
        ]
        return Scores.from_array(layer.grid, logits, "logits", threads=threads), terms

    def _unit(self, term: TermName) -> float:
        if term == "contrast":
            return self._unit("bilateral") * self.units["bilateral_contrast"]
        return self.units[f"{term}_weight"]

    def pull_back(
        self,
        values: Values,
        scores: Scores,
        terms: Sequence[Term],
        history: Floats,
        gradients: Gradients,
    ) -> Values:
        _, bias, contrast, *compats = values
        pairs = zip(self.problem.opened.terms, gradients.compatibilities, strict=True)
        for_costs = [self._unit(term) * gradient for term, gradient in pairs]
        for_contrast = np.array(0.0)
        if len(terms) > len(compats):  # Its cost is minus the contrast times the bilateral term's.
            for_plain_mean = for_costs.pop()
            for_contrast -= np.sum(compats[-1] * compat_gradient(compats[-1], for_plain_mean))
            for_costs[-1] -= contrast * for_plain_mean
        for_bias = gradients.scores.sum(axis=1, dtype=float) * self.units["bias"]
        # The logits are z / T + bias, so their slope by log T is the bias less themselves.
        logits = infer(scores, [], 0, "logits", threads=self.study.threads).values
        logits[np.abs(logits) > 1e30] = 0
        products = np.einsum("ln,ln->l", gradients.scores, logits).sum(dtype=float)
        for_temperature = np.array(np.sum(for_bias * bias) - products)
        for_bias = for_bias if bias.shape == for_bias.shape else np.zeros_like(bias)
        return [for_temperature, for_bias, for_contrast, *map(compat_gradient, compats, for_costs)]
