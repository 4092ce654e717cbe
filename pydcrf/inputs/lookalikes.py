"""Arrays that have the shape of an image's classes, but may be something else. These only ask."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Doubt, Fix
from pydcrf._base.lazy import rearranged
from pydcrf.inputs.axes import Layout
from pydcrf.inputs.clues import glimpses_of
from pydcrf.inputs.scores import MOST_VACANT_SHARE, VACANT_SUM
from pydcrf.inputs.survey import Piece, Scan

_VACANT_LOGIT = math.log(VACANT_SUM / (1 - VACANT_SUM))


def ask_about_objects(logits: Any, layout: Layout, scan: Scan, as_classes: Fix) -> None:
    """Stop at logits with a map for each object: the background would go to one of them."""
    axis, given = layout.class_position, logits.shape
    if axis is None or layout.class_axis is None or given[layout.class_axis] == 1:
        return
    logits = rearranged(logits, layout.axes)
    # The usual classes leave no point vacant, which saves reading them all.
    if not any(np.any(part.max(axis) < _VACANT_LOGIT) for part in glimpses_of(logits, 12, axis)):
        return
    vacant, peaks = zip(*scan(partial(_survey, axis), logits, "logits", axis, None), strict=True)
    share = sum(vacant) / math.prod(layout.grid)
    has_one_channel = given[layout.class_axis + 1 :][:1] == (1,)
    if share > MOST_VACANT_SHARE and (has_one_channel or np.max(peaks, axis=0).min() > 0):
        raise Doubt(
            f"the logits, {given}, are all negative on {share:.0%} of the image, as when each map "
            "is one object's",
            Fix("pydcrf.refine_masks"),
            as_classes._replace(when="if they are classes, of which one is the background"),
        )


def _survey(axis: int, piece: Piece) -> tuple[int, NDArray[Any]]:
    maps = np.moveaxis(piece.values, axis, 0)
    peaks = np.fmax.reduce(maps, tuple(range(1, maps.ndim)))
    return int(np.count_nonzero(maps.max(0) < _VACANT_LOGIT)), peaks
