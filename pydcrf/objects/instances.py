"""Images of instance ids: the foreground is refined, and then shared out among the objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import first_place, real_array
from pydcrf._base.errors import Fix, InputError
from pydcrf.inputs.runs import runs
from pydcrf.params import FIELDS, ParamsLike, as_params
from pydcrf.refinement.refiner import BorrowingRefiner

# An object that would keep less than this share of its points stays as it was.
_LEAST_SHARE = 0.15


def refine_instances(
    image: ArrayLike, instance_ids: ArrayLike, *, params: ParamsLike = None, **arguments: Any
) -> NDArray[Any]:
    """Refine the outlines of numbered objects, such as cells, without splitting or losing one.

    The foreground is refined as one class, and each of its points goes to the object that it was
    in or is nearest to. So the time does not grow with the number of objects, and the border
    between two that touch stays where it was.

    Parameters
    ----------
    image : array
        As for `refine`, in 2-D or 3-D.
    instance_ids : array of the image's spatial shape
        Whole numbers. 0 is the background.
    params : Params, str or path, optional
        For the foreground.
    **arguments
        `channel_axis`, `value_range`, `spacing`, `mask`, `confidence`, `strength`, `threads` and
        the fields of `Params`, as for `refine`.

    Returns
    -------
    numpy.ndarray
        The same ids, in the same dtype.

    Examples
    --------
    >>> image = np.repeat([[0] * 12 + [200] * 14 + [0] * 14], 40, axis=0)
    >>> ids = np.repeat([[0] * 10 + [7] * 18 + [0] * 12], 40, axis=0)
    >>> pydcrf.refine_instances(image, ids)[0, 8:16]
    array([0, 0, 0, 0, 7, 7, 7, 7])
    """
    ids = require_whole(instance_ids, "instance_ids", Fix("pydcrf.refine", when="for a soft mask"))
    setting = as_params(params, **{key: arguments.pop(key) for key in FIELDS if key in arguments})
    confidence = arguments.pop("confidence", None)
    refiner = BorrowingRefiner(image, **arguments)
    try:
        prediction = refiner.prepare(labels=ids != 0, confidence=confidence)
    except ValueError as error:
        if not str(error).startswith("labels has the shape"):
            raise
        advice = ", or use pydcrf.refine_masks for a stack" * (ids.ndim > 2)
        raise ValueError(f"instance_ids{str(error).removeprefix('labels')}{advice}") from None
    form, ids = prediction.image.form, ids.reshape(refiner.shape)
    foreground = refiner.run(prediction, setting)
    result = share_among_objects(ids, foreground, form.spacing)
    return result if refiner.mask is None else np.where(refiner.mask, result, ids)


def require_whole(values: ArrayLike, name: str, otherwise: Fix) -> NDArray[Any]:
    """`values` as an array, which must hold whole numbers."""
    array = real_array(values, name)
    if array.dtype.kind == "f" and (bad := ~np.isfinite(array) | (array != np.rint(array))).any():
        place = first_place(bad)
        problem = f"{name} holds {array[place]} at index {place}"
        raise InputError(problem, "give whole numbers", otherwise)
    return array


def share_among_objects(
    ids: NDArray[Any], foreground: NDArray[np.bool_], spacing: Sequence[float]
) -> NDArray[Any]:
    """Give the points of `foreground` the ids of the objects that they were in, or are nearest to.

    Each connected piece of an object stays one piece, and one that would shrink to almost nothing
    stays as it was.
    """
    from scipy.ndimage import distance_transform_edt
    from skimage.measure import label

    starts, run_ids = runs(ids)
    numbers = np.where(run_ids == 0, 0, np.searchsorted(np.unique(run_ids), run_ids) + 1)
    rows = np.repeat(numbers.astype(np.int32), np.diff(starts, append=ids.size))
    pieces, count = label(rows.reshape(ids.shape), return_num=True)
    if not count:
        return ids.copy()
    # Objects cover little of most images, so the bookkeeping is on their points alone.
    was_inside = pieces > 0
    points = np.flatnonzero(was_inside | foreground)
    nearest = distance_transform_edt(
        ~was_inside, spacing, return_distances=False, return_indices=True
    )
    sources = tuple(axis.take(points) for axis in nearest)
    piece, were_inside = pieces[sources], was_inside.take(points)
    rows[points] = owner = piece * foreground.take(points)
    parts, part_count = label(rows.reshape(ids.shape), return_num=True)
    part, owner_of = parts.take(points), np.zeros(part_count + 1, np.intp)
    owner_of[part] = owner
    # Of an object's parts, the one that holds the most of its former self is kept.
    held = np.bincount(part[were_inside], minlength=part_count + 1)
    order = np.argsort(held, kind="stable")
    best = np.zeros(count + 1, np.intp)
    best[owner_of[order]] = order
    is_lost = (best == 0) | (held[best] < _LEAST_SHARE * np.bincount(piece[were_inside]))
    is_kept = np.where(is_lost[piece], were_inside, part == best[piece])
    result = np.zeros(ids.shape, ids.dtype)
    result.put(points[is_kept], ids[sources][is_kept])
    return result
