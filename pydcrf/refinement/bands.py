"""An image's channels as a few components, each measured against its own noise and contrast."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, Window
from pydcrf._engine.balance import MOST_COMPONENTS, USUAL_DIFFERENCE, Part, balance
from pydcrf.inputs.image import WholeImage

_PLACES = 1500
_NOISELESS_DIFFERENCE = 4.0  # in levels of 0..255: what a drawing without noise gets

# Windows of an image, each with the indices of some of its points.
Places = Sequence[tuple[Window, NDArray[np.intp]]]


def sample_windows(shape: Shape) -> Iterator[Window]:
    """The whole of an image of usual size, or a few windows spread over a larger one."""
    if math.prod(shape) <= 2**21:
        return iter([tuple(slice(0, size) for size in shape)])
    side, count = (256, 4) if len(shape) == 2 else (64, 3)
    spans = []
    for size in shape:
        starts = {max(int((size - side) * (n + 0.5) / count), 0) for n in range(count)}
        spans.append([slice(start, min(start + side, size)) for start in sorted(starts)])
    return itertools.product(*spans)


def balancing_matrix(
    image: WholeImage, steps: Shape, places: Places = (), edge_width: float = 0
) -> NDArray[np.float32]:
    """The matrix (components, channels) that takes scaled channels to the balanced scale.

    It suits the surroundings of `places`, or without any, the whole image. `edge_width` is
    that of the edges there.
    """
    form, channels = image.form, image.form.channels
    windows: Any = places or [(window, None) for window in sample_windows(form.shape)]
    parts = (_part(image, each, number, len(windows)) for number, each in enumerate(windows))
    matrix = balance(parts, len(windows), channels, steps, form.fine_axes, edge_width)
    if matrix is not None:
        return matrix
    # Without noise or texture, any edge counts.
    mixing = np.eye(channels) if channels <= MOST_COMPONENTS else _bins(channels)
    return (mixing * (USUAL_DIFFERENCE / _NOISELESS_DIFFERENCE)).astype(np.float32)


def _part(image: WholeImage, place: tuple[Window, Any], number: int, count: int) -> Part:
    window, points = place
    channels, mask, shape = image.read(window)
    if points is None:
        points = np.random.default_rng(number).integers(math.prod(shape), size=_PLACES)
    return channels, mask, shape, np.ascontiguousarray(points[::count], np.intp)


def _bins(channels: int) -> NDArray[np.float64]:
    """The means of a few runs of channels."""
    members = np.arange(channels) * MOST_COMPONENTS // channels == np.c_[:MOST_COMPONENTS]
    return members / members.sum(axis=1, keepdims=True)
