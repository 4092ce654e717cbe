"""The matrix that balances an image's channels; see `densecrf_core/balance.hpp`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape
from pydcrf._engine.grid import Floats, flags
from pydcrf._engine.native import core

USUAL_DIFFERENCE, MOST_COMPONENTS = core.USUAL_DIFFERENCE, core.MOST_COMPONENTS

# A part of an image: its channels (C, N), mask and shape, and the points near which to look.
Part = tuple[NDArray[Any], NDArray[np.bool_] | None, Shape, NDArray[np.intp]]


def balance(
    parts: Iterable[Part],
    count: int,
    channels: int,
    steps: Shape,
    axes: Sequence[int],
    edge_width: float,
) -> Floats | None:
    """The matrix (components, channels) for `count` parts, or None if they show no texture."""
    native, covariance, is_noisy = core.Balance(channels), np.empty((channels, channels)), False
    for number, (values, mask, shape, points) in enumerate(parts, 1):
        image = core.CellImage(shape, steps, values, flags(mask), None)
        is_noisy = native.sample(image, axes, points, covariance if number == count else None)
    if not is_noisy:
        return None
    matrix = np.empty((MOST_COMPONENTS, channels), np.float32)
    variances, vectors = np.linalg.eigh(covariance)
    return matrix[: native.find_matrix(variances, vectors, edge_width, matrix)]
