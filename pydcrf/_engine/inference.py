"""Mean field, and its gradients."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32, finite_range
from pydcrf._engine.grid import Floats, Grid
from pydcrf._engine.kernel import Kernel
from pydcrf._engine.limits import MAX_COST, MAX_TOLERANCE
from pydcrf._engine.native import core
from pydcrf._engine.scores import Scores
from pydcrf._engine.threads import thread_count


def cost_matrix(compat: NDArray[Any], num_labels: int) -> NDArray[Any]:
    """The matrix mu (L, L) that `compat` stands for, or just its diagonal (L,)."""
    if compat.ndim == 0:
        return np.full(num_labels, -compat)
    return (compat + compat.T) / 2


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
    best: NDArray[np.uint16] | None  # (N,): the label that has it
    history: Floats | None  # (iterations, L, N): the Q that each iteration filtered
    point_share: float  # of N x iterations, how many points were computed
    value_share: float  # the same of L x N x iterations; both are 1 if nothing was skipped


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
    tolerance: float = 1.0,
    threads: int | None = None,
) -> Inference:
    """Run mean field from Q = softmax(scores), or from `start` (L, N).

    `"logits"` are the last Z = scores - costs, before its softmax. Points and labels that cannot
    change are skipped, unless `exact`, `start`, `history` or `"logits"` asks for everything.
    `tolerance` multiplies the error that skipping may cause; at 1 results count as pydensecrf's.
    """
    if not 0 < tolerance <= MAX_TOLERANCE:
        raise ValueError(f"tolerance must be above 0 and at most {MAX_TOLERANCE}, not {tolerance}")
    grid, num_labels = scores.grid, scores.num_labels
    values = grid._new(dtype=np.uint16) if output == "labels" else grid._new(num_labels)
    confidences = grid._new() if confidence and output != "logits" else None
    best = values if output == "labels" else None
    if best is None and confidences is not None:
        best = grid._new(dtype=np.uint16)
    past = grid._new(iterations, num_labels) if history else None
    shares = core.infer(
        scores._native,
        _native_terms(terms, num_labels),
        iterations,
        None if start is None else as_float32(start),
        0.0 if exact else tolerance,
        values if output == "probs" else None,
        values if output == "logits" else None,
        best,
        confidences,
        None if past is None else past.reshape(-1, grid.size),
        thread_count(threads),
    )
    return Inference(values, confidences, best, past, *shares)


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
