"""The three learned matrices: their names, their conventions and Caffe's files."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pydcrf._base.checks import as_float32, one_of, real_array
from pydcrf._engine import MAX_COST, MAX_LABELS, Floats, check_costs

Convention = Literal["torch", "keras", "caffe"]
Weights = Mapping[str, Any] | Iterable[Any]

WEIGHT_NAMES = ("spatial_ker_weights", "bilateral_ker_weights", "compatibility_matrix")
_SIGNS = {"torch": 1, "keras": -1, "caffe": -1}

# Stricter than float(), which also reads "1_0", "nan" and digits of other scripts.
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MAX_PAR_BYTES = 2**21


def initial_weights(num_labels: int, diagonals: Iterable[float] = (3, 5, 1)) -> dict[str, Floats]:
    """Multiples of the identity by name; by default the PyTorch layer's."""
    matrices = (np.diag(np.full(num_labels, value, np.float32)) for value in diagonals)
    return dict(zip(WEIGHT_NAMES, matrices, strict=True))


def checked_matrices(values: Iterable[ArrayLike], num_labels: int | None = None) -> list[Floats]:
    """Float32 copies of the three matrices, which must be finite and (L, L)."""
    matrices = []
    for name, value in zip(WEIGHT_NAMES, values, strict=True):
        matrix = real_array(value, name)
        if matrix.ndim == 4 and matrix.shape[:2] == (1, 1):  # A Caffe blob.
            matrix = matrix[0, 0]
        num_labels = num_labels or max((*matrix.shape[:1], 1))
        if matrix.shape != (num_labels, num_labels):
            raise ValueError(
                f"{name} has shape {matrix.shape}, but {num_labels} labels need "
                f"{(num_labels, num_labels)}"
            )
        check_costs(matrix, name)
        matrices.append(as_float32(matrix).copy())
    return matrices


def convert_weights(
    weights: Weights, source: Convention, target: Convention, *, num_labels: int | None = None
) -> dict[str, Floats]:
    """Carry a layer's weights from one convention to another, so that its output is unchanged.

    Parameters
    ----------
    weights : mapping or sequence
        A mapping with keys that end in the three saved names, such as a whole network's
        `state_dict()`; or the three matrices in order, as from Keras's `get_weights()`. Each is
        (L, L), or a Caffe blob's (1, 1, L, L).
    source, target : str
        `"torch"` (which the NumPy layer shares), `"keras"` or `"caffe"`.
    num_labels : int, optional
        If given, the L that the matrices must have.

    Returns
    -------
    dict
        New float32 (L, L) arrays under `spatial_ker_weights`, `bilateral_ker_weights` and
        `compatibility_matrix`, in that order.

    Examples
    --------
    >>> weights = pydcrf.crfrnn.convert_weights([[[3]], [[5]], [[1]]], "torch", "keras")
    >>> weights["compatibility_matrix"].tolist()
    [[-1.0]]
    """
    sign = _SIGNS[one_of(source, _SIGNS, "source")] * _SIGNS[one_of(target, _SIGNS, "target")]
    matrices = checked_matrices(_in_order(weights), num_labels)
    matrices[-1] *= sign
    return dict(zip(WEIGHT_NAMES, matrices, strict=True))


def _in_order(weights: Weights) -> list[Any]:
    if isinstance(weights, Mapping):
        return [weights[_key_ending_in(name, weights)] for name in WEIGHT_NAMES]
    if isinstance(weights, str) or not isinstance(weights, Iterable):
        raise TypeError(f"weights must be a mapping or a list of matrices, not {weights!r}")
    values = list(weights)
    if len(values) != len(WEIGHT_NAMES):
        raise ValueError(
            f"weights has {len(values)} arrays; give these three: {', '.join(WEIGHT_NAMES)}"
        )
    return values


def _key_ending_in(name: str, keys: Iterable[str]) -> str:
    # TensorFlow appends ":0" to a variable's name.
    found = [key for key in keys if str(key).removesuffix(":0").endswith(name)]
    if len(found) != 1:
        raise ValueError(
            f"weights must have one key that ends in {name!r}, but has {found or 'none'}; "
            "pass the entries of one CRF-RNN layer"
        )
    return found[0]


def read_par_files(
    spatial: str | PathLike[str], bilateral: str | PathLike[str]
) -> dict[str, Floats]:
    """Read Caffe's `spatial.par` and `bilateral.par`: L numbers each, between white space.

    Parameters
    ----------
    spatial, bilateral : str or path
        The two files.

    Returns
    -------
    dict
        The three (L, L) matrices by name, in the `"caffe"` convention: the files' numbers as
        diagonals, and -I as the compatibility.

    Examples
    --------
    >>> np.savetxt("spatial.par", [3, 3])
    >>> np.savetxt("bilateral.par", [5, 4])
    >>> weights = pydcrf.crfrnn.read_par_files("spatial.par", "bilateral.par")
    >>> weights["bilateral_ker_weights"].tolist()
    [[5.0, 0.0], [0.0, 4.0]]
    """
    diagonals = [_read_par(Path(spatial)), _read_par(Path(bilateral))]
    if len(diagonals[0]) != len(diagonals[1]):
        raise ValueError(
            f"{spatial} has {len(diagonals[0])} numbers and {bilateral} has {len(diagonals[1])}; "
            "each must have one per label"
        )
    diagonals.append(np.full_like(diagonals[0], -1))
    return dict(zip(WEIGHT_NAMES, map(np.diag, diagonals), strict=True))


def _read_par(path: Path) -> Floats:
    advice = "a .par file is UTF-8 text with one number per label, such as 3 or 0.5, between spaces"
    if path.stat().st_size > _MAX_PAR_BYTES:
        raise ValueError(f"{path} is larger than {_MAX_PAR_BYTES:,} bytes; {advice}")
    words = path.read_text("utf-8-sig", errors="replace").split()
    if not 1 <= len(words) <= MAX_LABELS:
        raise ValueError(f"{path} has {len(words):,} entries, not 1 to {MAX_LABELS:,}; {advice}")
    for place, word in enumerate(words, 1):
        if not _DECIMAL.fullmatch(word):
            raise ValueError(f"{path}: entry {place}, {word[:40]!r}, is not a number; {advice}")
        if abs(float(word)) > MAX_COST:
            raise ValueError(f"{path}: entry {place}, {word[:40]}, is past the limit, {MAX_COST:g}")
    return np.array(words, np.float32)
