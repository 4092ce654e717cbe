"""Linear interpolation at given places, with a quick gradient."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

Places = Sequence[NDArray[np.float64]]


def resample(values: Tensor, places: Places) -> Tensor:
    """`values` (L, ...) at fractional indices along each further axis, in any memory layout.

    Whole rows are blended at once, which is several times as fast as `interpolate` on a CPU.
    """
    for axis, along in reversed(list(enumerate(places, 1))):
        size = values.shape[axis]
        if np.array_equal(along, np.arange(size)):
            continue
        below, part = np.divmod(along.clip(0, size - 1), 1)
        rows = np.stack([below, np.minimum(below + 1, size - 1)], 1).astype(np.int64)
        weights = torch.from_numpy(np.stack([1 - part, part], 1).astype(np.float32))
        table = values.movedim(axis, 0).contiguous()
        blended = embedding_bag(
            torch.from_numpy(rows).to(values.device),
            table.flatten(1),
            mode="sum",
            per_sample_weights=weights.to(values),
        )
        values = blended.unflatten(1, table.shape[1:]).movedim(0, axis)
    return values
