"""`refine_masks`: any number of independent foregrounds in one image."""

import copy
import math
from contextlib import closing
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import real_array, whole_number
from pydcrf._base.errors import Doubt, Fix, InputError, naming
from pydcrf._base.ordered import map_in_order
from pydcrf._base.progress import with_progress
from pydcrf.inputs.arguments import PREDICTION_KEYS, Kind
from pydcrf.inputs.placement import Fit, as_extent, covered_shape, grid_fit, require_shape
from pydcrf.inputs.prediction import only_prediction
from pydcrf.objects.instances import require_whole
from pydcrf.objects.nearby import box_around, refine_within, worthwhile
from pydcrf.params import ParamsLike
from pydcrf.refinement.planner import WholePrediction
from pydcrf.refinement.refiner import BorrowingRefiner, Refiner
from pydcrf.refinement.solve import Output, check_output, solve


def refine_masks(
    image: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
    masks: ArrayLike | None = None,
    params: ParamsLike = None,
    output: Output = "labels",
    class_axis: int | None = None,
    threads: int | None = None,
    progress: bool = True,
    **arguments: Any,
) -> NDArray[Any]:
    """Refine a stack of masks, each as its own foreground, so that they may overlap.

    Each result is that of `refine` on its map alone. A small mask in a large image is refined
    within a box around it, which under a preset leaves about one pixel in 100,000 different.

    Parameters
    ----------
    image : array
        As for `refine`.
    logits, probs : array of shape (N, h, w) or (N, 1, h, w), optional
        A map for each mask, at any resolution, as SAM or a multi-label network gives. In a volume
        they have one more axis. N may be 0.
    masks : array of shape (N, H, W), optional
        Hard masks, which are true where they are not zero. Give one of the three.
    params : Params, str or path, optional
        As for `refine`.
    output : {"labels", "probs"}, default "labels"
        What to return.
    class_axis : int, optional
        The axis that counts the masks, if it is not the first.
    threads : int, optional
        By default the cores that this process may use.
    progress : bool, default True
        Whether a terminal gets a progress bar once this has taken a second.
    **arguments
        The other arguments of `refine`, such as `strength`, `extent` or `spacing`.

    Returns
    -------
    numpy.ndarray of shape (N, H, W)
        Booleans, or float32 probabilities.

    Examples
    --------
    >>> image = np.repeat([[0] * 13 + [255] * 19], 32, axis=0)
    >>> pydcrf.refine_masks(image, probs=[[[0.2, 0.8]], [[0.9, 0.9]]])[:, 0, 10:18].astype(int)
    array([[0, 0, 0, 1, 1, 1, 1, 1],
           [1, 1, 1, 1, 1, 1, 1, 1]])
    """
    check_output(output)
    if (logits is None) + (probs is None) + (masks is None) != 2:
        raise ValueError("pass exactly one of logits=, probs= and masks=")
    if masks is not None:
        masks = require_whole(masks, "masks", Fix("probs", when="for soft masks"))
    given: dict[Kind, Any] = {"logits": logits, "probs": probs, "labels": masks}
    kind, stack = only_prediction(given, real_array)
    if stack.ndim < 3:
        raise ValueError(
            f"the masks have the shape {stack.shape}, but need (N, h, w); for one mask, use refine"
        )
    for key in "labels", "ignore", "num_labels":
        if arguments.get(key) is not None:
            raise TypeError(f"refine_masks takes no {key}=; give hard masks as masks=")
    said = {key: arguments.pop(key) for key in PREDICTION_KEYS if key in arguments}
    refiner = BorrowingRefiner(image, params, threads=threads, **arguments)
    stack = _masks_first(refiner, stack, kind, class_axis, said.get("extent"))
    if kind == "probs" and stack.dtype == np.uint8 and stack.max(initial=0) > 1:
        stack = stack / np.float32(255)  # Alone, a faint map would look like one of 0 and 1.
    result = np.zeros((len(stack), *refiner.shape), bool if output == "labels" else np.float32)
    params, maps = refiner.params, _prepared(refiner, stack, kind, said)
    # Fixed widths let the masks share lattices, or else each takes a box that is planned here.
    is_fixed = not (params.relative or params.spread)
    boxes = [
        box_around(ready, ready.planner.plan(params)) if is_fixed and output == "labels" else None
        for ready in maps
    ]
    boxes, building = worthwhile(boxes, math.prod(refiner.shape)), Lock()

    def refine_one(index: int, threads: int) -> None:
        ready, box, image = maps[index], boxes[index], copy.copy(maps[index].image)
        image.threads = threads
        prediction = WholePrediction(image, ready.form, ready.values)
        with naming(f"mask {index}"):
            plan = prediction.planner.plan(params)
            if box is not None and refine_within(box, prediction, plan, result[index]):
                return
            if is_fixed:
                with building:  # The first mask to get here builds the lattices for the others.
                    image.terms(plan, prediction.num_labels)
            found = solve(image, prediction, plan, output)
        is_stack = kind == "labels" and output == "probs"
        result[index] = found[-1] * ready.values.any() if is_stack else found

    # With the largest first, no core waits long for another.
    order = np.argsort([-math.inf if box is None else -box.size for box in boxes], kind="stable")
    with closing(map_in_order(refine_one, order.tolist(), jobs=threads)) as futures:
        for future in with_progress(futures, len(stack), "mask", progress):
            future.result()
    return result


def _prepared(
    refiner: Refiner, stack: NDArray[Any], kind: Kind, said: dict[str, Any]
) -> list[WholePrediction]:
    """Each map. Scores share the first one's form, which depends on shapes alone."""
    maps: list[WholePrediction] = []
    for values in stack:
        if kind == "labels":
            maps.append(refiner.prepare(labels=values != 0, **said))
        elif maps:
            maps.append(WholePrediction(maps[0].image, maps[0].form, values))
        else:
            maps.append(refiner.prepare(**{kind: values}, **said))  # type: ignore[arg-type]
    return maps


def _masks_first(
    refiner: Refiner, stack: NDArray[Any], kind: Kind, axis: int | None, extent: Any
) -> NDArray[Any]:
    """The stack as (N, ...), once it has settled the image's axes."""
    as_given, given = stack, stack.shape
    if axis is not None:
        stack = np.moveaxis(stack, whole_number(axis, "class_axis", -stack.ndim, stack.ndim - 1), 0)
    outline = np.broadcast_to(np.float32(0), (2, *stack.shape[1:]))
    try:
        layout = refiner.lay_out(outline, "logits", 0, extent)
    except Doubt:
        raise
    except InputError:
        if axis is None and stack.ndim > 3 and len(stack) == 1:  # A batch of one.
            return _masks_first(refiner, stack[0], kind, axis, extent)
        refiner.lay_out(as_given, "logits", axis or 0, extent)  # Its error has the caller's shape.
        raise
    covered, if_last = covered_shape(as_extent(extent), refiner.shape), given[:-1]
    fits_last = len(if_last) == len(covered) and grid_fit(if_last, covered) >= layout.fit
    if axis is None and len(stack) > 1 and fits_last and layout.fit < Fit.EXACT:
        try:
            refiner.lay_out(stack, "logits", None, extent)
        except Doubt as doubt:
            raise Doubt(f"the masks, {given}, may be on the last axis", *doubt.fixes) from None
    if kind == "labels":
        require_shape(layout.grid, refiner.shape, "each of masks")
    return stack.reshape(len(stack), *layout.grid)
