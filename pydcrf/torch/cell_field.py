"""The default's mean field on cells, as a function of tensors that autograd can follow.

The core lays out the problem as it does for `refine`. What it found there is held constant. The
steps between the core's calls are in NumPy, since PyTorch's threads would spin beside the core's.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pydcrf import _engine
from pydcrf._engine import Floats, Scores, Term
from pydcrf.refinement.on_cells import cell_scores, cell_terms, way_back
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction
from pydcrf.torch.host import refuse_second_derivative
from pydcrf.torch.resampling import Places, resample

# A lead counts at most this many times. What a label loses beyond that is for being out of reach.
_MOST_STIFFNESS = 4.0
_LEAST_LEAD = 1e-4


class CellField:
    """One image's cells and lattices, and how its prediction's layout changes the unary term.

    `logits` (L, ...) are the prediction's under the plan's temperature and bias, on the CPU.
    `places` are where the pixels fall on them.
    """

    def __init__(self, prediction: Prediction, plan: Plan, logits: Tensor, places: Places) -> None:
        # Given a bias, the core keeps a column for each label rather than sharing some.
        bias = plan.params.bias or (0.0,) * len(logits)
        self._plan = plan = plan._replace(params=replace(plan.params, bias=bias))
        self._image, self._scores = prediction.image, cell_scores(prediction, plan)
        self._is_open = is_open = self._scores.is_open.ravel()
        self._grid, self._terms = cell_terms(prediction, plan, self._scores)
        pairs = list(zip(places, plan.steps, strict=True))
        self._centres = [_means(along, step) for along, step in pairs]
        self.places = [(np.arange(len(along)) + 0.5) / step - 0.5 for along, step in pairs]

        self._present = present = np.array(self._scores.labels)
        own = resample((logits, self._centres)).flatten(1).numpy()[present]
        self._winners = present[own.argmax(0)], np.arange(len(is_open))
        leads, costs = own.max(0) - own, np.where(is_open, -self._scores.unary, 0)
        ratios = costs / np.maximum(leads, _LEAST_LEAD)
        is_in_reach = is_open & (leads > _LEAST_LEAD) & (ratios < 1.01 * _MOST_STIFFNESS)
        # A label that is out of reach keeps a finite logit, as far behind as a rival's would be.
        self._usual = (ratios * is_in_reach).max(0).clip(min=1)
        self._stiffness = np.where(is_in_reach, ratios, self._usual)
        self._bars = costs - self._stiffness * leads

    def change(self, logits: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """What the CRF adds to `logits` on the cells, (L, ...), and each pixel's label.

        `weights` (terms, L) are how strongly each label attracts itself.
        """
        return _Change.apply(resample((logits, self._centres)), weights, self)

    def forward(
        self, scores: Floats, weights: Floats, record: bool
    ) -> tuple[Floats, NDArray[Any], Floats | None]:
        """From `scores` (L, cells) to their change, the pixels' labels and any history."""
        present, threads = self._present, self._image.threads
        behind = scores - scores[self._winners]
        own = behind[present]
        held = self._stiffness * own
        unary = held - self._bars
        result = _engine.infer(
            Scores.from_array(self._grid, unary, "logits", threads=threads),
            *(self._weighted(weights), self._plan.params.iterations, "logits"),
            history=record,
            threads=threads,
        )
        change = (self._usual - 1) * behind
        change[present] = held - own + (result.values - unary) * self._is_open
        # Where a single label reaches, every neighbour has it, and so every mean is 1.
        change[self._winners] += weights.sum(0)[self._winners[0]] * ~self._is_open
        return change, self._labels(result.values), result.history

    def backward(self, grad: Floats, weights: Floats, history: Floats) -> tuple[Floats, Floats]:
        """The gradients for the scores and the weights, from that for the change."""
        present, own = self._present, grad[self._present]
        given, terms = own * self._is_open, self._weighted(weights)
        found = _engine.backward(self._grid, terms, history, given, threads=self._image.threads)
        for_scores = (self._usual - 1) * grad
        for_scores[present] = self._stiffness * (own + found.scores - given) - own
        for_scores[self._winners] -= for_scores.sum(0)
        pulls = np.bincount(self._winners[0], grad[self._winners] * ~self._is_open, len(grad))
        for_weights = np.tile(pulls.astype(np.float32), (len(weights), 1))
        for_weights[:, present] -= [each.diagonal() for each in found.compatibilities]
        return for_scores, for_weights

    def _weighted(self, weights: Floats) -> list[Term]:
        pairs = zip(self._terms, weights[:, self._present], strict=True)
        return [Term(term.kernel, -each) for term, each in pairs]

    def _labels(self, last: Floats) -> NDArray[Any]:
        return self._scores.return_to_points(last, *way_back(self._image, self._plan), False)


def _means(values: NDArray[np.float64], step: int) -> NDArray[np.float64]:
    starts = np.arange(0, len(values), step)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))


class _Change(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, weights: Tensor, field: CellField) -> tuple[Tensor, ...]:
        arrays = scores.detach().flatten(1).numpy(), weights.detach().numpy()
        change, labels, history = field.forward(*arrays, any(ctx.needs_input_grad))
        if history is not None:
            ctx.field = field
            ctx.save_for_backward(weights, torch.from_numpy(history))
        return torch.from_numpy(change.reshape(scores.shape)), torch.from_numpy(labels.astype("i8"))

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor, Tensor, None]:
        if torch.is_grad_enabled():
            refuse_second_derivative()
        arrays = (each.detach().numpy() for each in (grad.flatten(1), *ctx.saved_tensors))
        with np.errstate(invalid="ignore", over="ignore"):  # Loss scaling looks for overflows.
            for_scores, for_weights = ctx.field.backward(*arrays)
        return torch.from_numpy(for_scores).view(grad.shape), torch.from_numpy(for_weights), None
