"""How close two sets of marginals are, and whether that counts as the same answer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Agreement(NamedTuple):
    """With delta the largest difference in Q over a point's labels."""

    labels: float  # share of equal labels, among points whose two best Q differ by over 1e-4
    mean_delta: float
    tail_delta: float  # the 99.9th percentile

    @property
    def close(self) -> bool:
        return self.labels >= 0.9999 and self.mean_delta <= 2e-5 and self.tail_delta <= 2e-3


def agreement(result: NDArray[Any], reference: NDArray[Any]) -> Agreement:
    """Compare marginals of shape (L, N)."""
    points = reference.shape[1]
    delta, best, second = np.zeros((3, points))
    for ours, theirs in zip(result, reference, strict=True):  # By rows, to need no L x N copy.
        delta = np.maximum(delta, np.abs(ours - theirs))
        second = np.maximum(second, np.minimum(best, theirs))
        best = np.maximum(best, theirs)
    decided = best - second > 1e-4
    same = (result.argmax(axis=0) == reference.argmax(axis=0))[decided]
    return Agreement(
        float(same.mean()) if same.size else 1.0,
        float(delta.mean()),
        float(np.percentile(delta, 99.9)),
    )
