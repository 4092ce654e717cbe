"""From a setting in a prediction's own units to one in pixels and logits.

docs/model.md has the formulas, and docs/accuracy.md how their numbers were chosen.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from pydcrf._engine import MAX_COST
from pydcrf.params import LARGEST_CELL, LOGITS, TEMPERATURE_LIMITS, Params
from pydcrf.refinement.measures import Measures

# The logits are scaled so that the prediction's margin is this.
_MARGIN = 4.0
_CELLS_IN_A_LENGTH = 6
# From this length on, soft scores lose nothing in cells of two points. Harder ones do.
_LEAST_POOLED_LENGTH = 3.5
# In points: what the two widths add to the length, since a kernel must reach its neighbours.
_GAUSSIAN_FLOOR, _BILATERAL_FLOOR = 7.0, 2.5
# At this length the weights are half. Sharper scores know better than the image.
_HALF_TRUST = 4.4
# Where the image's edges are wider than this, as in an enlarged one, so may the scores' be.
_WIDEST_CRISP_EDGE = 3.2
# Hard outlines say nothing of which side is in doubt, so they need a wider view.
_HARD_REACH = 0.45
# Up to this hardness, slack would change too little to pay for its time.
_SOFT = 0.05
# How many times its usual weight the Gaussian term gains if every outline is noise.
_DENOISING = 7

_SCALED = (
    *("gaussian_sxy", "bilateral_sxy", "spread", "label_slack", "cell_size", "smoothing"),
    *(*LOGITS, "bilateral_contrast", "temperature", "fill"),
)
_LIMITS = {
    **dict.fromkeys(LOGITS, (-MAX_COST, MAX_COST)),
    "temperature": TEMPERATURE_LIMITS,
    "cell_size": (1, LARGEST_CELL),
}
_NO_LIMITS = -math.inf, math.inf


def units(params: Params, measure: Callable[[], Measures]) -> dict[str, float]:
    """What each field of `params` must be multiplied by. It measures only if it has to."""
    found = dict.fromkeys(_SCALED, 1.0)
    if not params.relative:
        return found
    is_scaled = "temperature" in params.relative
    if not params.terms:  # Then the scores keep their own scale.
        if params.bias and is_scaled and "bias" in params.relative:
            found["bias"] = measure().margin / _MARGIN
        return found | {"fill": float("fill" not in params.relative)}
    own = _own_units(measure(), params.strength)
    if is_scaled:  # A number in logits must keep its size against the scaled ones.
        found |= dict.fromkeys(LOGITS, 1 / own["temperature"])
    found["bilateral_contrast"] = max(params.strength, 1) ** -0.3
    cell = params.cell_size * (own["cell_size"] if "cell_size" in params.relative else 1)
    own["smoothing"] = float(cell > 1)
    return found | {name: own[name] for name in params.relative}


def _own_units(measures: Measures, strength: float) -> dict[str, float]:
    length, point = measures.length, measures.point_size
    reach, firmness = length * max(strength, 1), min(strength, math.sqrt(strength))
    blur = max((measures.edge_width / _WIDEST_CRISP_EDGE) ** 2, 1) ** (1 - measures.hardness)
    trust = 1 / (1 + (_HALF_TRUST * blur / reach) ** 3)
    least_cell = 1 + (length >= _LEAST_POOLED_LENGTH and measures.hardness <= _SOFT)
    return {
        "gaussian_sxy": (length + _GAUSSIAN_FLOOR) * point,
        "bilateral_sxy": (reach + _BILATERAL_FLOOR) * (1 + _HARD_REACH * measures.hardness) * point,
        "spread": reach * point,
        "label_slack": reach,
        "gaussian_weight": firmness * (trust + _DENOISING * measures.speckle),
        "bilateral_weight": firmness * trust,
        "slack_weight": min(strength, 1) * max(measures.hardness - _SOFT, 0) / (1 - _SOFT),
        "temperature": measures.margin / _MARGIN,
        "bias": 1,
        "fill": min(2 * measures.unknown_share, 1),
        "cell_size": max(math.floor(length / _CELLS_IN_A_LENGTH + 0.8), least_cell),
    }


def settle(params: Params, factors: Mapping[str, float]) -> Params:
    """`params` with each field multiplied by its one of `units`."""
    values: dict[str, Any] = vars(params) | {"relative": (), "strength": 1.0}
    for name, factor in factors.items():
        if factor != 1 and (value := values.get(name)) is not None:
            is_tuple = isinstance(value, tuple)
            values[name] = (
                tuple(_limited(name, factor * each) for each in value)
                if is_tuple
                else _limited(name, factor * value)
            )
    if not params.strength:
        values["iterations"] = 0
    settled = object.__new__(type(params))  # These values are valid, and checks would take a while.
    vars(settled).update(values)
    return settled


def _limited(name: str, value: float) -> float:
    least, greatest = _LIMITS.get(name, _NO_LIMITS)
    return least if value < least else greatest if value > greatest else value
