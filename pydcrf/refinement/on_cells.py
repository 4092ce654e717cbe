"""Mean field on cells, for the labels and in the places that are in question."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._engine.cells import CellModel, CellScores, Latitude, solve_cells
from pydcrf._engine.kernel import unresolved
from pydcrf._engine.winners import Winners
from pydcrf.inputs.labels import USUAL_CONFIDENCE, LabelForm, margin
from pydcrf.params import Params
from pydcrf.refinement.boxes import Box
from pydcrf.refinement.lattices import FEATURES_NAME, PreparedImage
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction

# Labels that stay this many widths apart, beyond their spread, do not feel each other.
_APART = 1.5
# On the way back to the points, a difference of this many colour widths halves a cell's weight.
_TOLERANCE_IN_WIDTHS = 1.3
# A thinner sample of neighbours leaves specks, so wider kernels use lattices.
_CELLS_FOR_A_NEIGHBOUR = 8
# A smaller box saves more than it costs to cut out, unless the image has so few cells.
_MOST_BOX_SHARE, _FEW_CELLS = 0.6, 2**17
# A job of more cells times labels is done in blocks, which bounds its memory and passes over those
# without outlines. So many labels seldom meet in one place.
_MOST_VALUES, _NEIGHBOURLY_LABELS = 2**22, 16
# Beyond this many widths points barely affect a block, which is at least so many overlaps long.
_OVERLAP, _LEAST_BLOCK = 2.5, 8


def _costs(params: Params) -> list[list[float]]:
    """Each term's mu, flattened, or one number for all labels."""
    if labels := params.num_labels:
        return [params.cost(term, labels).ravel().tolist() for term in params.terms]
    return [[-weight] for weight in params.weights.values()]


def _greatest_pull(params: Params) -> float:
    """The most logits by which the messages can favour one label over another."""
    return sum(max(0, *cost) - min(0, *cost) for cost in _costs(params))


def _latitude(prediction: Prediction, plan: Plan) -> Latitude:
    form, params = prediction.image.form, plan.params
    may_share = prediction.num_labels > _NEIGHBOURLY_LABELS and not params.num_labels
    return Latitude(
        gain=1 / params.temperature,
        spread=plan.in_cells(form, params.spread),
        bar=_greatest_pull(params),
        apart=np.divide(plan.reach(form, _APART), plan.steps).tolist() if may_share else (),
        slack=plan.in_cells(form, plan.slack(form)),
        ease=plan.ease,
    )


def cell_scores(prediction: Prediction, plan: Plan) -> CellScores:
    """The unary term under a plan."""
    image, winners = prediction.image, prediction.winners(plan.params, plan.guess)
    return CellScores(image.cells(plan), winners, _latitude(prediction, plan), image.threads)


def _mass(widths: Sequence[float]) -> float:
    """About the sum of a Gaussian's weights over the cells."""
    return math.prod([max(2.5 * width, 1) for width in widths])


def cell_model(image: PreparedImage, plan: Plan) -> CellModel:
    """Mean field and the way back under a plan."""
    form, params, colour_widths = image.form, plan.params, image.colour_widths(plan)
    terms = [
        (plan.widths(form, term), term == "bilateral", cost)
        for term, cost in zip(params.terms, _costs(params), strict=True)
    ]
    mass = max((_mass(widths) for widths, _, _ in terms), default=1)
    is_narrow = params.normalizes_after and mass <= _CELLS_FOR_A_NEIGHBOUR * params.neighbours
    least = min(plan.steps[axis] * form.spacing[axis] for axis in form.fine_axes)
    return CellModel(
        *(terms, params.iterations, params.neighbours if is_narrow else 0),
        *(plan.normalization, image.corner(plan), colour_widths),
        plan.in_cells(form, params.smoothing * least),
        [_TOLERANCE_IN_WIDTHS * each for each in colour_widths],
    )


def solve_on_cells(prediction: Prediction, plan: Plan, probs: bool) -> tuple[NDArray[Any], Any]:
    """Each point's row of the scores, or its marginals; and each cell's largest marginal."""
    winners = prediction.winners(plan.params, plan.guess)
    if probs or not plan.params.spread:
        return _solve(prediction, plan, probs)
    if _is_too_weak(prediction, plan):
        return winners.labels.copy(), None
    if winners.labels.size <= _FEW_CELLS * math.prod(plan.steps):
        return _solve(prediction, plan, probs)
    return _solve_in_boxes(prediction, plan, winners), None


def _solve_in_boxes(prediction: Prediction, plan: Plan, winners: Winners) -> NDArray[np.uint16]:
    image, territories = prediction.image, winners.territories()
    if len(territories) < 2:
        return winners.labels.copy()
    box, overlap = _contested_box(territories, image, plan), plan.reach(image.form, _OVERLAP)
    most = _MOST_VALUES * math.prod(plan.steps) / min(len(territories), _NEIGHBOURLY_LABELS)
    least = math.prod(
        min(_LEAST_BLOCK * each, size) for each, size in zip(overlap, image.shape, strict=True)
    )
    cores = box.halved(max(most, least), [1 / each for each in overlap])
    if len(cores) == 1 and box.size > _MOST_BOX_SHARE * winners.labels.size:
        return _solve(prediction, plan, probs=False)[0]
    rows = winners.labels.copy()
    for core in cores:
        padded = core if len(cores) == 1 else core.grown(overlap, image.shape, plan.steps)
        known = winners.labels[padded.window]
        if known.min() != known.max():
            part = prediction.within(padded)
            part.winners(plan.params, plan.guess, known)
            rows[core.window] = _solve(part, plan, probs=False)[0][core.within(padded)]
    return rows


def _is_too_weak(prediction: Prediction, plan: Plan) -> bool:
    """Whether no message can overturn a hard label, as when its outlines are exact already."""
    form, params = prediction.form, plan.params
    if not isinstance(form, LabelForm) or params.num_labels:
        return False
    lead = margin(form.num_labels, min(form.confidence, USUAL_CONFIDENCE)) / params.temperature
    is_guessed = plan.guess is not None or not form.unknown_share
    return is_guessed and lead - plan.ease > _greatest_pull(params)


def _contested_box(boxes: NDArray[np.intp], image: PreparedImage, plan: Plan) -> Box:
    """Outside it, only the label with the widest territory can reach."""
    others = np.delete(boxes, np.diff(boxes, axis=1).prod(axis=2).argmax(), axis=0)
    box = Box(tuple(others[:, 0].min(axis=0)), tuple(others[:, 1].max(axis=0)))
    # The cells in reach need the shares of all that is in theirs.
    margins = 2 * np.add(plan.reach(image.form, 0), plan.steps)
    return box.grown(margins.tolist(), image.shape, plan.steps)


def _solve(prediction: Prediction, plan: Plan, probs: bool) -> tuple[NDArray[Any], Any]:
    image, params = prediction.image, plan.params
    model = cell_model(image, plan)
    may_be_even = bool(prediction.form.unknown_share) and plan.guess is None and not params.spread
    winners, latitude = prediction.winners(params, plan.guess), _latitude(prediction, plan)
    try:
        return solve_cells(image.cells(plan), winners, latitude, model, probs, may_be_even)[:2]
    except OverflowError as problem:
        raise unresolved(FEATURES_NAME, problem) from None
