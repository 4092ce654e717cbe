"""Maps that each cover their own box, as a detector's do, laid on the whole image."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import real_array
from pydcrf._base.errors import InputError
from pydcrf._base.lazy import Shape, resampled
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.placement import nearest, positions
from pydcrf.inputs.scores import LEAST_PROBABILITY

_SUREST_LOGIT = -math.log(LEAST_PROBABILITY)


def checked_boxes(boxes: ArrayLike, count: int, shape: Shape) -> NDArray[np.float64]:
    """`boxes` as (N, 4), for `count` maps on an image of `shape`."""
    corners = real_array(boxes, "boxes").astype(float)
    if len(shape) != 2:
        raise InputError(f"are for 2-D images, not one of {shape}", about="boxes")
    if corners.size != 4 * count or (count and corners.shape[-1] != 4):
        problem = f"has the shape {corners.shape}, but {count} masks need ({count}, 4)"
        raise InputError(problem, "give x0, y0, x1, y1 for each", about="boxes")
    corners = corners.reshape(count, 4)
    is_box = np.isfinite(corners).all(1) & (corners[:, :2] <= corners[:, 2:]).all(1)
    if not is_box.all():
        problem = f"holds {corners[is_box.argmin()].tolist()} in row {is_box.argmin()}"
        raise InputError(problem, "give x0, y0, x1, y1, not a width and a height", about="boxes")
    if count and 0 < corners.max() <= 1 < min(shape) and np.any(corners % 1):
        raise InputError("all lie within 0..1", "give them in the image's pixels", about="boxes")
    return corners


def pasted(
    values: NDArray[Any], kind: Kind, box: NDArray[np.float64], shape: Shape, align_corners: bool
) -> NDArray[Any]:
    """One map at the pixels whose centres are in its box, and background at the others."""
    outside = -_SUREST_LOGIT if kind == "logits" else 0
    whole = np.full(shape, outside, bool if kind == "labels" else np.float32)
    extent = (box[1], box[3]), (box[0], box[2])
    ends = np.ceil(np.subtract(extent, 0.5)).clip(0, np.array(shape)[:, None]).astype(int)
    if np.any(ends[:, 0] == ends[:, 1]):
        return whole
    window = tuple(slice(start, stop) for start, stop in ends)
    everywhere = positions(shape, values.shape, extent, align_corners) or ()
    places = [along[span] for along, span in zip(everywhere, window, strict=True)]
    if kind == "labels":
        whole[window] = resampled(values, nearest(places))
        return whole
    values = np.nan_to_num(values.astype("f4"), nan=np.nan, posinf=1e30, neginf=-1e30)
    for along in places:  # Each turn interpolates the rows, and swaps the axes.
        low = along.astype(np.intp)
        weights = (along - low).astype("f4")[:, None]
        values = (values[low] * (1 - weights) + values.take(low + 1, 0, mode="clip") * weights).T
    whole[window] = values
    return whole
