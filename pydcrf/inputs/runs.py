"""The ids in an array of labels, found by its runs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_STRAY_POINTS = 8


def runs(labels: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The start and id of each run of equal labels. There are far fewer runs than points."""
    flat = labels.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    return starts, flat[starts]


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """The distinct values, in order."""
    return np.unique(runs(values.ravel("K"))[1])


def are_bits_with_strays(ones: int, greater: int) -> bool:
    """Whether values with these counts would be a mask of 0 and 1, but for a few stray points."""
    return 0 < greater <= _STRAY_POINTS < ones


def common_levels(ids: NDArray[Any]) -> NDArray[Any]:
    """The distinct values, less those of a few stray points."""
    levels, sizes = np.unique(ids, return_counts=True)
    return levels[sizes > _STRAY_POINTS]
