"""What a `DenseCRF` is made of: its unary and its pairwise terms, as plain arrays."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import as_float32, finite_range, real_array
from pydcrf._engine import Floats, Grid, Kernel, NormalizationType, Term, check_costs, cost_matrix


class KernelType(IntEnum):
    """What `fit_model` may learn about a term's features. Inference is the same for all three.

    `CONST_KERNEL` learns nothing, `DIAG_KERNEL` a scale per feature and `FULL_KERNEL` a matrix.

    Examples
    --------
    >>> pydcrf.KernelType.DIAG_KERNEL is pydcrf.DIAG_KERNEL
    True
    """

    CONST_KERNEL = 0  # nothing
    DIAG_KERNEL = 1  # a scale per feature
    FULL_KERNEL = 2  # a d x d matrix


def private_copy(array: NDArray[Any], dtype: type = np.float32) -> NDArray[Any]:
    """A read-only, C-contiguous copy, which later changes to `array` do not reach."""
    with np.errstate(over="ignore"):
        copy: NDArray[Any] = np.array(array, dtype, order="C")
    copy.flags.writeable = False
    return copy


class Unary:
    """The base of the unary classes. One object may serve any number of models.

    Examples
    --------
    >>> class Indifferent(pydcrf.Unary):
    ...     def energy(self):
    ...         return np.zeros((2, 1))
    >>> crf = pydcrf.DenseCRF(1, 2)
    >>> crf.setUnary(Indifferent())
    >>> crf.inference(0).tolist()
    [[0.5], [0.5]]
    """

    def energy(self) -> NDArray[Any]:
        """The energy of each label at each point, as (L, N)."""
        raise NotImplementedError("use ConstUnary or LogisticUnary, or override Unary.energy")


class ConstUnary(Unary):
    """A fixed energy, for `DenseCRF.setUnary`.

    Parameters
    ----------
    u : array of shape (L, N)
        The energy of each label at each point. It is copied.

    Examples
    --------
    >>> pydcrf.ConstUnary([[0, 1], [2, 0]]).energy().shape
    (2, 2)
    """

    def __init__(self, u: ArrayLike) -> None:
        self._energy = private_copy(real_array(u, "u"))

    def energy(self) -> Floats:
        return self._energy


class LogisticUnary(Unary):
    """The energy `L @ f`, whose weights `fit_model` can learn.

    Parameters
    ----------
    L : array of shape (labels, F)
        The weights.
    f : array of shape (F, N)
        The features of the points.

    References
    ----------
    Krähenbühl and Koltun, "Parameter Learning and Convergent Inference for Dense Random
    Fields", ICML 2013.

    Examples
    --------
    >>> pydcrf.LogisticUnary([[1], [-1]], [[2, 3]]).energy().tolist()
    [[2.0, 3.0], [-2.0, -3.0]]
    """

    def __init__(self, L: ArrayLike, f: ArrayLike) -> None:
        weights = private_copy(real_array(L, "the unary's weights"))
        features = private_copy(real_array(f, "f"))
        if weights.ndim != 2 or features.ndim != 2 or weights.shape[1] != len(features):
            raise ValueError(
                f"the unary's weights have shape {weights.shape} and f has shape {features.shape}, "
                "but they must be (labels, F) and (F, points)"
            )
        for name, array in (("the unary's weights", weights), ("f", features)):
            finite_range(array, name)
        self._weights, self._features = weights, features

    @property
    def weights(self) -> Floats:
        return self._weights

    @property
    def features(self) -> Floats:
        return self._features

    def energy(self) -> Floats:
        return self._weights @ self._features


def checked_compat(compat: ArrayLike, num_labels: int) -> NDArray[np.float64]:
    """A copy of `compat`, which must be a number, a vector (L,) or a matrix (L, L)."""
    array = real_array(compat, "compat")
    shapes = (num_labels,), (num_labels, num_labels)
    if array.ndim and array.shape not in shapes:
        raise ValueError(
            f"compat has shape {array.shape}, but must be a number, {shapes[0]} or {shapes[1]}"
        )
    check_costs(array, "compat")
    return private_copy(array, np.float64)


class Pairwise(NamedTuple):
    """All that is needed to build a pairwise term again, after pickling or while learning."""

    compat: NDArray[np.float64]
    kernel_type: KernelType
    normalization: NormalizationType
    name: str  # what errors call the features
    axis_widths: tuple[float, ...] = ()
    channels: NDArray[Any] | None = None  # (C, N)
    channel_widths: tuple[float, ...] | None = None

    def build(self, grid: Grid, num_labels: int, threads: int | None) -> Term:
        kernel = Kernel(
            grid,
            axis_widths=self.axis_widths,
            channels=self.channels,
            channel_widths=self.channel_widths,
            normalization=self.normalization,
            threads=threads,
            name=self.name,
        )
        return Term(kernel, cost_matrix(self.compat, num_labels))

    def features(self, grid: Grid) -> Floats:
        """The scaled features (d, N), as the lattice sees them."""
        rows = []
        if self.axis_widths:
            coordinates = np.indices(grid.shape, np.float32).reshape(-1, grid.size)
            rows.append((coordinates / np.array(self.axis_widths, np.float32)[:, None])[::-1])
        if self.channels is not None:
            channel_widths = np.array(self.channel_widths or [1], np.float32)
            rows.append(as_float32(self.channels) / channel_widths[:, None])
        return np.vstack(rows)

    def with_features(self, features: Floats) -> Pairwise:
        """This term over other scaled features (d, N)."""
        return self._replace(axis_widths=(), channels=features, channel_widths=None)
