"""The parameters that `params=None` stands for. docs/parameters.md has the measurements."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from pydcrf.inputs.labels import margin
from pydcrf.params import Params
from pydcrf.refinement.summary import Summary

# The widths below are in points, for an image with sides of about this length, or for scores
# that are this many times coarser than their image.
_USUAL_SIDE, _USUAL_STRIDE = 440, 16
# A kernel must still reach its neighbours, and blocks overlap by three widths.
_LEAST_SCALE, _GREATEST_SCALE = 0.5, 4.0
# Labels that leave more than this share unknown are scribbles.
_SCRIBBLE_SHARE = 0.5
# With less, a line of three points would fill half the window and pass for an outline.
_SLACK = 7


class _Strength(NamedTuple):
    gaussian_weight: float
    reach: float  # bilateral_sxy at the usual scale
    colour_width: float
    bilateral_weight: float
    smoothing: float = 1.0


def default_for(summary: Summary) -> Params:
    """Parameters that suit the input that `summary` describes."""
    scale = _scale(summary)
    length = scale * _point_size(summary)
    are_scribbles = summary.unknown_share > _SCRIBBLE_SHARE
    are_rough = summary.kind == "labels" and summary.roughness == 1 and not are_scribbles
    if summary.kind == "labels":
        strength = _for_labels(summary.num_labels, 1 if are_scribbles else summary.roughness)
    else:
        strength = _for_scores(_typical(summary.strides))
    fits_cells = summary.is_large and (summary.is_coarse or not summary.has_thin_parts)
    return Params(
        iterations=5,
        gaussian_sxy=_rounded(2 * length),
        gaussian_weight=_rounded(strength.gaussian_weight),
        bilateral_sxy=_rounded(strength.reach * length),
        bilateral_srgb=strength.colour_width,
        bilateral_weight=_rounded(strength.bilateral_weight),
        bilateral_contrast=1.0,
        normalization="after",
        channels="balanced",
        cell_size=min(max(round(summary.strides[0] / 12), 2), 4) if fits_cells else 1,
        smoothing=strength.smoothing,
        flood=are_scribbles,
        label_slack=round(_SLACK * max(scale, 1)) if are_rough else 0,
    )


def _for_scores(stride: float) -> _Strength:
    """The coarser the scores, the less they know about an edge, and the more the image counts."""
    if stride < 18:
        return _Strength(2.2, 14 if stride < _USUAL_STRIDE / 2 else 16, 7, 5)
    return _Strength(2.2, 16, 9.5, 8.5)


def _for_labels(num_labels: int, roughness: float) -> _Strength:
    """Hard labels lead by one margin, so the weights go by it."""
    lead = margin(num_labels)
    return _Strength(
        gaussian_weight=(0.4 + 0.5 * roughness) * lead,
        reach=8 + 10 * roughness,
        colour_width=8,
        bilateral_weight=(1.5 + 0.5 * roughness) * lead,
        smoothing=0.6 + 0.4 * roughness,
    )


def _scale(summary: Summary) -> float:
    """How far edges may be misplaced, against the usual. Half octaves let similar inputs agree."""
    side = _typical(summary.shape)
    stride = _typical(summary.strides)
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


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
