"""A detector's logits, which it sets to zero outside the object's box."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import pointwise, read_window
from pydcrf.inputs.survey import Piece, Scan


def with_background(logits: Any, scan: Scan) -> Any:
    """One map of logits. If those that are not zero vary and fill a box, the rest is background.

    As even odds, the zeros would let the object spread over everything of its colour.
    """
    corners = (
        tuple(slice(n - 1, n) if last else slice(0, 1) for n in logits.shape) for last in (0, 1)
    )
    if all(read_window(logits, corner).all() for corner in corners):
        return logits
    found = [each for each in scan(_nonzero, logits, "logits", None, None) if each]
    if not found:
        return logits
    counts, starts, stops, lows, highs = zip(*found, strict=True)
    sides, low, high = np.max(stops, axis=0) - np.min(starts, axis=0), min(lows), max(highs)
    if sum(counts) != math.prod(sides.tolist()) or not -math.inf < low < high < math.inf:
        return logits
    return pointwise(partial(_filled, -max(-low, high)), (logits, None))


def _nonzero(piece: Piece) -> tuple[int, Any, Any, float, float] | None:
    """The count, the box and the range of the values that are not zero."""
    inside = piece.values != 0
    values, axes = piece.values[inside], set(range(inside.ndim))
    if not values.size:
        return None
    ends = [np.flatnonzero(inside.any(tuple(axes - {axis})))[[0, -1]] for axis in sorted(axes)]
    start, last = np.transpose(ends) + piece.origin
    return values.size, start, last + 1, float(values.min()), float(values.max())


def _filled(background: float, logits: NDArray[Any]) -> NDArray[Any]:
    return np.where(logits == 0, np.float32(background), logits)
