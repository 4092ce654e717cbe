"""The typed face of the C++ core. Every public interface is a thin layer on this module.

Arrays over points are C-contiguous float32 of shape (rows, N), with the N points in C order.
Calls release the GIL, long ones serve Ctrl-C, and all give the same bits for any thread count.
Objects are immutable, so threads may share them. They do not pickle: keep their inputs.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32, finite_range, first_place
from pydcrf._base.threads import thread_count
from pydcrf._engine.native import core

Floats = NDArray[np.float32]

MAX_POINTS = 2**31 - 1
MAX_LABELS = 65_535
MAX_FEATURES = 255
# Beyond this a float32 feature is resolved to less than an eighth of its width.
MAX_FEATURE_VALUE = 2**20
# Keeps every message far from float32's overflow, even without normalization.
MAX_COST = 1e12

_TILING_ADVICE = "use pydcrf.refine_tiled, which works one tile at a time"


class NormalizationType(IntEnum):
    """Where a term divides by each point's total kernel weight, n = K1."""

    NO_NORMALIZATION = 0
    NORMALIZE_BEFORE = 1
    NORMALIZE_AFTER = 2
    NORMALIZE_SYMMETRIC = 3


def check_size(points: int, labels: int = 1) -> None:
    """Refuse a job past the stated limits, before anything is allocated for it."""
    if points > MAX_POINTS:
        raise ValueError(f"{points:,} points are more than {MAX_POINTS:,}; {_TILING_ADVICE}")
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


def cost_matrix(compat: NDArray[Any], num_labels: int) -> NDArray[Any]:
    """The matrix mu (L, L) that `compat` stands for, or just its diagonal (L,)."""
    if compat.ndim == 0:
        return np.full(num_labels, -compat)
    return (compat + compat.T) / 2


class Grid:
    """The points of a 1-, 2- or 3-D array, and their division into tiles.

    With a boolean `mask` of that shape only its true points take part. Arrays still cover all N
    points: the others must hold valid numbers, have no effect, and are zero in results.
    """

    def __init__(self, shape: Sequence[int], mask: NDArray[np.bool_] | None = None) -> None:
        self.shape = tuple(shape)
        self.size = math.prod(self.shape)
        check_size(self.size)
        self.masked = mask is not None
        flat_mask = None if mask is None else np.ascontiguousarray(mask, bool).ravel().view("u1")
        self._native = core.Tiling(_lift(self.shape, 1), flat_mask)

    def _new(self, *leading: int, dtype: type = np.float32) -> NDArray[Any]:
        try:
            return (np.zeros if self.masked else np.empty)((*leading, self.size), dtype)
        except MemoryError as error:
            raise MemoryError(f"{error}; {_TILING_ADVICE}") from None


def _lift(values: Sequence[Any], filler: Any) -> list[Any]:
    """Per-axis values, extended in front to the core's (z, y, x)."""
    return [filler] * (3 - len(values)) + list(values)


class LatticeArrays(NamedTuple):
    """A kernel as plain arrays, for running it elsewhere. It has M vertices and k = d + 1 axes.

    Splat with `splat_weights`, blur along axes 0..d, and slice with `slice_weights`. Both sets of
    weights include the normalization. The transpose swaps them and reverses the axes.
    """

    vertices: NDArray[np.int32]  # (k, N)
    splat_weights: Floats  # (k, N)
    slice_weights: Floats  # (k, N)
    neighbours: NDArray[np.int32]  # (k, 2, M); M stands for a missing neighbour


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
        ranges: list[tuple[float, float]] = []
        if len(axis_widths):
            ranges += [(o, o + n - 1) for o, n in zip(origin, grid.shape, strict=True)][::-1]
        if len(channels):
            ranges += [finite_range(channels, name)] * len(channels)
        feature_widths = [*axis_widths[::-1], *channel_widths]
        bounds = _feature_bounds(ranges, feature_widths, channels, name)
        if channels.dtype != np.uint8 and not (channels.dtype == "f4" and channels.flags.aligned):
            channels = as_float32(channels)
        self._native = core.Lattice(
            grid._native,
            len(axis_widths),
            _lift(origin, 0),
            channels,
            feature_widths,
            bounds,
            int(normalization),
            thread_count(threads),
        )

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

    def arrays(self) -> LatticeArrays:
        """The lattice's vertices, weights and neighbours."""
        corners = self.num_features + 1
        arrays = LatticeArrays(
            self.grid._new(corners, dtype=np.int32),
            self.grid._new(corners),
            self.grid._new(corners),
            np.empty((corners, 2, self.num_vertices), np.int32),
        )
        self._native.export(*arrays)
        return arrays


