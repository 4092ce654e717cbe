"""The default's mean field on cells, as a function of arrays that has a gradient.

The core lays out the problem as it does for `refine`. What it found there is held constant.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf import _engine
from pydcrf._engine import Floats, Grid, Scores, Term
from pydcrf._engine.cells import CellScores
from pydcrf._engine.training import NeighbourField, Resampling
from pydcrf.refinement.lattices import Layer, PreparedImage
from pydcrf.refinement.on_cells import cell_model, cell_scores
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction

# A lead counts at most this many times. What a label loses beyond that is for being out of reach.
_MOST_STIFFNESS = 4.0
_LEAST_LEAD = 1e-4


class _LatticeField:
    """As `NeighbourField`, for kernels that are too wide for that."""

    def __init__(self, scores: CellScores, image: PreparedImage, plan: Plan) -> None:
        self._is_open, self._iterations = scores.is_open.ravel(), plan.params.iterations
        band = Layer(Grid(scores.is_open.shape, scores.is_open), scores.cells.features)
        self._grid, self._threads = band.grid, image.threads
        self._kernels = [image.kernel(term, plan, band) for term in plan.params.terms]

    def infer(self, unary: Floats, mus: Floats, record: bool) -> tuple[Floats, Floats | None]:
        scores = Scores.from_array(self._grid, unary, "logits", threads=self._threads)
        terms = list(map(Term, self._kernels, mus))
        result = _engine.infer(
            scores, terms, self._iterations, "logits", history=record, threads=self._threads
        )
        return np.where(self._is_open, result.values, unary), result.history

    def backward(self, mus: Floats, history: Floats, gradient: Floats) -> NDArray[np.float64]:
        terms = list(map(Term, self._kernels, mus))
        found = _engine.backward(self._grid, terms, history, gradient, threads=self._threads)
        np.copyto(gradient, found.scores, where=self._is_open)
        return np.array([each.diagonal() for each in found.compatibilities])


class CellField:
    """One image's cells, and how its prediction's layout changes the unary term.

    `logits` (L, ...) are the prediction's under the plan's temperature and bias. `upsampling` takes
    them to the pixels.

    Attributes
    ----------
    to_cells, to_pixels
        From the logits to the cells' centres, and from the cells to the pixels.
    """

    def __init__(
        self, prediction: Prediction, plan: Plan, logits: Floats, upsampling: Resampling
    ) -> None:
        # Given a bias, the core keeps a column for each label rather than sharing some.
        bias = plan.params.bias or (0.0,) * len(logits)
        plan = plan._replace(params=replace(plan.params, bias=bias))
        image, self._scores = prediction.image, cell_scores(prediction, plan)
        self._is_open = is_open = self._scores.is_open.ravel()
        self._model = cell_model(image, plan)
        self._field = (
            NeighbourField(self._scores, self._model, len(logits))
            if self._model.neighbours
            else _LatticeField(self._scores, image, plan)
        )
        pairs = list(zip(upsampling.places, plan.steps, strict=True))
        self.to_cells = Resampling(upsampling.shape, [_means(*pair) for pair in pairs])
        places = [(np.arange(len(along)) + 0.5) / step - 0.5 for along, step in pairs]
        self.to_pixels = Resampling(self._scores.is_open.shape, places)

        self._present = present = np.array(self._scores.labels)
        leads = self.to_cells(logits[present], threads=image.threads)
        np.subtract(leads.max(0), leads, out=leads)
        # The lowest label that is not behind. An argmax down columns takes several times as long.
        winners = (~((leads == 0) * ~present[:, None].astype(np.uint16)).max(0)).astype(np.intp)
        self._at_winners = winners * len(is_open) + np.arange(len(is_open))
        self._at_closed, self._closed_winners = self._at_winners[~is_open], winners[~is_open]
        costs = np.where(is_open, -self._scores.unary, 0)
        ratios = costs / np.maximum(leads, _LEAST_LEAD)
        is_in_reach = is_open & (leads > _LEAST_LEAD) & (ratios < 1.01 * _MOST_STIFFNESS)
        ratios *= is_in_reach
        # A label that is out of reach keeps a finite logit, as far behind as a rival's would be.
        self._usual = ratios.max(0).clip(min=1)
        ratios += self._usual * ~is_in_reach
        costs -= ratios * leads
        self._stiffness, self._bars = ratios, costs

    def forward(
        self, scores: Floats, weights: Floats, record: bool
    ) -> tuple[NDArray[Any], Floats | None]:
        """Turn `scores` (L, cells) into their change, and give the pixels' labels and any history.

        `weights` (terms, L) are how strongly each label attracts itself.
        """
        present = self._present
        scores -= scores.take(self._at_winners)
        behind = scores[present]
        unary = self._stiffness * behind
        held = np.subtract(unary, behind, out=behind)
        unary -= self._bars
        last, history = self._field.infer(unary, -weights[:, present], record)
        messages = np.subtract(last, unary, out=unary)
        scores *= self._usual - 1
        scores[present] = np.add(held, messages, out=held)
        # Where a single label reaches, every neighbour has it, and so every mean is 1.
        scores.ravel()[self._at_closed] += weights.sum(0)[self._closed_winners]
        way_back = self._model.smoothing, self._model.tolerances
        return self._scores.return_to_points(last, *way_back, probs=False), history

    def backward(self, grad: Floats, weights: Floats, history: Floats) -> Floats:
        """Turn the change's gradient into that for the scores, and give that for the weights."""
        pulls = np.bincount(self._closed_winners, grad.take(self._at_closed), len(grad))
        present, own = self._present, grad[self._present]
        through = own.copy()
        for_mus = self._field.backward(-weights[:, present], history, through)
        through *= self._stiffness
        grad *= self._usual - 1
        grad[present] = np.subtract(through, own, out=own)
        grad.ravel()[self._at_winners] -= grad.sum(0)
        for_weights = np.tile(pulls.astype(np.float32), (len(weights), 1))
        for_weights[:, present] -= for_mus
        return for_weights


def _means(values: NDArray[np.float64], step: int) -> NDArray[np.float64]:
    starts = np.arange(0, len(values), step)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
