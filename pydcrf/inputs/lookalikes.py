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
from pydcrf.inputs.scores import MOST_VACANT_POINTS, MOST_VACANT_SHARE, VACANT_SUM
from pydcrf.inputs.survey import Piece, Scan

_VACANT_LOGIT = math.log(VACANT_SUM / (1 - VACANT_SUM))
_FEW_POINTS, _FEW_VALUES = 2**11, 2**16  # Up to either, windows would cost more than they save.


def ask_about_objects(logits: Any, layout: Layout, scan: Scan, as_classes: Fix) -> None:
    """Stop at logits with a map for each object: the background would go to one of them."""
    axis, given = layout.class_position, logits.shape
    if axis is None or layout.class_axis is None or given[layout.class_axis] == 1:
        return
    logits = rearranged(logits, layout.axes)
    # The usual classes leave no point vacant, which saves reading them all.
    is_small = math.prod(layout.grid) <= _FEW_POINTS or math.prod(given) <= _FEW_VALUES
    seen = np.asarray(logits[()])[None] if is_small else glimpses_of(logits, 12, axis)
    best = seen.max(axis + 1)
    if best.min() > 0:
        return
    # Where windows show only some of the maps at zero, all may be elsewhere.
    zeros = (seen == 0).all(axis + 1) if is_small else best == 0
    if not ((best < _VACANT_LOGIT).any() or zeros.any()):
        return
    surveys = scan(partial(_survey, axis), logits, "logits", axis, None)
    negative, zero, has_own_zeros, peaks = zip(*surveys, strict=True)
    # A detector sets each map to zero outside its own box. Padding does so to all maps alike.
    vacant = sum(negative) + sum(zero) * any(has_own_zeros)
    share = vacant / math.prod(layout.grid)
    is_wide = share > MOST_VACANT_SHARE and vacant > MOST_VACANT_POINTS
    has_one_channel = given[layout.class_axis + 1 :][:1] == (1,)
    if is_wide and (has_one_channel or np.max(peaks, axis=0).min() > 0):
        raise Doubt(
            f"the logits, {given}, are all negative or zero on {share:.0%} of the image, as when "
            "each map is one object's",
            Fix("pydcrf.refine_masks"),
            as_classes._replace(when="if they are classes, of which one is the background"),
        )


def _survey(axis: int, piece: Piece) -> tuple[int, int, bool, NDArray[Any]]:
    """The points where all maps are low, or zero; whether some alone are zero; and their peaks."""
    maps = np.moveaxis(piece.values, axis, 0)
    best, is_zero = maps.max(0), maps == 0
    return (
        int(np.count_nonzero(best < _VACANT_LOGIT)),
        int(np.count_nonzero(is_zero.all(0))),
        bool(np.any(is_zero.any(0) & (best > 0))),
        np.fmax.reduce(maps, tuple(range(1, maps.ndim))),
    )
