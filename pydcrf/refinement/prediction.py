"""A prediction of any kind, made ready for inference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Shape, rearranged
from pydcrf._engine import Grid, Scores
from pydcrf.params import Params, Setting, num_labels_of
from pydcrf.refinement.axes import ChannelAxis, Known, Layout
from pydcrf.refinement.labels import LabelForm, describe_labels
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.placement import (
    Positions,
    as_extent,
    checked_extent,
    require_shape,
)
from pydcrf.refinement.plan import Plan, Planner
from pydcrf.refinement.scores import ScoreForm, describe_scores
from pydcrf.refinement.summary import Kind
from pydcrf.refinement.survey import Scan, scan_whole

PredictionForm = ScoreForm | LabelForm


def only_prediction(
    arguments: Mapping[Kind, Any], convert: Callable[[Any, str], Any]
) -> tuple[Kind, Any]:
    """The name and converted value of the one argument that was given."""
    given = [kind for kind, value in arguments.items() if value is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"pass exactly one of probs=, logits= and labels=, not {found}")
    kind, value = given[0], arguments[given[0]]
    if kind != "labels" and hasattr(value, "getpalette") and value.mode == "P":
        value = value.convert("L")  # PNG optimizers store a soft mask's greys in any order.
    return kind, convert(value, kind)


@dataclass(frozen=True)
class Description:
    """The arguments of `refine` that describe a prediction."""

    class_axis: int | None = None
    extent: Any = None
    align_corners: bool = False
    confidence: float | None = None
    ignore: int | None = None
    num_labels: int | None = None

    def known(self, channel_axis: ChannelAxis, spacing: Any) -> Known:
        """What these, and two arguments that describe the image, say about the axes."""
        is_volume = spacing is not None or channel_axis is None
        return Known(channel_axis, self.class_axis, as_extent(self.extent), is_volume)


def describe_prediction(
    kind: Kind,
    values: Any,
    layout: Layout,
    mask: Any,
    params: Setting,
    given: Description,
    scan: Scan = scan_whole,
) -> tuple[Any, PredictionForm]:
    """Check a prediction and its description. Returns it without spare axes, and its form."""
    values, shape, num_labels = (
        rearranged(values, layout.axes),
        layout.image_shape,
        given.num_labels,
    )
    extent = checked_extent(as_extent(given.extent), shape)
    if kind == "labels":
        if extent is not None:
            raise InputError("is for scores", "crop hard labels to the image", about="extent")
        num_labels = num_labels_of(params) if num_labels is None else num_labels
        return values, describe_labels(
            values, shape, mask, given.confidence, given.ignore, num_labels, scan
        )
    for name, value in ("ignore", given.ignore), ("confidence", given.confidence):
        if value is not None:
            instead = [Fix("mask", when="to leave points out")] * (name == "ignore")
            problem = f"is for hard labels, but the prediction holds {kind}"
            raise InputError(problem, "leave it out", *instead, about=name)
    if layout.grid == shape[::-1] and given.extent is None:
        require_shape(layout.grid, shape, f"the grid of {kind}")
    form = describe_scores(
        kind, values, layout.class_position, shape, mask, extent, given.align_corners, scan
    )
    if num_labels not in (None, form.num_labels):
        raise ValueError(
            f"num_labels is {num_labels!r}, but {kind} of the shape {values.shape} give "
            f"{form.num_labels}; leave num_labels out, or check class_axis"
        )
    return values, form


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
