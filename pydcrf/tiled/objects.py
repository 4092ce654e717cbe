"""Masks and instances, block by block. Both take the `sample` of a `pydcrf.io.Pair`."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from pydcrf._base.lazy import pointwise, read_window
from pydcrf.inputs.image import ImageForm
from pydcrf.objects.instances import keep_objects
from pydcrf.params import Params
from pydcrf.refinement.bands import sample_windows
from pydcrf.tiled.arrays import refine_tiled
from pydcrf.tiled.blocks import in_blocks

# An object is kept in one piece as far as a block sees it.
_OVERLAP_IN_CHORDS, _LEAST_OVERLAP = 4, 32


def tiled_masks(class_axis: int | None, **sample: Any) -> da.Array:
    """A stack of 0 and 1, or of probabilities, with the masks along `class_axis`."""
    (name,) = {"logits", "probs", "masks"} & sample.keys()
    stack, results = sample.pop(name), []
    for index in range(1 if class_axis is None else stack.shape[class_axis]):
        one = stack
        if class_axis is not None:
            one = pointwise(partial(np.take, indices=index, axis=class_axis), (stack, class_axis))
        given = {name: one}
        if name == "masks":
            given = {"labels": pointwise(np.rint, (one, None)), "num_labels": 2}
        found = refine_tiled(**sample, **given)
        if sample["output"] == "labels":
            results.append(found.astype(np.uint8))
        else:
            results.append(found[1] if name == "masks" else found)
    return results[0] if class_axis is None else da.stack(results, class_axis)


def tiled_instances(
    labels: Any, ignore: None, background: int | None, params: Params, **sample: Any
) -> da.Array:
    """The refined instance ids."""
    form = ImageForm(labels.shape, None, 1, (), sample["spacing"])
    given = labels
    if background is not None:
        given = pointwise(partial(np.not_equal, background), (labels, None))
    foreground = refine_tiled(**sample, labels=given, params=params)
    ids = in_blocks(labels, foreground.chunksize)
    chord = 0 if background is None else _mean_chord(labels, form.fine_axes, background)
    reach = max(_OVERLAP_IN_CHORDS * chord, _LEAST_OVERLAP)
    lengths = zip(form.spacing, labels.shape, strict=True)
    depth = tuple(min(math.ceil(reach * min(form.spacing) / step), size) for step, size in lengths)
    share = partial(keep_objects, spacing=form.spacing, background=background)
    shared = da.map_overlap(share, ids, foreground, depth=depth, boundary="none", dtype=ids.dtype)
    if sample["mask"] is not None:
        shared = da.where(in_blocks(sample["mask"], ids.chunksize), shared, ids)
    return shared.rechunk(ids.chunks)


def _mean_chord(ids: Any, axes: list[int], background: int) -> float:
    """The mean length, in points, of a line's way through an object."""
    inside = entries = 0
    for window in sample_windows(ids.shape):
        part = read_window(ids, window)
        for axis in axes:
            along = np.moveaxis(part, axis, 0)
            inside += int(np.count_nonzero(along != background))
            entries += int(np.count_nonzero((along[1:] != along[:-1]) & (along[1:] != background)))
    return inside / max(entries, 1)
