"""How well the outlines of hard labels already lie on the image's edges."""

from typing import Any

import numpy as np

from pydcrf._base.lazy import read_window
from pydcrf.refinement.bands import sample_windows
from pydcrf.refinement.image import WholeImage

_MOST_POINTS = 4000
_BESIDE = 5
# How much stronger the image's edges are on an outline than beside it: for a network's labels,
# and for drawn ones.
_ROUGH, _EXACT = 1.1, 1.35


def roughness(image: WholeImage, labels: Any, ignore: int | None) -> float:
    """0 for outlines that lie on edges, 1 for those that ignore them, or 0.5."""
    on = beside = 1e-9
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
            on, beside = on + strengths[0], beside + strengths[1:].mean()
    return round(2 * float(np.clip((_EXACT - on / beside) / (_EXACT - _ROUGH), 0, 1))) / 2