def _feature_bounds(
    ranges: Sequence[tuple[float, float]],
    widths: Sequence[float],
    channels: NDArray[Any],
    name: str,
) -> list[tuple[float, float]]:
    """Each scaled feature's least and greatest value, which float32 must be able to resolve."""
    bounds = []
    for index, ((low, high), width) in enumerate(zip(ranges, widths, strict=True)):
        channel = index - (len(widths) - len(channels))
        if channel >= 0 and max(-low, high) > MAX_FEATURE_VALUE * width:
            low, high = finite_range(channels[channel], name)  # All channels shared one range.
        if not 1e-30 <= width <= 1e30 or max(-low, high) > MAX_FEATURE_VALUE * width:
            raise ValueError(
                f"{name}: feature {index} spans {low:g} to {high:g} at a width of {width:g}, which "
                f"float32 cannot resolve; the limit is {MAX_FEATURE_VALUE:,} widths from zero, so "
                "use a larger width"
            )
        bounds.append((low / width, high / width))
    return bounds


def sample_positions(size: int, source_size: int, align_corners: bool) -> NDArray[np.float64]:
    """Where each of `size` points falls on an axis of `source_size` scores, as in PyTorch."""
    if align_corners:
        return np.arange(size, dtype=np.float64) * ((source_size - 1) / max(size - 1, 1))
    return np.clip((np.arange(size) + 0.5) * (source_size / size) - 0.5, 0, source_size - 1)


class Scores:
    """The unary term, as logits (negated energies) that the core reads tile by tile.

    Making one reads all its values once, and raises `ValueError` with the first bad place.
    Unless it says that it copies, it borrows its array, which must not change while in use.
    """

    def __init__(self, grid: Grid, num_labels: int, native: "core.Scores") -> None:
        self.grid = grid
        self.num_labels = num_labels
        self._native = native

    @classmethod
    def from_array(
        cls,
        grid: Grid,
        values: NDArray[Any],
        kind: Literal["logits", "probs", "energy"],
        *,
        positions: Sequence[NDArray[np.float64]] | None = None,
        copy: bool = False,
        threads: int | None = None,
        name: str = "scores",
    ) -> Self:
        """Scores from `values` (L, ...), which cover the grid's N points in any shape.

        With `positions` (see `sample_positions`), one array per grid axis, `values` has the
        grid's rank plus one and any size, and is interpolated linearly at those places.
        Probabilities are clipped to [1e-5, 1] after that. No L x N array is made unless `copy`.
        """
        check_size(grid.size, len(values))
        floats = as_float32(values)
        if positions is not None and tuple(map(len, positions)) != grid.shape:
            raise ValueError(f"positions must cover a grid of shape {grid.shape}")
        shape = _lift(grid.shape if positions is None else floats.shape[1:], 1)
        # Interpolation may pass over a bad value, and clipping may hide one.
        if positions is not None or kind == "probs":
            _check_scores(floats, kind, name)
        try:
            native = core.array_scores(
                grid._native,
                floats.reshape(len(floats), *shape),
                kind,
                None if positions is None else _lift(positions, np.zeros(1)),
                copy,
                thread_count(threads),
            )
        except FloatingPointError:
            _check_scores(floats, kind, name)
            impossible = np.all(floats == (np.inf if kind == "energy" else -np.inf), axis=0)
            place = (
                f"point {first_place(impossible)}" if impossible.any() else "a point between two"
            )
            raise ValueError(
                f"{name} makes every label impossible at {place}; leave one label finite there"
            ) from None
        return cls(grid, len(floats), native)

    @classmethod
    def from_labels(
        cls,
        grid: Grid,
        rows: NDArray[np.integer[Any]],
        num_labels: int,
        confidence: float,
        *,
        threads: int | None = None,
    ) -> Self:
        """Scores that give each point's label in `rows` (N values) the probability `confidence`.

        A value outside 0..num_labels-1, such as -1, means unknown: all labels are equally likely.
        """
        check_size(grid.size, num_labels)
        flat = np.ascontiguousarray(rows, np.int32).ravel()
        native = core.label_scores(
            grid._native, flat, num_labels, confidence, thread_count(threads)
        )
        return cls(grid, num_labels, native)


