"""A prediction of any kind, made ready for inference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape
from pydcrf._engine import Grid, Scores
from pydcrf.inputs.labels import LabelForm
from pydcrf.inputs.placement import (
    Positions,
)
from pydcrf.inputs.prediction import PredictionForm
from pydcrf.params import Params
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.plan import Plan, Planner


class Prediction:
    """A prediction on the points of a prepared image. It borrows `values`.

    Attributes
    ----------
    class_ids : (L,)
        The id that each row of the scores stands for, in the dtype of label output.
    """

    def __init__(
        self,
        image: PreparedImage,
        form: PredictionForm,
        values: NDArray[Any],
        positions: Positions,
        name: str,
    ) -> None:
        self.image, self.form, self.values, self.positions = image, form, values, positions
        self.num_labels, self.class_ids = form.num_labels, form.class_ids
        self._name = name
        self._latest: tuple[object, Scores] | None = None

    def scores(self, plan: Plan) -> Scores:
        """The unary term on the plan's points or cells."""
        grid, params, latest = self.image.layer(plan).grid, plan.params, self._latest
        key = grid, params.temperature, params.bias, params.label_slack, plan.flood is None
        if latest is None or latest[0] != key:
            self._latest = latest = key, self._on(grid, plan)
        return latest[1]

    def plain_scores(self, grid: Grid) -> Scores:
        """The prediction as it was given, on some of the points."""
        return self._on(grid, Plan(Params(), (1,) * len(grid.shape), 0, None, None))

    def _on(self, grid: Grid, plan: Plan) -> Scores:
        form, image, positions = self.form, self.image, self.positions
        if isinstance(form, LabelForm):
            rows = form.rows(self.values)
            if plan.flood is not None:
                rows = np.where(rows < 0, plan.flood.at(image.origin, image.shape), rows)
            in_points = image.form.span(plan.params.label_slack)
            slack = tuple(np.floor_divide(in_points, plan.steps).tolist())
            if any(slack) and image.mask is not None:  # What lies outside must not reach inside.
                rows = np.where(image.mask, rows, -1)
            return form.scores(grid, at_cells(rows, plan.steps), slack, plan.params, image.threads)
        if max(plan.steps) > 1:
            along = zip(positions or map(np.arange, image.shape), plan.steps, strict=True)
            positions = [_cell_means(places, step) for places, step in along]
        return form.scores(grid, self.values, positions, plan.params, image.threads, self._name)


class WholePrediction(Prediction):
    """The prediction of a whole image, which can tell what parameters need to know of it."""

    def __init__(self, image: PreparedImage, form: PredictionForm, values: NDArray[Any]) -> None:
        super().__init__(image, form, values, form.positions(image.shape), form.kind)
        self.planner = Planner(image.whole, values, form, image.balance)


def at_cells(values: NDArray[Any], steps: Shape) -> NDArray[Any]:
    """The value at the first point of each cell."""
    return values[tuple(slice(None, None, step) for step in steps)]


def _cell_means(places: NDArray[Any], step: int) -> NDArray[np.float64]:
    starts = np.arange(0, len(places), step)
    return np.add.reduceat(places, starts) / np.diff(starts, append=len(places))
