"""nnU-Net's scores. Its reorienting readers turn its labels back, but leave the scores in RAS."""

import json
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Fix, InputError, naming
from pydcrf._base.lazy import without
from pydcrf.io.formats import ITK, NIFTI, FilePath, read_raster, split_suffix, suffix_of
from pydcrf.io.formats.raster import Raster, Turn
from pydcrf.io.thresholds import OWN_LABELS_ODDS

_AS_IT_READS = Turn((2, 1, 0), ())


def plans_beside(scores: FilePath) -> list[Path]:
    """The `plans.json` that names the reader behind these scores, if there is one."""
    plans = Path(scores).parent / "plans.json"
    return [plans] if suffix_of(scores) == ".npz" and plans.is_file() else []


def turned_back(scores: Raster, path: FilePath, image: Raster, is_ras: bool) -> Raster:
    """`scores`, laid as the image is if they are in RAS: by `is_ras`, the plans or the case."""
    is_scan = image.family == "scan" and len(image.spacing or ()) == 3
    if not (scores.is_nnunets and image.place and is_scan):
        return scores
    reader = _reader(path)
    # ITK uses the qform unless the sform is in the scanner's own space, and nibabel the sform.
    header = image.place.stated
    by_qform = "SimpleITK" in (reader or "") and header is not None and header["sform_code"] != 1
    turn = _from_ras(image.place.affines[-1 if by_qform else 0])
    if not is_ras and turn != _AS_IT_READS:
        is_ras = reader.endswith("WithReorient") if reader else _is_shown(turn, scores, path, image)
    if not is_ras:
        return scores
    return replace(scores, pixels=np.flip(scores.pixels, turn.flipped), turned=turn)


def _reader(scores: FilePath) -> str | None:
    for plans in plans_beside(scores):
        with naming(f"cannot read {plans}"):
            fields = json.loads(plans.read_bytes())
        return fields.get("image_reader_writer") if isinstance(fields, dict) else None
    return None


def _from_ras(affine: NDArray[np.float64]) -> Turn:
    """How scores of (class, S, A, R) lie on the image that has this affine."""
    cosines = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    nearest = max(permutations(range(3)), key=lambda to: np.sum(cosines[to, range(3)] ** 2))
    order = tuple(2 - world for world in nearest)
    return Turn(order, tuple(1 + order[a] for a in range(3) if cosines[nearest[a], a] < 0))


def _is_shown(turn: Turn, scores: Raster, path: FilePath, image: Raster) -> bool:
    """Whether their shape, or else nnU-Net's own labels of this case, show scores so turned."""
    grid, shape = scores.pixels.shape[1:], without(image.pixels.shape, image.band_axis)
    ways = [way for way in (turn, _AS_IT_READS) if tuple(grid[a] for a in way.order) == shape]
    if len(ways) < 2:
        return ways == [turn]
    beside = (Path(split_suffix(path)[0] + suffix) for suffix in NIFTI + ITK)
    if own := next(filter(Path.is_file, beside), None):
        labels, best = read_raster(own, "truth").pixels, scores.pixels.argmax(0, keepdims=True)
        turned, plain = (_differing(labels, best, way) for way in ways)
        if OWN_LABELS_ODDS * min(turned, plain) <= max(turned, plain):
            return turned < plain
    raise InputError(
        "nnU-Net may have reoriented its scores, and no labels beside them show whether it did",
        "put nnU-Net's plans.json beside them",
        Fix("axis_order", "reversed", "if they are the image's own (z, y, x), as by default"),
        Fix("axis_order", "ras", "if its reader's name ends in WithReorient"),
    )


def _differing(labels: NDArray[Any], best: NDArray[Any], turn: Turn) -> float:
    laid = np.flip(best, turn.flipped)[0].transpose(turn.order)
    return float(np.count_nonzero(laid != labels)) if laid.shape == labels.shape else np.nan
