"""A pairwise term's filter."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32, finite_range
from pydcrf._engine.grid import Floats, Grid
from pydcrf._engine.limits import MAX_FEATURE_VALUE, MAX_FEATURES
from pydcrf._engine.native import core
from pydcrf._engine.threads import thread_count


class NormalizationType(IntEnum):
    """Where a term divides by each point's total kernel weight, n = K1.

    It can do so before the filter K, after it, by the square root on both sides, or not at all.

    Examples
    --------
    >>> pydcrf.NormalizationType(3).name
    'NORMALIZE_SYMMETRIC'
    """

    NO_NORMALIZATION = 0
    NORMALIZE_BEFORE = 1
    NORMALIZE_AFTER = 2
    NORMALIZE_SYMMETRIC = 3


class Kernel:
    """A normalized Gaussian filter over the points' features, on a permutohedral lattice.

    The features are the grid's coordinates, last axis first, over `axis_widths`, and then the
    `channels` over `channel_widths`. Either part may be left out.

    Parameters
    ----------
    axis_widths, origin
        One per grid axis, in array order. `origin` is the first point's coordinates.
    channels
        (C, N) of any real dtype and strides; uint8 and float32 are read in place.
    name
        What errors call the features.
    """

    def __init__(
        self,
        grid: Grid,
        *,
        axis_widths: Sequence[float] = (),
        origin: Sequence[int] | None = None,
        channels: NDArray[Any] | None = None,
        channel_widths: Sequence[float] | None = None,
        normalization: NormalizationType = NormalizationType.NORMALIZE_SYMMETRIC,
        threads: int | None = None,
        name: str = "features",
    ) -> None:
        if channels is None:
            channels = np.empty((0, grid.size), np.uint8)
        if channel_widths is None:
            channel_widths = [1.0] * len(channels)
        if origin is None:
            origin = [0] * len(grid.shape)
        self.grid = grid
        self.num_features = len(axis_widths) + len(channels)
        if not 1 <= self.num_features <= MAX_FEATURES:
            raise ValueError(
                f"{name} gives {self.num_features} features per point; the lattice takes 1 to "
                f"{MAX_FEATURES}"
            )
        given = channels
        if channels.dtype != np.uint8 and not (channels.dtype == "f4" and channels.flags.aligned):
            channels = as_float32(channels)
        build = partial(
            core.Lattice,
            grid._native,
            len(axis_widths),
            origin,
            channels,
            [*axis_widths[::-1], *channel_widths],
            int(normalization),
            thread_count(threads),
        )
        key = tuple(axis_widths), tuple(origin), normalization
        try:
            self._native = build() if len(channels) else grid._gaussian(key, build)
        except OverflowError as problem:
            if len(given):
                finite_range(given, name)
            raise unresolved(name, problem) from None

    @property
    def num_vertices(self) -> int:
        return self._native.num_vertices

    def filter(
        self, values: NDArray[Any], *, transpose: bool = False, threads: int | None = None
    ) -> Floats:
        """Apply the normalized filter F, or its transpose, to each row of `values` (R, N)."""
        result = self.grid._new(len(values))
        self._native.filter(as_float32(values), transpose, result, thread_count(threads))
        return result

    def feature_gradient(
        self, left: NDArray[Any], right: NDArray[Any], *, threads: int | None = None
    ) -> Floats:
        """The gradient (d, N) of `sum(left * self.filter(right))` for the scaled features.

        It includes the normalization's share. `left` and `right` are (R, N). The channels given
        to the constructor are read again, so they must be unchanged.
        """
        result = self.grid._new(self.num_features)
        self._native.feature_gradient(
            as_float32(left), as_float32(right), result, thread_count(threads)
        )
        return result


def unresolved(name: str, problem: OverflowError) -> ValueError:
    """The error for a feature that the core has refused."""
    return ValueError(
        f"{name}: {problem}, which float32 cannot resolve; the limit is {MAX_FEATURE_VALUE:,} "
        "widths from zero, so subtract the origin from map coordinates, or use a larger width"
    )
