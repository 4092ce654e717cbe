"""The default's mean field on cells, as a function of tensors that autograd can follow.

The core lays out the problem as it does for `refine`. What it found there is held constant.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pydcrf import _engine
from pydcrf._engine import Grid, Scores, Term
from pydcrf.refinement.on_cells import _TOLERANCE_IN_WIDTHS, cell_scores, cell_terms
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
        self.is_open = is_open = self._scores.is_open.ravel()
        self.grid: Grid | None = None
        self.terms: list[Term] = []
        if is_open.any():
            self.grid, self.terms = cell_terms(prediction, plan, self._scores)
        self.threads, self.iterations = self._image.threads, plan.params.iterations
        pairs = list(zip(places, plan.steps, strict=True))
        self._centres = [_means(along, step) for along, step in pairs]
        self.places = [(np.arange(len(along)) + 0.5) / step - 0.5 for along, step in pairs]

        present = np.array(self._scores.labels, np.int64)
        scores = resample((logits.detach(), self._centres)).flatten(1).numpy()
        own = scores[present]
        leads, costs = own.max(0) - own, np.where(is_open, -self._scores.unary, 0)
        ratios = costs / np.maximum(leads, _LEAST_LEAD)
        is_in_reach = is_open & (leads > _LEAST_LEAD) & (ratios < 1.01 * _MOST_STIFFNESS)
        # A label that is out of reach keeps a finite logit, as far behind as a rival's would be.
        usual = (ratios * is_in_reach).max(0).clip(min=1)
        stiffness = np.tile(usual, (len(scores), 1))
        stiffness[present] = np.where(is_in_reach, ratios, usual)
        self._present, self._stiffness = torch.from_numpy(present), torch.from_numpy(stiffness)
        self._bars = torch.from_numpy(costs - stiffness[present] * leads)
        self._winners = torch.from_numpy(present[own.argmax(0)])[None]

    def change(self, logits: Tensor, weights: Tensor) -> tuple[Tensor, NDArray[np.float32]]:
        """What the CRF adds to `logits` on the cells, (L, ...), and its last logits for `labels`.

        `weights` (terms, L) are how strongly each label attracts itself.
        """
        scores = resample((logits, self._centres)).flatten(1)
        behind = scores - scores.gather(0, self._winners)
        held = self._stiffness * behind
        # Where a single label reaches, every neighbour has it, and so every mean is 1.
        pulls = weights.sum(0)[self._winners] * torch.from_numpy(~self.is_open)
        change, last = (held - behind).scatter_add(0, self._winners, pulls), self._scores.unary
        if self.terms:
            unary = held.index_select(0, self._present) - self._bars
            messages = _MeanField.apply(unary, weights[:, self._present], self)
            change = change.index_add(0, self._present, messages)
            last = (unary.detach() + messages.detach()).numpy()
        return change.unflatten(1, self._scores.is_open.shape), last

    def labels(self, last: NDArray[np.float32]) -> Tensor:
        """The label that each pixel takes by its colour. This uses up `last`."""
        form, plan = self._image.form, self._plan
        sizes = np.multiply(plan.steps, form.spacing)
        widths = plan.params.smoothing * sizes[form.fine_axes].min() / sizes
        tolerances = [_TOLERANCE_IN_WIDTHS * width for width in self._image.colour_widths(plan)]
        rows = self._scores.return_to_points(last, widths.tolist(), tolerances, False)
        return torch.from_numpy(rows.astype(np.int64))


def _means(values: NDArray[np.float64], step: int) -> NDArray[np.float64]:
    starts = np.arange(0, len(values), step)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))


class _MeanField(torch.autograd.Function):
    """From the unary logits and the weights to the last step's messages, in the core."""

    @staticmethod
    def forward(ctx: Any, unary: Tensor, weights: Tensor, field: CellField) -> Tensor:
        grid, threads, given = field.grid, field.threads, unary.detach().numpy()
        assert grid is not None
        pairs = zip(field.terms, -weights.detach().numpy(), strict=True)
        terms = [Term(term.kernel, cost) for term, cost in pairs]
        scores = Scores.from_array(grid, given, "logits", threads=threads)
        record = any(ctx.needs_input_grad)
        result = _engine.infer(
            scores, terms, field.iterations, "logits", history=record, threads=threads
        )
        if result.history is not None:
            ctx.grid, ctx.terms, ctx.threads, ctx.is_open = grid, terms, threads, field.is_open
            ctx.save_for_backward(torch.from_numpy(result.history))
        return torch.from_numpy((result.values - given) * field.is_open)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        if torch.is_grad_enabled():
            refuse_second_derivative()
        history = ctx.saved_tensors[0].numpy()
        with np.errstate(invalid="ignore", over="ignore"):  # Loss scaling looks for overflows.
            given = grad.numpy() * ctx.is_open
            found = _engine.backward(ctx.grid, ctx.terms, history, given, threads=ctx.threads)
            for_weights = -np.array([each.diagonal() for each in found.compatibilities], "f4")
            return torch.from_numpy(found.scores - given), torch.from_numpy(for_weights), None
