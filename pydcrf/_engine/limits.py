"""The largest jobs and values that the core takes."""

from typing import Any

from numpy.typing import NDArray

from pydcrf._base.checks import finite_range

MAX_POINTS = 2**31 - 1
MAX_LABELS = 65_535
MAX_FEATURES = 255
# Beyond this a float32 feature is resolved to less than an eighth of its width.
MAX_FEATURE_VALUE = 2**20
# Keeps every message far from float32's overflow, even without normalization.
MAX_COST = 1e12
MAX_TOLERANCE = 1000

TILING_ADVICE = "use pydcrf.refine_tiled, which works on one tile at a time"


def check_size(points: int, labels: int = 1) -> None:
    """Refuse a job past the stated limits, before anything is allocated for it."""
    if points > MAX_POINTS:
        raise ValueError(f"{points:,} points are more than {MAX_POINTS:,}; {TILING_ADVICE}")
    if labels > MAX_LABELS:
        raise ValueError(
            f"{labels:,} labels are more than {MAX_LABELS:,}; merge classes, or crop the image "
            "into tiles that hold fewer"
        )


def check_costs(array: NDArray[Any], name: str) -> None:
    """Refuse weights that are not finite, or so large that messages could overflow."""
    largest = max(finite_range(array, name), key=abs)
    if abs(largest) > MAX_COST:
        raise ValueError(f"{name} holds {largest:g}; the limit is {MAX_COST:g} either side of 0")
