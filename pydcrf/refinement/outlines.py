"""What a prediction's outlines are like: how well they lie on edges, and how fine they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import inserted, read_window
from pydcrf.inputs.image import WholeImage
from pydcrf.inputs.scores import LEAST_PROBABILITY, ScoreForm
from pydcrf.refinement.bands import sample_windows

_LEAST_POINTS, _MOST_POINTS = 30, 4000
_BESIDE = 5
# How much stronger the image's edges are on an outline than beside it: for a network's labels,
# and for drawn ones.
_ROUGH, _EXACT = 1.1, 1.35
_MISSED_EDGE = 0.35
_LINES_APART = 16
# Upsampled scores have slivers too, where a line grazes a region, but they lead by fewer logits.
_SURE_LEAD = 0.4


def roughness(image: WholeImage, labels: Any, ignore: int | None) -> float:
    """0 for outlines that lie on edges, 1 for those that ignore them, or 0.5."""
    beside = 1e-9
    by_axis, counts = np.zeros((2, len(image.form.shape)))
    windows = list(sample_windows(image.form.shape))
    for window in windows:
        channels, mask, shape = image.read(window)
        ids = read_window(labels, window).ravel()
        known = ids != ignore if mask is None else (ids != ignore) & mask.ravel()
        for axis in image.form.fine_axes:
            stride = int(np.prod(shape[axis + 1 :]))
            is_border = (ids[:-stride] != ids[stride:]) & known[:-stride] & known[stride:]
            points = np.flatnonzero(is_border)
            points = points[:: len(points) * len(windows) // _MOST_POINTS + 1]
            place = points // stride % shape[axis]
            points = points[(place > _BESIDE) & (place < shape[axis] - _BESIDE - 2)]
            # Across three steps, so that an edge a point away still counts.
            before = points + stride * np.c_[[-1, -1 - _BESIDE, -1 + _BESIDE]]
            steps = channels.T[before + 3 * stride].astype(np.float32) - channels.T[before]
            strengths = np.sqrt(np.linalg.norm(steps, axis=-1)).sum(axis=1)
            beside += strengths[1:].mean()
            by_axis[axis] += strengths[0]
            counts[axis] += len(points)
    # After a shift along one axis, the sides that stay on their edges must not hide the others.
    means = by_axis[counts >= _LEAST_POINTS] / counts[counts >= _LEAST_POINTS]
    if len(means) and means.min() < _MISSED_EDGE * means.max():
        return 1.0
    on = by_axis.sum() + 1e-9
    return round(2 * float(np.clip((_EXACT - on / beside) / (_EXACT - _ROUGH), 0, 1))) / 2


def has_thin_parts(values: Any, form: ScoreForm) -> bool:
    """Whether the scores are sure of something that is only one or two points wide."""
    for window in sample_windows(form.score_shape):
        part = read_window(values, inserted(window, form.class_axis, slice(None)))
        grid_axes = [axis for axis in range(part.ndim) if axis != form.class_axis]
        for number, along in enumerate(grid_axes):
            picks = [slice(None)] * part.ndim
            for axis in set(grid_axes) - {along}:
                picks[axis] = slice(min(_LINES_APART, part.shape[axis]) // 2, None, _LINES_APART)
            lines = np.moveaxis(form.class_first(part[tuple(picks)]), number + 1, -1)
            if _has_short_runs(lines.reshape(len(lines), -1, lines.shape[-1]), form.kind):
                return True
    return False


def _has_short_runs(lines: NDArray[np.float32], kind: str) -> bool:
    """`lines` is (labels, lines, points)."""
    best = lines.argmax(axis=0)
    changes = best[:, 1:] != best[:, :-1]
    line, before = np.nonzero(changes[:, :-2] & (changes[:, 1:-1] | changes[:, 2:]))
    if not len(line):
        return False
    second, first = np.sort(lines[:, line, before + 1], axis=0)[-2:]
    if kind == "probs":
        return bool(np.any(first > np.maximum(second, LEAST_PROBABILITY) * np.exp(_SURE_LEAD)))
    return bool(np.any(first > second + _SURE_LEAD))
