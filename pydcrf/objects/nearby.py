"""Refining a small foreground within a box around it, since the rest stays background."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.params import Params
from pydcrf.refinement.boxes import Box
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction
from pydcrf.refinement.solve import solve
from pydcrf.utils import PROBABILITY_RANGE

# The box's margin, and how much of it the foreground must leave free, in spatial widths.
_MARGIN, _FREE_MARGIN = 1.5, 0.75
# Hard masks are unsure of the background too, so it passes changes on for longer.
_HARD_MARGIN = 3
# A box needs lattices of its own, which take twice as long to build as to use.
_BUILD_COST = 2
_LEAST_POINTS = 2**16
_MOST_QUIET_PROBABILITY = 0.2


def box_around(prediction: Prediction, plan: Plan) -> Box | None:
    """The box outside which one map stays background, or None if there is no such box."""
    image, params = prediction.image, plan.params
    seeds = _seeds(prediction, params) if math.prod(image.shape) >= _LEAST_POINTS else None
    if seeds is None:
        return None
    if not seeds.any():
        return Box((0,) * seeds.ndim, (0,) * seeds.ndim)
    box = _points_near(_bounds(seeds), prediction)
    margin = _HARD_MARGIN if prediction.form.kind == "labels" else _MARGIN
    return box.grown(plan.reach(image.form, margin), image.shape, plan.steps)


def worthwhile(boxes: Sequence[Box | None], points: int) -> list[Box | None]:
    """The boxes, with None for those that cost more than sharing the whole image's lattices."""
    costs = [math.inf if box is None else (_BUILD_COST + 1) * box.size / points for box in boxes]
    is_shared = sum(cost - 1 for cost in costs if cost > 1) > _BUILD_COST
    return [None if is_shared and cost > 1 else box for box, cost in zip(boxes, costs, strict=True)]


def refine_within(box: Box, prediction: Prediction, plan: Plan, out: NDArray[np.bool_]) -> bool:
    """Write the foreground into `out`, which is all false; return False if the box is too small."""
    if box.size and (found := _solve_within(box, prediction, plan)).any():
        image, inner = prediction.image, _bounds(found)
        needed = Box(*(tuple(np.add(end, box.start)) for end in (inner.start, inner.stop)))
        needed = needed.grown(plan.reach(image.form, _FREE_MARGIN), image.shape)
        if np.less(needed.start, box.start).any() or np.greater(needed.stop, box.stop).any():
            return False
        out[box.window] = found
    return True


def _seeds(prediction: Prediction, params: Params) -> NDArray[np.bool_] | None:
    """Where on the prediction's own grid a foreground could arise; None if that is not known."""
    quiet, kind = _quiet_probability(params), prediction.form.kind
    if quiet <= 0:
        return None
    if kind == "labels":
        return prediction.values
    values = prediction.values.astype(np.float32, copy=False)
    least, greatest = PROBABILITY_RANGE if kind == "probs" else (-np.inf, np.inf)
    if not least <= values.min() <= values.max() <= greatest:
        return None  # The usual way says what is wrong.
    return values > (quiet if kind == "probs" else math.log(quiet / (1 - quiet)))


@lru_cache(4)
def _quiet_probability(params: Params) -> float:
    """A probability up to which the background stays as it is, or 0 if none is known."""
    if params.num_labels or params.changes_scores:
        return 0
    # Where no probability exceeds q, the messages add at most pull (2q - 1) + push to a logit.
    weights = np.array([-params.cost(term, 2)[0] for term in params.terms])
    pull, push = weights[weights > 0].sum(), -weights[weights < 0].sum()
    return min((1 - push / pull) / 2, _MOST_QUIET_PROBABILITY) if pull else 0


def _bounds(points: NDArray[Any]) -> Box:
    axes = set(range(points.ndim))
    along = [np.flatnonzero(points.any(tuple(axes - {axis}))) for axis in sorted(axes)]
    return Box(tuple(int(a[0]) for a in along), tuple(int(a[-1]) + 1 for a in along))


def _points_near(scores: Box, prediction: Prediction) -> Box:
    """The image's points that are interpolated from a box of the scores."""
    if prediction.positions is None:
        return scores
    ends = zip(prediction.positions, scores.start, scores.stop, strict=True)
    start, stop = zip(*(np.searchsorted(at, (a - 1, b)).tolist() for at, a, b in ends), strict=True)
    return Box(start, stop)


def _solve_within(box: Box, prediction: Prediction, plan: Plan) -> NDArray[Any]:
    part = prediction.within(box)
    return solve(part.image, part, plan, "labels")
