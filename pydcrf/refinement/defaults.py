"""The parameters that `params=None` stands for. docs/parameters.md has the measurements."""

import math
from collections.abc import Iterable
from operator import truediv
from typing import Any

from pydcrf.params import Params
from pydcrf.refinement.labels import USUAL_CONFIDENCE
from pydcrf.refinement.summary import Summary

# The widths below are in points, for an image with sides of about this length, or for scores
# that are this many times coarser than their image.
_USUAL_SIDE, _USUAL_STRIDE = 440, 16
# A kernel must still reach its neighbours, and tiles overlap by three widths.
_LEAST_SCALE, _GREATEST_SCALE = 0.5, 4.0
# Labels that leave more than this share unknown are scribbles.
_SCRIBBLE_SHARE = 0.5


def default_params(summary: Summary) -> Params:
    """Parameters that suit the input that `summary` describes."""
    length = _scale(summary) * _point_size(summary)
    # Noise sets points further apart in more channels.
    colour = math.sqrt(max(summary.channels / 3, 1))
    if summary.unknown_share > _SCRIBBLE_SHARE:
        # Labels must travel far. Weights this weak neither overrule a stroke nor let the largest
        # class flood the image.
        return _rounded(10, 2 * length, 0.5, 12 * length, 8 * colour, 1.5)
    # A short reach and a narrow colour width move edges without swallowing thin objects.
    gaussian_weight, bilateral_weight = 1.0, 6.0
    if summary.kind == "labels":
        # Hard labels are as sure at an edge as anywhere, so the weights go by that one margin.
        rivals = max(summary.num_labels - 1, 1)
        margin = math.log(rivals * USUAL_CONFIDENCE / (1 - USUAL_CONFIDENCE))
        gaussian_weight, bilateral_weight = 0.3 * margin, 3 * margin
    return _rounded(5, 2 * length, gaussian_weight, 8 * length, 4.5 * colour, bilateral_weight)


def _scale(summary: Summary) -> float:
    """How far edges may be misplaced, against the usual. Half octaves let similar inputs agree."""
    side = _typical(summary.shape)
    stride = _typical(map(truediv, summary.shape, summary.score_shape))
    # A large image may be a mosaic, whose errors do not grow with it. Coarse scores tell by their
    # stride; otherwise size counts only so far, because too long a reach harms and too short a
    # one merely helps less.
    by_size = min(side / _USUAL_SIDE, 1 if stride >= _USUAL_STRIDE / 2 else 2)
    half_octaves = round(2 * math.log2(max(by_size, stride / _USUAL_STRIDE)))
    return min(max(2 ** (half_octaves / 2), _LEAST_SCALE), _GREATEST_SCALE)


def _typical(lengths: Iterable[float]) -> float:
    """The geometric mean of the two greatest, so that a volume counts as its largest slice."""
    greatest = sorted(lengths)[-2:]
    return math.sqrt(greatest[0] * greatest[-1])


def _point_size(summary: Summary) -> float:
    """The finest spacing, so that no width covers more points than it would without one."""
    steps = zip(summary.spacing, summary.shape, strict=True)
    return min((step for step, side in steps if side > 1), default=summary.spacing[0])


def _rounded(iterations: int, *values: float) -> Params:
    numbers: list[Any] = [float(f"{value:.3g}") for value in values]
    return Params(iterations, *numbers)
