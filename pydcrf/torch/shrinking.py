"""PyTorch's linear shrinking and its transpose on arrays, for a plane that fits the cache."""

from functools import lru_cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import interpolate

from pydcrf._engine import Floats


class Shrinking:
    """`interpolate` by any factor, as a sparse matrix over the pixels."""

    def __init__(self, sides: tuple[int, ...], scale: float) -> None:
        along = (_along(side, scale) for side in sides)
        self._matrix = reduce(partial(sparse.kron, format="csr"), along)
        self._transpose = self._matrix.T

    def shrink(self, plane: Floats, out: Floats) -> None:
        """Fill the flat `out` from `plane`."""
        out[:] = self._matrix @ plane.ravel()

    def spread(self, small: Floats, factor: float, out: Floats) -> None:
        """Fill the plane `out` with `factor` times the transpose of `shrink`."""
        out[...] = (self._transpose @ (factor * small)).reshape(out.shape)


class Halving:
    """The same for a factor of 0.5, which is the mean of 2 x 2 pixels. An odd last one is lost."""

    def __init__(self, sides: tuple[int, ...]) -> None:
        self._shape, self._share = [side // 2 for side in sides], 0.5 ** len(sides)
        *pairs, width = [2 * half for half in self._shape]
        starts = product((0, 1), repeat=len(pairs))
        self._rows = [(*map(slice, each, pairs, [2] * len(pairs)), slice(width)) for each in starts]
        self._is_odd = any(side % 2 for side in sides)

    def shrink(self, plane: Floats, out: Floats) -> None:
        sums = reduce(np.add, (plane[rows] for rows in self._rows)).ravel()
        np.add(sums[::2], sums[1::2], out=out)
        out *= self._share

    def spread(self, small: Floats, factor: float, out: Floats) -> None:
        wide = np.empty(2 * small.size, np.float32)
        wide[::2] = wide[1::2] = factor * self._share * small
        if self._is_odd:
            out.fill(0)
        for rows in self._rows:
            out[rows] = wide.reshape(*self._shape[:-1], -1)


@lru_cache(1)
def shrinking(sides: tuple[int, ...], scale: float) -> Shrinking | Halving:
    return Halving(sides) if scale == 0.5 else Shrinking(sides, scale)


def _along(side: int, scale: float) -> Any:
    ramp = torch.arange(side, dtype=torch.float64, device="cpu")[None, None]
    places = interpolate(ramp, scale_factor=scale, mode="linear")[0, 0].numpy()
    rows, below = np.arange(len(places)), places.astype(np.int32)
    taps = np.concatenate([1 - (places - below), places - below], dtype=np.float32)
    columns = np.concatenate([below, np.minimum(below + 1, side - 1)])
    matrix = sparse.csr_array((taps, (np.tile(rows, 2), columns)), (len(places), side))
    matrix.eliminate_zeros()
    return matrix
