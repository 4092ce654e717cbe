"""A COCO annotation's `segmentation`, to a mask and back in the same form."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.extras import import_extra
from pydcrf._base.lazy import Shape
from pydcrf.inputs.runs import runs

# Each number is up to six characters that say "go on", and one that ends it.
_COMPRESSED = re.compile(r"(?:[P-o]{0,6}[0-O])+")
# How far a polygon may stray from the outline, in pixels. Below 0.71 it follows every stair.
_TOLERANCES = (1.0, 0.75, 0.5, 0.0)
# Small and thin objects get the finer ones, so that they keep this overlap with their masks.
_LEAST_OVERLAP = 0.93


def codec() -> Any:
    """pycocotools' functions for masks."""
    import_extra("pycocotools", "coco", "this is a COCO file")
    return import_extra("pycocotools.mask", "coco", "this is a COCO file")


def opencv() -> Any:
    return import_extra("cv2", "opencv", "it holds polygons", "opencv-python-headless")


def decode(segmentation: Any, shape: Shape) -> NDArray[np.bool_]:
    """The mask. pycocotools trusts its input, so all that could mislead it is refused here."""
    if isinstance(segmentation, list):
        return _pixels(_drawn([_checked_polygon(part, shape) for part in segmentation], shape))
    if not isinstance(segmentation, dict) or not {"size", "counts"} <= segmentation.keys():
        raise ValueError("its segmentation is neither a list of polygons nor a run-length code")
    size, counts = segmentation["size"], segmentation["counts"]
    if size != list(shape):
        raise ValueError(f"its mask has the size {size}, but the image has {list(shape)}")
    lengths = np.array(_expanded(counts) if isinstance(counts, str) else counts)
    is_whole = lengths.ndim == 1 and lengths.dtype.kind in "if" and np.all(lengths == lengths // 1)
    if not is_whole or lengths.min(initial=0) < 0 or lengths.sum(dtype=float) != np.prod(shape):
        raise ValueError("its run lengths do not add up to the image")
    code = {"size": list(shape), "counts": lengths.astype(int).tolist()}
    return _pixels(codec().frPyObjects(code, *shape))


def _expanded(counts: str) -> list[int]:
    """The run lengths in a compressed code: five bits a character, less the last run but one."""
    if not _COMPRESSED.fullmatch(counts):
        raise ValueError("its run-length code is damaged")
    lengths: list[int] = []
    value = shift = 0
    for byte in counts.encode():
        bits = byte - ord("0")
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            value -= bool(bits & 16) << shift
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths


def _checked_polygon(part: Any, shape: Shape) -> list[float]:
    if not isinstance(part, list) or not all(type(value) in (int, float) for value in part):
        raise ValueError("each of its polygons must be a list of numbers: x, y, x, y and so on")
    if len(part) < 6 or len(part) % 2:
        raise ValueError(f"a polygon has {len(part)} numbers, but needs three or more x, y pairs")
    if not all(-max(shape) <= value <= 2 * max(shape) for value in part):
        raise ValueError("a polygon has a corner far outside the image")
    return part


def _drawn(polygons: list[list[float]], shape: Shape) -> Any:
    return codec().merge(codec().frPyObjects(polygons, *shape))


def _pixels(code: Any) -> NDArray[np.bool_]:
    return np.ascontiguousarray(codec().decode(code)).view(bool)


def encode(mask: NDArray[np.bool_], like: Any) -> dict[str, Any]:
    """The `segmentation`, `area` and `bbox` of a mask that is not empty, in the form of `like`."""
    segmentation: Any
    code = codec().encode(np.asfortranarray(mask).view(np.uint8))
    if isinstance(like, list):
        segmentation, code = _polygons(mask, code)
    elif isinstance(like["counts"], str):
        segmentation = {**like, "counts": code["counts"].decode()}
    else:
        starts, values = runs(mask.T)
        lengths = np.diff(starts, append=mask.size).tolist()
        segmentation = {**like, "counts": [0] * int(values[0]) + lengths}
    area, box = int(codec().area(code)), codec().toBbox(code).tolist()
    return {"segmentation": segmentation, "area": area, "bbox": box}


def _polygons(mask: NDArray[np.bool_], code: Any) -> tuple[list[list[float]], Any]:
    """The simplest polygons that draw nearly this mask, and the code of what they draw."""
    cv2 = opencv()
    left, top, width, height = codec().toBbox(code).astype(int)
    # At half steps, a contour runs along the pixels' edges rather than through their centres.
    fine = np.zeros((2 * height + 1, 2 * width + 1), np.uint8)
    fine[1::2, 1::2] = mask[top : top + height, left : left + width]
    fine = cv2.dilate(fine, np.ones((3, 3), np.uint8))
    contours, (tree,) = cv2.findContours(fine, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for first in range(len(_TOLERANCES)):
        rings = [_simplified(contour, _TOLERANCES[first:]) for contour in contours]
        outer = {n: ring for n, ring in enumerate(rings) if tree[n, 3] < 0}
        for ring, parent in zip(rings, tree[:, 3], strict=True):
            if parent >= 0:
                outer[parent] = _with_hole(outer[parent], ring)
        polygons = [(ring / 2 + (left, top)).ravel().tolist() for ring in outer.values()]
        drawn = _drawn(polygons, mask.shape)
        if codec().iou([drawn], [code], [0])[0, 0] >= _LEAST_OVERLAP:
            break
    return polygons, drawn


def _simplified(contour: NDArray[Any], tolerances: tuple[float, ...]) -> NDArray[Any]:
    """The corners at the first tolerance that keeps the area, so that no thin part collapses."""
    cv2 = opencv()
    for tolerance in tolerances:
        ring = cv2.approxPolyDP(contour, 2 * tolerance, True)
        if cv2.contourArea(ring) >= _LEAST_OVERLAP * cv2.contourArea(contour):
            break
    return ring[:, 0]


def _with_hole(ring: NDArray[Any], hole: NDArray[Any]) -> NDArray[Any]:
    """One ring that goes round the hole by a cut of no width, since COCO has no inner rings."""
    at = int(np.square(ring - hole[0], dtype=float).sum(axis=1).argmin())
    return np.concatenate([ring[: at + 1], hole, hole[:1], ring[at:]])
