"""Inference on a prepared image and prediction, and its result in the caller's form."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of
from pydcrf._base.lazy import counts_along
from pydcrf._engine import Grid, Inference, infer
from pydcrf._engine.grid import look_up
from pydcrf._engine.winners import NO_LABEL
from pydcrf.inputs.scores import ScoreForm
from pydcrf.refinement.boxes import at_points
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.on_cells import solve_on_cells
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction

Output = Literal["labels", "probs"]

# An unknown point is undecided while its best label leads chance by less than this. A faint
# lead is still a better guess than distance, so this only has to clear rounding errors.
_DECIDING_LEAD = 1e-5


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
    form = prediction.form
    if plan.is_on_cells:
        probs = solve_on_cells(prediction, plan, probs=True)[0]
        if form.unknown_share:
            probs += ~probs.any(axis=0) / np.float32(len(probs))  # No label reaches these points.
    else:
        probs = _infer(image, prediction, plan, "probs").values.reshape(-1, *image.shape)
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
    if plan.is_on_cells:
        rows, confidence = solve_on_cells(prediction, plan, probs=False)
    elif isinstance(form, ScoreForm) and not (plan.params.terms or plan.params.changes_scores):
        rows, confidence = prediction.winners(plan.params).labels.copy(), None
    else:
        rows, confidence, *_ = _infer(image, prediction, plan, "labels", form.unknown_share > 0)
        rows = rows.reshape(shape)
    if isinstance(form, ScoreForm):
        if image.mask is not None:
            outside = _unrefined(image, prediction, ~image.mask, "labels")
            rows = np.where(image.mask, rows, outside.reshape(shape))
        return rows.astype(prediction.class_ids.dtype, copy=False), None
    labels, given = look_up(prediction.class_ids, rows), prediction.values
    if image.mask is not None:
        np.copyto(labels, given, "unsafe", where=~image.mask)
    if not form.unknown_share:
        return labels, None
    is_open = rows == NO_LABEL
    if confidence is not None:
        is_even = confidence < 1 / form.num_labels + _DECIDING_LEAD
        is_even = is_even.reshape(counts_along(shape, plan.steps))
        is_open |= at_points(is_even, plan.steps, (0,) * len(shape), shape)
    undecided = is_open & (given == form.ignore)
    return labels, undecided if image.mask is None else undecided & image.mask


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
    layer = image.layer(plan)
    scores = prediction.scores(layer.grid, plan.params)
    terms = image.terms(plan, prediction.num_labels, layer)
    iterations = plan.params.iterations if terms else 0
    return infer(scores, terms, iterations, output, confidence=confidence, threads=image.threads)


def _unrefined(
    image: PreparedImage, prediction: Prediction, points: NDArray[np.bool_], output: Output
) -> NDArray[Any]:
    """What the prediction alone says at `points`, and zero elsewhere."""
    scores = prediction.scores(Grid(image.shape, points))
    return infer(scores, [], 0, output, threads=image.threads).values
