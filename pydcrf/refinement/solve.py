"""Inference on a prepared image and prediction, and its result in the caller's form."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of
from pydcrf._engine import Grid, Inference, infer
from pydcrf.params import Params
from pydcrf.refinement.defaults import default_params
from pydcrf.refinement.image import ImageForm, PreparedImage
from pydcrf.refinement.labels import LabelForm
from pydcrf.refinement.prediction import Prediction, PredictionForm, summarize
from pydcrf.refinement.scores import ScoreForm

Output = Literal["labels", "probs"]

# An unknown point is undecided while its best label leads chance by less than this. A faint
# lead is still a better guess than distance, so this only has to clear rounding errors.
_DECIDING_LEAD = 1e-5


def check_output(output: Output) -> None:
    one_of(output, ("labels", "probs"), "output")


def settle_params(params: Params | None, image: ImageForm, form: PredictionForm) -> Params:
    """`params`, once they are known to fit the prediction's classes, or else the default."""
    if params is None or params.adaptive:
        return default_params(summarize(image, form))
    params.check_labels(form.num_labels)
    if params.num_labels and not np.array_equal(form.class_ids, range(params.num_labels)):
        raise ValueError(
            f"params were learned for the ids 0 to {params.num_labels - 1}, not for "
            f"{form.class_ids}; renumber the labels"
        )
    return params


def solve(
    image: PreparedImage, prediction: Prediction, params: Params | None, output: Output
) -> NDArray[Any]:
    """The refined labels or probabilities."""
    check_output(output)
    params = settle_params(params, image.form, prediction.form)
    if output == "probs":
        return solve_probs(image, prediction, params)
    labels, undecided = solve_labels(image, prediction, params)
    if undecided is not None and undecided.any():
        nearest = nearest_points(decided_points(undecided, image.mask), image.form.spacing)
        labels[undecided] = labels[tuple(axis[undecided] for axis in nearest)]
    return labels


def solve_probs(image: PreparedImage, prediction: Prediction, params: Params) -> NDArray[Any]:
    """The marginals, with the class axis where the input had it."""
    form = prediction.form
    probs = _infer(image, prediction, params, "probs").values.reshape(-1, *image.grid.shape)
    if image.mask is not None:
        on_the_points = prediction.positions is None
        if isinstance(form, ScoreForm) and form.kind == "probs" and on_the_points:
            outside = form.class_first(prediction.values)
        else:
            outside = _unrefined(image, prediction, ~image.mask, "probs").reshape(probs.shape)
        np.copyto(probs, outside, where=~image.mask)
    return form.shaped(probs)


def solve_labels(
    image: PreparedImage, prediction: Prediction, params: Params
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Each point's best id, and which unknown points stay undecided (None if none is unknown)."""
    form, shape = prediction.form, image.grid.shape
    result = _infer(image, prediction, params, "labels", confidence=form.unknown_share > 0)
    if isinstance(form, ScoreForm):
        rows = result.values
        if image.mask is not None:  # Each of the two is zero where the other has its points.
            rows += _unrefined(image, prediction, ~image.mask, "labels")
        return rows.astype(prediction.class_ids.dtype, copy=False).reshape(shape), None
    labels = prediction.class_ids.take(result.values).reshape(shape)
    if image.mask is not None:
        np.copyto(labels, prediction.values, "unsafe", where=~image.mask)
    if result.confidence is None:
        return labels, None
    return labels, _undecided(form, prediction.values, result.confidence, image.mask)


def _undecided(
    form: LabelForm,
    given: NDArray[Any],
    confidence: NDArray[np.float32],
    mask: NDArray[np.bool_] | None,
) -> NDArray[np.bool_]:
    undecided = confidence.reshape(given.shape) < 1 / form.num_labels + _DECIDING_LEAD
    undecided &= given == form.ignore
    return undecided if mask is None else undecided & mask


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
    params: Params,
    output: Output,
    *,
    confidence: bool = False,
) -> Inference:
    terms = image.terms(params, prediction.num_labels)
    iterations = params.iterations if terms else 0
    return infer(
        prediction.scores, terms, iterations, output, confidence=confidence, threads=image.threads
    )


def _unrefined(
    image: PreparedImage, prediction: Prediction, points: NDArray[np.bool_], output: Output
) -> NDArray[Any]:
    """What the prediction alone says at `points`, and zero elsewhere."""
    scores = prediction.form.scores(
        Grid(image.grid.shape, points),
        prediction.values,
        prediction.positions,
        image.threads,
        prediction.name,
    )
    return infer(scores, [], 0, output, threads=image.threads).values
