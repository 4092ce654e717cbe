"""A prediction's own units: how far its edges may be off, and how sure it usually is."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydcrf._base.lazy import Window
from pydcrf._engine.winners import RUNGS, Outlines
from pydcrf.inputs.image import ImageForm
from pydcrf.inputs.labels import LabelForm, margin
from pydcrf.inputs.prediction import PredictionForm
from pydcrf.refinement.bands import Places
from pydcrf.refinement.boxes import Box

PLACES = 1000
_BOX_POINTS, _MOST_BOXES = 2**22, 8
# Hard labels make up their mind between two points.
_LEAST_RAMP = 0.5
# Much less contrast than this across the outlines is chance, and moves no edge.
_FAINT_CONTRAST = 0.02
# Even at exact outlines, contrast takes this many points to rise, and more where edges are blurred.
_EXACT_RISE, _RISE_BY_BLUR = 0.9, 0.11
# The length that each point of further rise calls for, and each point of a guessed outline's
# distance from what is known.
_LENGTH_BY_RISE, _LENGTH_BY_GAP = 2.6, 0.1
# Where contrast leaves no doubt, even a slight excess calls for this much more.
_PLAIN_MISFIT = 4.0
# The length if every outline is noise.
_NOISE_LENGTH = 12.0
# The greatest length for outlines that lie on an edge with another close by. With more they would
# move to the other. It takes hold between these two values of `Outlines.nesting`.
_NESTED_LENGTH, _SOME_NESTING, _PLAIN_NESTING = 2.5, 0.1, 0.3


class Measures(NamedTuple):
    """A prediction in a few numbers. A block gets those of its whole image."""

    margin: float  # in logits: how high a lead usually climbs beside an outline
    length: float  # in the finest points: how far an outline may be off
    hardness: float  # from 0 to 1: the part of the length that the scores' own slope does not show
    speckle: float  # from 0 to 1: the part of the outlines that is noise
    edge_width: float  # in points, up to 8: of the image's edges at the outlines
    unknown_share: float
    point_size: float
    places: Places  # some points on the outlines


def boxes_to_trace(image: ImageForm) -> list[Box]:
    """Boxes that cover an image, in an order that spreads the first few over it."""
    boxes = Box((0,) * len(image.shape), image.shape).halved(_BOX_POINTS, image.spacing)
    golden = (math.sqrt(5) - 1) / 2
    return [boxes[n] for n in sorted(range(len(boxes)), key=lambda n: n * golden % 1)]


def measure(
    traces: Iterable[tuple[Window, Outlines]],
    image: ImageForm,
    form: PredictionForm,
    gap: float,
) -> Measures:
    """Measure the first few of `traces` that hold outlines."""
    found = list(itertools.islice((each for each in traces if each[1].crossings), _MOST_BOXES))
    outlines = [each for _, each in found]
    lead, ramp = margin(form.num_labels), _LEAST_RAMP
    if outlines and not isinstance(form, LabelForm):
        lead, ramp = _margin_and_ramp(outlines) or (lead, ramp)
    misfit, speckle, edge_width = _against_the_image(outlines) if outlines else (0, 0, 0)
    doubt = _greatest(1, ramp, misfit)
    doubt -= _nesting(outlines) * max(doubt - _NESTED_LENGTH, 0)
    length = _greatest(doubt, _LENGTH_BY_GAP * gap, _NOISE_LENGTH * math.sqrt(speckle))
    places = [(window, each.points) for window, each in found]
    return Measures(
        lead,
        length,
        max(1 - ramp / length, 0),
        speckle,
        edge_width,
        form.unknown_share,
        image.point_size,
        places,
    )


def _mean(values: Iterable[float], weights: Sequence[float]) -> float:
    return sum(map(operator.mul, values, weights)) / sum(weights)


def _greatest(*lengths: float) -> float:
    """The greatest, without a corner."""
    return math.sqrt(math.hypot(*map(operator.mul, lengths, lengths)))


def _nesting(outlines: list[Outlines]) -> float:
    """From 0 to 1: how sure it is that they lie on one of two close edges."""
    weights = [each.crossings for each in outlines]
    nesting = _mean((each.nesting for each in outlines), weights) if outlines else 0
    return min(max(nesting - _SOME_NESTING, 0) / (_PLAIN_NESTING - _SOME_NESTING), 1)


def _margin_and_ramp(outlines: list[Outlines]) -> tuple[float, float] | None:
    """How high leads climb, and in how many points. None if no outline has a finite slope."""
    weights = [each.crossings * each.sloping for each in outlines]
    height = any(weights) and _mean((each.height for each in outlines), weights)
    if not height:
        return None
    return height, max(height / _mean((each.slope for each in outlines), weights), _LEAST_RAMP)


def _against_the_image(outlines: list[Outlines]) -> tuple[float, float, float]:
    """The length that it calls for, by how far out its contrast rises; the speckle; its blur."""
    rows = [(each.edge_width, each.speckle, *each.contrasts) for each in outlines]
    weights = [each.crossings for each in outlines]
    means = rows[0] if len(rows) == 1 else [_mean(c, weights) for c in zip(*rows, strict=True)]
    edge_width, speckle, *contrasts = means
    so_far = list(itertools.accumulate(contrasts, max, initial=0.0))
    gains = map(operator.sub, so_far[1:], so_far)
    rise = sum(map(operator.mul, gains, RUNGS)) / (so_far[-1] + _FAINT_CONTRAST)
    excess = max(rise - _EXACT_RISE - _RISE_BY_BLUR * edge_width**2, 0)
    misfit = _LENGTH_BY_RISE * excess + _PLAIN_MISFIT * so_far[-1] ** 2 * min(2 * excess, 1)
    # Lone points that the image shows are no noise.
    speckle = min(speckle * max(1 - 3 * so_far[1], 0), 1)
    return misfit, speckle, edge_width