def _check_scores(values: Floats, kind: str, name: str) -> None:
    """Refuse NaN, and the infinity that would make a label infinitely likely."""
    extreme = -values.min() if kind == "energy" else values.max()
    if not extreme < np.inf:
        place = first_place(~((-values if kind == "energy" else values) < np.inf))
        raise ValueError(f"{name} holds {values[place]} at index {place}; replace it with a number")


class Term(NamedTuple):
    """A pairwise term, whose cost is `compatibility @ kernel.filter(Q)`.

    `compatibility` is the matrix mu as (L, L), used as given, or its diagonal as (L,). A Potts
    weight w is a diagonal of -w.
    """

    kernel: Kernel
    compatibility: NDArray[Any]


def _native_terms(terms: Sequence[Term], num_labels: int) -> list[tuple["core.Lattice", Floats]]:
    native = []
    for kernel, compatibility in terms:
        low, high = finite_range(compatibility, "the compatibility")
        if max(-low, high) > MAX_COST:
            raise ValueError(f"a weight of {max(-low, high):g} is beyond the limit, {MAX_COST:g}")
        matrix = as_float32(compatibility)
        if matrix.shape not in ((num_labels,), (num_labels, num_labels)):
            raise ValueError(f"a compatibility of shape {matrix.shape} needs {num_labels} labels")
        if matrix.ndim == 2 and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
            matrix = matrix.diagonal().copy()
        native.append((kernel._native, matrix.ravel()))
    return native


class Inference(NamedTuple):
    """What `infer` returns. Parts that were not asked for are None."""

    values: NDArray[Any]  # float32 (L, N), or uint16 (N,) for labels
    confidence: Floats | None  # (N,): each point's largest Q; not with logits
    history: Floats | None  # (iterations, L, N): the Q that each iteration filtered
    filtered_labels: int  # how many labels were ever filtered; fewer than L if some were skipped


def infer(
    scores: Scores,
    terms: Sequence[Term],
    iterations: int,
    output: Literal["probs", "logits", "labels"] = "probs",
    *,
    start: NDArray[Any] | None = None,
    confidence: bool = False,
    history: bool = False,
    exact: bool = False,
    threads: int | None = None,
) -> Inference:
    """Run mean field from Q = softmax(scores), or from `start` (L, N).

    `"logits"` are the last Z = scores - costs, before its softmax. Labels too faint to matter
    are not filtered, unless `exact`, `start`, `history` or `"logits"` asks for everything.
    """
    grid, num_labels = scores.grid, scores.num_labels
    values = grid._new(dtype=np.uint16) if output == "labels" else grid._new(num_labels)
    confidences = grid._new() if confidence and output != "logits" else None
    past = grid._new(iterations, num_labels) if history else None
    filtered_labels = core.infer(
        scores._native,
        _native_terms(terms, num_labels),
        iterations,
        None if start is None else as_float32(start),
        exact,
        values if output == "probs" else None,
        values if output == "logits" else None,
        values if output == "labels" else None,
        confidences,
        None if past is None else past.reshape(-1, grid.size),
        thread_count(threads),
    )
    return Inference(values, confidences, past, filtered_labels)


class Gradients(NamedTuple):
    """A loss's gradients, from `backward`."""

    scores: Floats  # (L, N), for the logits
    compatibilities: list[NDArray[np.float64]]  # per term: always the full (L, L), for mu
    steps: Floats | None  # (iterations, L, N): for the Z that each iteration produced


def backward(
    grid: Grid,
    terms: Sequence[Term],
    history: Floats,
    grad_logits: NDArray[Any],
    *,
    steps: bool = False,
    threads: int | None = None,
) -> Gradients:
    """Carry `grad_logits` (L, N), the gradient for the last Z, back through `infer`'s `history`.

    With `steps`, a term's features have the gradient
    `sum(kernel.feature_gradient(-mu.T @ steps[t], history[t]) for t in range(iterations))`.
    """
    num_labels = len(grad_logits)
    grad_scores = grid._new(num_labels)
    grad_compatibilities = np.empty((len(terms), num_labels, num_labels))
    grad_steps = grid._new(len(history), num_labels) if steps else None
    core.backward(
        grid._native,
        _native_terms(terms, num_labels),
        as_float32(history).reshape(-1, grid.size),
        as_float32(grad_logits),
        grad_scores,
        grad_compatibilities,
        None if grad_steps is None else grad_steps.reshape(-1, grid.size),
        thread_count(threads),
    )
    return Gradients(grad_scores, list(grad_compatibilities), grad_steps)
