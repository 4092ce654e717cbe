# The interface of every `_core_*` module.

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Terms: TypeAlias = Sequence[tuple[Lattice, _Array]]

def cpu_quota() -> float: ...
def look_up(table: _Array, width: int, keys: _Array, out: _Array) -> None: ...
def mean_squares(lines: _Array) -> tuple[float, float]: ...
def release_idle_memory() -> None: ...

class Tiling:
    def __init__(self, shape: Sequence[int], mask: _Array | None) -> None: ...

class Lattice:
    def __init__(
        self,
        tiling: Tiling,
        axes: int,
        origin: Sequence[int],
        channels: _Array,
        widths: Sequence[float],
        normalization: int,
        threads: int,
    ) -> None: ...
    @property
    def num_vertices(self) -> int: ...
    def filter(self, values: _Array, transpose: bool, result: _Array, threads: int) -> None: ...
    def feature_gradient(
        self, left: _Array, right: _Array, result: _Array, threads: int
    ) -> None: ...

class Scores: ...

def array_scores(
    tiling: Tiling,
    values: _Array,
    kind: str,
    positions: Sequence[_Array] | None,
    copy: bool,
    threads: int,
) -> Scores: ...
def label_scores(
    tiling: Tiling,
    rows: _Array,
    labels: int,
    confidence: float,
    threads: int,
) -> Scores: ...
def infer(
    scores: Scores,
    terms: _Terms,
    iterations: int,
    start: _Array | None,
    tolerance: float,
    marginals: _Array | None,
    logits: _Array | None,
    labels: _Array | None,
    confidence: _Array | None,
    history: _Array | None,
    threads: int,
) -> tuple[float, float]: ...
def backward(
    tiling: Tiling,
    terms: _Terms,
    history: _Array,
    grad_logits: _Array,
    grad_scores: _Array,
    grad_mu: _Array,
    grad_steps: _Array | None,
    threads: int,
) -> None: ...

class PooledFloats:
    def __init__(self, shape: tuple[int, ...], size: int, typestr: str) -> None: ...

def raise_labels(logits: _Array, labels: _Array, threads: int) -> None: ...

class NeighbourField:
    history_size: int
    def __init__(self, model: Any, labels: int, *arguments: Any) -> None: ...
    def infer(self, unary: _Array, mus: _Array, *arguments: Any) -> None: ...
    def backward(self, mus: _Array, history: _Array, *arguments: Any) -> None: ...

class Resampling:
    def __init__(
        self, shape: Sequence[int], places: Sequence[_Array], transposed: bool
    ) -> None: ...
    def apply(
        self, values: _Array, factor: float, adds: bool, result: _Array, threads: int
    ) -> None: ...

def energies(tiling: Tiling, pick: Resampling, shrink: Resampling, *arguments: Any) -> None: ...

class CellImage:
    def __init__(self, shape: Any, steps: Any, channels: Any, mask: Any, matrix: Any) -> None: ...
    def pool(self, features: _Array, threads: int) -> None: ...
    def find_occupied(self, occupied: _Array) -> None: ...

class Balance:
    def __init__(self, channels: int) -> None: ...
    def sample(
        self, image: CellImage, axes: Sequence[int], points: _Array, covariance: _Array | None
    ) -> bool: ...
    def find_matrix(
        self, variances: _Array, axes: _Array, edge_width: float, matrix: _Array
    ) -> int: ...

USUAL_DIFFERENCE: float
MOST_COMPONENTS: int
RUNG_OFFSETS: tuple[int, ...]

class Prediction:
    def __init__(self, shape: Any, winners: _Array, mask: Any, bias: Sequence[float]) -> None: ...
    def set_margins(self, margin: float, guessed_margin: float, guessed: Any) -> None: ...
    def set_scores(self, values: _Array, shape: Any, kind: str, positions: Any) -> None: ...
    def find_winners(self, threads: int) -> None: ...
    def territories(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]: ...
    def trace(
        self, image: _Array, axes: Sequence[int], most: int, threads: int
    ) -> tuple[int, bytes, float, float, float, list[float], float, float]: ...
    def solve(self, image: CellImage, *arguments: Any) -> int: ...

class CellScores:
    first_labels: list[int]
    def __init__(self, prediction: Prediction, steps: Any, latitude: Any) -> None: ...
    def fill(self, unary: _Array, is_open: _Array, threads: int) -> None: ...
    def return_to_points(self, image: CellImage, *arguments: Any) -> None: ...
