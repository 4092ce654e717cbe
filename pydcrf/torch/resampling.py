"""Linear interpolation at given places, with a quick gradient.

Whole rows are blended at once, and only the last step makes an array of the result's size. On a CPU
that is several times as fast as `interpolate`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

Places = Sequence[NDArray[np.float64]]


def resample(*sources: tuple[Tensor, Places]) -> Tensor:
    """The sum of arrays (L, ...), each read at fractional indices along every further axis."""
    nearly = []
    for values, places in sources:
        for axis in range(len(places), 1, -1):
            values = _blend(axis, [(values, places[axis - 1])])
        nearly.append((values, places[0]))
    return _blend(1, nearly)


def _blend(axis: int, sources: list[tuple[Tensor, NDArray[np.float64]]]) -> Tensor:
    """The sum of arrays that differ only along `axis`, each read at its places there."""
    arrays = [values for values, _ in sources]
    if all(np.array_equal(along, np.arange(values.shape[axis])) for values, along in sources):
        return sum(arrays[1:], arrays[0])
    if axis == arrays[0].ndim - 1:  # Its rows would be single numbers.
        turned = [(values.flatten(0, -2).T, along) for values, along in sources]
        return _blend(0, turned).T.unflatten(0, arrays[0].shape[:-1])
    taps, weights, size = [], [], 0
    for values, along in sources:
        last = values.shape[axis] - 1
        below, part = np.divmod(along.clip(0, last), 1)
        taps += [size + below, size + np.minimum(below + 1, last)]
        weights += [1 - part, part]
        size += last + 1
    table = torch.cat(arrays, axis) if len(arrays) > 1 else arrays[0]
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    starts = size * np.arange(before.numel())[:, None, None]
    rows = (starts + np.stack(taps, 1).astype(np.int64)).reshape(-1, len(taps))
    shares = np.tile(np.stack(weights, 1).astype(np.float32), (len(starts), 1))
    return embedding_bag(
        torch.from_numpy(rows).to(table.device),
        table.reshape(-1, after.numel()).contiguous(),
        mode="sum",
        per_sample_weights=torch.from_numpy(shares).to(table),
    ).view(*before, -1, *after)
