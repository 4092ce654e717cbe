"""Images of instance ids: the foreground is refined, and then shared out among the objects."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import first_place, real_array
from pydcrf._base.lazy import read_window
from pydcrf.params import FIELDS, Params, ParamsLike, as_setting, settle
from pydcrf.refinement.bands import sample_windows
from pydcrf.refinement.census import runs
from pydcrf.refinement.image import ImageForm
from pydcrf.refinement.refiner import BorrowingRefiner

# An object that would keep less than this share of its points stays as it was.
_LEAST_SHARE = 0.15
# The default's widths are for objects of about this mean chord, in points.
_USUAL_CHORD = 18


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
        For the foreground. By default its widths follow the size of the objects.
    **arguments
        `channel_axis`, `value_range`, `spacing`, `mask`, `confidence`, `threads` and the fields
        of `Params`, as for `refine`.

    Returns
    -------
    numpy.ndarray
        The same ids, in the same dtype.

    Examples
    --------
    >>> image = np.repeat([[0, 0, 200, 200, 200, 0, 0, 0, 0, 0]], 10, axis=0)
    >>> pydcrf.refine_instances(image, np.repeat([[0, 0, 7, 7, 7, 7, 0, 0, 0, 0]], 10, axis=0))[0]
    array([0, 0, 7, 7, 7, 0, 0, 0, 0, 0])
    """
    ids = real_array(instance_ids, "instance_ids")
    if ids.dtype.kind == "f" and (bad := ~np.isfinite(ids) | (ids != np.rint(ids))).any():
        place = first_place(bad)
        raise ValueError(f"instance_ids holds {ids[place]} at index {place}; ids are whole numbers")
    setting = as_setting(params, **{key: arguments.pop(key) for key in FIELDS if key in arguments})
    confidence = arguments.pop("confidence", None)
    refiner = BorrowingRefiner(image, **arguments)
    prediction = refiner.prepare(labels=ids != 0, confidence=confidence)
    form = prediction.image.form
    foreground = refiner.run(prediction, settle(setting, lambda: instance_default(ids, form)))
    result = share_among_objects(ids, foreground, form.spacing)
    return result if refiner.mask is None else np.where(refiner.mask, result, ids)


def mean_chord(ids: Any, axes: Sequence[int]) -> float:
    """The mean length, in points, of a line's way through an object."""
    inside = entries = 0
    for window in sample_windows(ids.shape):
        part = read_window(ids, window)
        for axis in axes:
            along = np.moveaxis(part, axis, 0)
            inside += int(np.count_nonzero(along))
            entries += int(np.count_nonzero((along[1:] != along[:-1]) & (along[1:] != 0)))
    return inside / entries if entries else _USUAL_CHORD


def instance_default(ids: Any, image: ImageForm) -> Params:
    """Parameters that suit these objects. They were chosen on nuclei."""
    half_octaves = round(2 * math.log2(mean_chord(ids, image.fine_axes) / _USUAL_CHORD))
    length = 2 ** (min(max(half_octaves, -1), 4) / 2) * min(
        image.spacing[a] for a in image.fine_axes
    )
    return Params(
        5,
        3 * length,
        1,
        5 * length,
        7.5,
        7,
        bilateral_contrast=0.63,
        channels="balanced",
        smoothing=1,
    )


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
    numbers = np.searchsorted(np.unique(run_ids), run_ids)
    rows = np.repeat(np.where(run_ids == 0, 0, numbers + 1), np.diff(starts, append=ids.size))
    pieces, count = label(rows.reshape(ids.shape), return_num=True)
    if not count:
        return ids.copy()
    nearest = distance_transform_edt(
        pieces == 0, spacing, return_distances=False, return_indices=True
    )
    owners = pieces[tuple(nearest)] * foreground
    parts, part_count = label(owners, return_num=True)
    owner_of = np.zeros(part_count + 1, np.intp)
    owner_of[parts] = owners
    # Of an object's parts, the one that holds the most of its former self is kept.
    held = np.bincount(parts[pieces > 0], minlength=part_count + 1)
    order = np.argsort(held, kind="stable")
    best = np.zeros(count + 1, np.intp)
    best[owner_of[order]] = order
    is_lost = (best == 0) | (held[best] < _LEAST_SHARE * np.bincount(pieces.ravel()))
    is_kept = np.zeros(part_count + 1, bool)
    is_kept[best[~is_lost]] = True
    owners = np.where(is_lost[pieces] & (pieces > 0), pieces, owners * is_kept[parts])
    id_of = np.zeros(count + 1, ids.dtype)
    id_of[pieces] = ids
    return id_of[owners]
