"""Images of instance ids: the foreground is refined, and then shared out among the objects."""

from __future__ import annotations  # `help` would spell out NumPy's types.

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import first_place, real_array, whole_number
from pydcrf._base.errors import Fix, InputError
from pydcrf.inputs.placement import on_the_image
from pydcrf.inputs.runs import distinct, runs
from pydcrf.params import FIELDS, ParamsLike, as_params
from pydcrf.refinement.refiner import BorrowingRefiner
from pydcrf.refinement.solve import nearest_points

# An object that would keep less than this share of its points stays as it was.
_LEAST_SHARE = 0.15

Background = int | Literal["auto"] | None


def refine_instances(
    image: ArrayLike,
    instance_ids: ArrayLike,
    *,
    background: Background = "auto",
    params: ParamsLike = None,
    **arguments: Any,
) -> NDArray[Any]:
    """Refine the outlines of numbered objects, such as cells, without splitting or losing one.

    The foreground is refined as one class, and each of its pixels goes to the object that it was
    in or is nearest to. So the time does not grow with the number of objects, and the border
    between two that touch stays where it was. With no background, as in a panoptic map, it is
    those borders that move.

    Parameters
    ----------
    image : array
        As for `refine`, in 2-D or 3-D.
    instance_ids : array
        Whole numbers, at any resolution.
    background : int, None or "auto", default "auto"
        The id that is no object. By default it is 0, and ids that hold both 0 and -1 get an error.
    params : Params, str or path, optional
        For the foreground.
    **arguments
        `channel_axis`, `value_range`, `spacing`, `mask`, `extent`, `confidence`, `strength`,
        `threads` and the fields of `Params`, as for `refine`.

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
    extent, align_corners = arguments.pop("extent", None), arguments.pop("align_corners", False)
    refiner = BorrowingRefiner(image, **arguments)
    ids = ids.reshape(refiner.lay_out(ids, "labels", None, extent, "instance_ids").grid)
    ids = on_the_image(ids, refiner.shape, extent, align_corners, "instance_ids")
    blank = background_among(distinct(ids), background)
    prediction = refiner.prepare(
        labels=ids if blank is None else ids != blank, confidence=confidence
    )
    refined = refiner.run(prediction, setting)
    result = keep_objects(ids, refined, prediction.image.form.spacing, blank)
    return result if refiner.mask is None else np.where(refiner.mask, result, ids)


def background_among(present: NDArray[Any], said: Background) -> int | None:
    """The id of the background, or None if objects cover the image."""
    if said is None:
        return None
    if said == "auto" and 0 in present and -1 in present:
        raise InputError(
            "the ids hold both -1 and 0",
            Fix("background", -1, "if objects count from 0"),
            Fix("background", 0, "if -1 is an object"),
        )
    blank = 0 if said == "auto" else whole_number(said, "background", -(2**63), 2**64 - 1)
    return blank if blank in present else None


def keep_objects(
    ids: NDArray[Any], refined: NDArray[Any], spacing: Sequence[float], background: int | None
) -> NDArray[Any]:
    """The new ids, from the `refined` foreground or, with no background, the refined ids."""
    if background is None:
        return _without_crumbs(ids, refined, spacing)
    return share_among_objects(ids, refined, spacing, background)


def _without_crumbs(
    ids: NDArray[Any], refined: NDArray[Any], spacing: Sequence[float]
) -> NDArray[Any]:
    """Parts that broke off go to their neighbours, and what would all but vanish is put back."""
    from skimage.measure import label

    present, stays = distinct(ids), ids == refined
    pieces, parts = (label(np.searchsorted(present, each) + 1) for each in (ids, refined))
    count = int(parts.max()) + 1
    pairs, held = np.unique(
        pieces[stays].astype(np.int64) * count + parts[stays], return_counts=True
    )
    order, sizes = np.argsort(held, kind="stable"), np.bincount(pieces.ravel())
    best, kept = np.zeros((2, len(sizes)), np.intp)
    piece, part = np.divmod(pairs[order], count)
    best[piece], kept[piece] = part, held[order]
    is_main = np.isin(parts, best)
    if is_main.any() and not is_main.all():
        refined = refined[tuple(nearest_points(is_main, spacing))]
    return np.where((kept < _LEAST_SHARE * sizes)[pieces], ids, refined).astype(ids.dtype)


def require_whole(values: ArrayLike, name: str, otherwise: Fix) -> NDArray[Any]:
    """`values` as an array, which must hold whole numbers."""
    array = real_array(values, name)
    if array.dtype.kind == "f" and (bad := ~np.isfinite(array) | (array != np.rint(array))).any():
        place = first_place(bad)
        problem = f"{name} holds {array[place]} at index {place}"
        raise InputError(problem, "give whole numbers", otherwise)
    return array


def share_among_objects(
    ids: NDArray[Any], foreground: NDArray[np.bool_], spacing: Sequence[float], background: int = 0
) -> NDArray[Any]:
    """Give the points of `foreground` the ids of the objects that they were in, or are nearest to.

    Each connected piece of an object stays one piece, and one that would shrink to almost nothing
    stays as it was.
    """
    from scipy.ndimage import distance_transform_edt
    from skimage.measure import label

    starts, run_ids = runs(ids)
    numbers = np.where(run_ids == background, 0, np.searchsorted(np.unique(run_ids), run_ids) + 1)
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
    result = np.full(ids.shape, background, ids.dtype)
    result.put(points[is_kept], ids[sources][is_kept])
    return result
