"""Inference on a prepared image and prediction, and its result in the caller's form."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of
from pydcrf._engine import Grid, Inference, infer
from pydcrf.inputs.labels import LabelForm
from pydcrf.inputs.scores import ScoreForm
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction

Output = Literal["labels", "probs"]

# An unknown point is undecided while its best label leads chance by less than this. A faint
# lead is still a better guess than distance, so this only has to clear rounding errors.
_DECIDING_LEAD = 1e-5
# On the way back from the cells, a difference of this many colour widths halves a cell's weight.
_TOLERANCE_IN_WIDTHS = 6
# With more cells times labels than this, only each cell's best label is kept for that.
_MOST_MARGINALS = 2**25
# Cells round far more than the engine does when it passes over this many times larger changes.
_TOLERANCE_ON_CELLS = 30


def check_output(output: Output) -> None:
    one_of(output, ("labels", "probs"), "output")


def solve(image: PreparedImage, prediction: Prediction, plan: Plan, output: Output) -> NDArray[Any]:
    """The refined labels or probabilities."""
    check_output(output)
    if output == "probs":
        return solve_probs(image, prediction, plan)
    labels, undecided = solve_labels(image, prediction, plan)
    if undecided is not None and undecided.any():
        nearest = nearest_points(decided_points(undecided, image.mask), image.form.spacing)
        labels[undecided] = labels[tuple(axis[undecided] for axis in nearest)]
    return labels


def solve_probs(image: PreparedImage, prediction: Prediction, plan: Plan) -> NDArray[Any]:
    """The marginals, with the class axis where the input had it."""
    form, cells = prediction.form, image.layer(plan).cells
    probs = _infer(image, prediction, plan, "probs").values
    if cells is not None and plan.is_on_cells:
        probs = cells.spread_probs(probs, *_spreading(image, plan))
    probs = probs.reshape(-1, *image.shape)
    if isinstance(form, LabelForm) and plan.flood is not None:
        rows = form.rows(prediction.values)
        probs[:, rows >= 0] = np.arange(len(probs))[:, None] == rows[rows >= 0]
    if image.mask is not None:
        on_the_points = prediction.positions is None
        if isinstance(form, ScoreForm) and form.kind == "probs" and on_the_points:
            outside = form.class_first(prediction.values)
        else:
            outside = _unrefined(image, prediction, ~image.mask, "probs").reshape(probs.shape)
        np.copyto(probs, outside, where=~image.mask)
    return form.shaped(probs)


def solve_labels(
    image: PreparedImage, prediction: Prediction, plan: Plan
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Each point's best id, and which unknown points stay undecided (None if none is unknown)."""
    form, shape = prediction.form, image.shape
    rows, confidence = _best_rows(image, prediction, plan)
    if isinstance(form, ScoreForm):
        if image.mask is not None:  # Each of the two is zero where the other has its points.
            rows += _unrefined(image, prediction, ~image.mask, "labels")
        return rows.astype(prediction.class_ids.dtype, copy=False).reshape(shape), None
    labels, given = prediction.class_ids.take(rows).reshape(shape), prediction.values
    if plan.flood is not None:
        np.copyto(labels, given, "unsafe", where=given != form.ignore)
    if image.mask is not None:
        np.copyto(labels, given, "unsafe", where=~image.mask)
    if not form.unknown_share or confidence is None:
        return labels, None
    is_open = (
        confidence.reshape(image.layer(plan).grid.shape) < 1 / form.num_labels + _DECIDING_LEAD
    )
    if max(plan.steps) > 1:
        is_open = is_open[np.ix_(*map(np.floor_divide, map(np.arange, shape), plan.steps))]
    undecided = is_open & (given == form.ignore)
    return labels, undecided if image.mask is None else undecided & image.mask


def _best_rows(
    image: PreparedImage, prediction: Prediction, plan: Plan
) -> tuple[NDArray[np.uint16], NDArray[np.float32] | None]:
    """Each point's best row of the scores; and at least if some are unknown, each largest Q."""
    cells, has_unknown = image.layer(plan).cells, prediction.form.unknown_share > 0
    if cells is None or not plan.is_on_cells:
        result = _infer(image, prediction, plan, "labels", has_unknown)
        return result.values, result.confidence
    is_small = cells.grid.size * prediction.num_labels <= _MOST_MARGINALS
    output: Output = "probs" if is_small else "labels"
    result = _infer(image, prediction, plan, output, confidence=True)
    return cells.spread_labels(result, *_spreading(image, plan)), result.confidence


def _spreading(image: PreparedImage, plan: Plan) -> tuple[list[float], list[float]]:
    """The widths in cells, and the colour tolerances, of the way back to the points."""
    sizes = np.multiply(plan.steps, image.form.spacing)
    widths = plan.smoothing * sizes[image.form.fine_axes].min() / sizes
    tolerances = [_TOLERANCE_IN_WIDTHS * width for width in image.colour_widths(plan)]
    return widths.tolist(), tolerances


def decided_points(
    undecided: NDArray[np.bool_], mask: NDArray[np.bool_] | None
) -> NDArray[np.bool_]:
    """The points whose label an undecided one may take."""
    return ~undecided if mask is None else mask & ~undecided


def nearest_points(targets: NDArray[np.bool_], spacing: Sequence[float]) -> NDArray[np.int32]:
    """For every point, the coordinates (rank, ...) of the nearest of the `targets`."""
    from scipy.ndimage import distance_transform_edt

    return distance_transform_edt(~targets, spacing, return_distances=False, return_indices=True)


def _infer(
    image: PreparedImage,
    prediction: Prediction,
    plan: Plan,
    output: Output,
    confidence: bool = False,
) -> Inference:
    scores, terms = prediction.scores(plan), image.terms(plan, prediction.num_labels)
    iterations = plan.params.iterations if terms else 0
    tolerance = _TOLERANCE_ON_CELLS if plan.is_on_cells else 1
    return infer(
        scores,
        terms,
        iterations,
        output,
        confidence=confidence,
        threads=image.threads,
        tolerance=tolerance,
    )


def _unrefined(
    image: PreparedImage, prediction: Prediction, points: NDArray[np.bool_], output: Output
) -> NDArray[Any]:
    """What the prediction alone says at `points`, and zero elsewhere."""
    scores = prediction.plain_scores(Grid(image.shape, points))
    return infer(scores, [], 0, output, threads=image.threads).values
