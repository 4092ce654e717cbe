"""The typed face of the C++ core. Every public interface is a thin layer on this module.

Arrays over points are C-contiguous float32 of shape (rows, N), with the N points in C order.
Calls release the GIL, long ones serve Ctrl-C, and all give the same bits for any thread count.
Objects are immutable, so threads may share them. They do not pickle: keep their inputs.
"""

from pydcrf._engine.grid import Floats, Grid, release_memory
from pydcrf._engine.inference import Gradients, Inference, Term, backward, cost_matrix, infer
from pydcrf._engine.kernel import Kernel, NormalizationType
from pydcrf._engine.limits import (
    MAX_COST,
    MAX_FEATURE_VALUE,
    MAX_FEATURES,
    MAX_LABELS,
    MAX_POINTS,
    MAX_TOLERANCE,
    check_costs,
    check_size,
)
from pydcrf._engine.scores import Scores, sample_positions

__all__ = [
    "MAX_COST",
    "MAX_FEATURES",
    "MAX_FEATURE_VALUE",
    "MAX_LABELS",
    "MAX_POINTS",
    "MAX_TOLERANCE",
    "Floats",
    "Gradients",
    "Grid",
    "Inference",
    "Kernel",
    "NormalizationType",
    "Scores",
    "Term",
    "backward",
    "check_costs",
    "check_size",
    "cost_matrix",
    "infer",
    "release_memory",
    "sample_positions",
]
