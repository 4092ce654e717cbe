"""`refine_masks`: any number of independent foregrounds in one image."""

from __future__ import annotations  # `help` would spell out NumPy's types.

import copy
import math
from collections.abc import Callable
from contextlib import closing
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import real_array
from pydcrf._base.errors import Fix, naming
from pydcrf._base.lazy import rearranged
from pydcrf._base.progress import with_progress
from pydcrf._engine.ordered import map_in_order
from pydcrf.inputs.arguments import PREDICTION_KEYS, Kind
from pydcrf.inputs.cropped import with_background
from pydcrf.inputs.placement import require_placed
from pydcrf.inputs.prediction import only_prediction
from pydcrf.inputs.scores import is_over_255
from pydcrf.inputs.survey import scan_whole
from pydcrf.objects.instances import require_whole
from pydcrf.objects.nearby import box_around, refine_within, worthwhile
from pydcrf.objects.pasting import checked_boxes, pasted
from pydcrf.params import ParamsLike
from pydcrf.refinement.boxes import Box
from pydcrf.refinement.planner import WholePrediction
from pydcrf.refinement.refiner import BorrowingRefiner, Refiner
from pydcrf.refinement.solve import Output, check_output, solve


def refine_masks(
    image: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
    masks: ArrayLike | None = None,
    boxes: ArrayLike | None = None,
    params: ParamsLike = None,
    output: Output = "labels",
    class_axis: int | None = None,
    threads: int | None = None,
    progress: bool = True,
    **arguments: Any,
) -> NDArray[Any]:
    """Refine a stack of masks, each as its own foreground, so that they may overlap.

    Each result is that of `refine` on its map alone. Under a preset, a small mask in a large image
    is refined within a box around it, which leaves about one pixel in 100,000 different.

    Parameters
    ----------
    image : array
        As for `refine`.
    logits, probs : array of shape (N, h, w) or (N, 1, h, w), optional
        A map for each mask, at any resolution, as SAM or a multi-label network gives. In a volume
        they have one more axis. N may be 0.
    masks : array of shape (N, h, w), optional
        Hard masks, which are true where they are not zero. Give one of the three.
    boxes : array of shape (N, 4), optional
        The x0, y0, x1, y1 that each map covers, in the image's pixels, as from Mask R-CNN.
        Without them, `extent` says what all the maps cover.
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
    kind, stack = _only_stack(logits, probs, masks)
    for key in "labels", "ignore", "num_labels":
        if arguments.get(key) is not None:
            raise TypeError(f"refine_masks takes no {key}=; give hard masks as masks=")
    said = {key: arguments.pop(key) for key in PREDICTION_KEYS if key in arguments}
    refiner = BorrowingRefiner(image, params, threads=threads, **arguments)
    stack, corners = _placed(refiner, stack, kind, class_axis, boxes, said.get("extent"))
    if kind == "probs" and stack.size and is_over_255(stack, 0, scan_whole):
        stack = stack / np.float32(255)  # Alone, a faint map would look like one of 0 and 1.
    job = _StackJob(refiner, _preparer(refiner, stack, kind, corners, said), len(stack), output)
    with closing(map_in_order(job.refine, job.largest_first(), jobs=threads)) as futures:
        for future in with_progress(futures, len(stack), "mask", progress):
            future.result()
    return job.result


def _only_stack(logits: Any, probs: Any, masks: Any) -> tuple[Kind, NDArray[Any]]:
    if (logits is None) + (probs is None) + (masks is None) != 2:
        raise ValueError("pass exactly one of logits=, probs= and masks=")
    if masks is not None:
        masks = require_whole(masks, "masks", Fix("probs", when="for soft masks"))
    kind, stack = only_prediction({"logits": logits, "probs": probs, "labels": masks}, real_array)
    if stack.ndim < 3:
        raise ValueError(
            f"the masks have the shape {stack.shape}, but need (N, h, w); for one mask, use refine"
        )
    return kind, stack


def _placed(
    refiner: Refiner, stack: NDArray[Any], kind: Kind, axis: int | None, boxes: Any, extent: Any
) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
    """The stack as (N, ...), once it has settled the image's axes, and each map's box."""
    if boxes is None:
        stack = _masks_first(refiner, stack, axis, extent)
        if kind == "labels" and extent is None and len(stack):
            require_placed(stack.shape[1:], refiner.shape, "each of masks")
        return stack, None
    if extent is not None:
        raise ValueError("boxes= and extent= both say what the maps cover; keep one")
    stack = _masks_first(refiner, stack, 0 if axis is None and len(stack) > 1 else axis, None)
    return stack, checked_boxes(boxes, len(stack), refiner.shape)


def _masks_first(
    refiner: Refiner, stack: NDArray[Any], axis: int | None, extent: Any
) -> NDArray[Any]:
    layout = refiner.lay_out(stack, "masks", axis, extent)
    return np.moveaxis(rearranged(stack, layout.axes), layout.class_position or 0, 0)


class _StackJob:
    """Fills `result`, one mask at a time, from any number of threads."""

    def __init__(
        self,
        refiner: Refiner,
        prepared: Callable[[int], WholePrediction],
        count: int,
        output: Output,
    ) -> None:
        self._params = params = refiner.params
        self._prepared, self._output, self._building = prepared, output, Lock()
        self.result = np.zeros((count, *refiner.shape), bool if output == "labels" else np.float32)
        # Fixed widths let the masks share lattices, or else each takes a box that is planned here.
        self._is_fixed = not (params.relative or params.spread)
        boxes: list[Box | None] = [None] * count
        if self._is_fixed and output == "labels":
            boxes = [box_around(m, m.planner.plan(params)) for m in map(prepared, range(count))]
        self._boxes = worthwhile(boxes, math.prod(refiner.shape))

    def largest_first(self) -> list[int]:
        """The order in which no core waits long for another."""
        sizes = [math.inf if box is None else box.size for box in self._boxes]
        return sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)

    def refine(self, index: int, threads: int) -> None:
        ready, box = self._prepared(index), self._boxes[index]
        image = copy.copy(ready.image)
        image.threads = threads
        prediction = WholePrediction(image, ready.form, ready.values)
        with naming(f"mask {index}"):
            plan = prediction.planner.plan(self._params)
            if box is not None and refine_within(box, prediction, plan, self.result[index]):
                return
            if self._is_fixed and not plan.is_on_cells:
                with self._building:  # The first mask here builds the lattices for the others.
                    image.terms(plan, prediction.num_labels, image.layer(plan))
            found = solve(image, prediction, plan, self._output)
        has_classes = ready.form.kind == "labels" and self._output == "probs"
        self.result[index] = found[-1] * ready.values.any() if has_classes else found


def on_top(stack: NDArray[Any]) -> NDArray[np.uint16]:
    """The number of the smallest mask at each point, from 1."""
    numbers = np.zeros(stack.shape[1:], np.uint16)
    for index in np.argsort([-np.count_nonzero(mask) for mask in stack], kind="stable"):
        numbers[stack[index] != 0] = index + 1
    return numbers


def _preparer(
    refiner: Refiner,
    stack: NDArray[Any],
    kind: Kind,
    boxes: NDArray[np.float64] | None,
    said: dict[str, Any],
) -> Callable[[int], WholePrediction]:
    """What prepares one map by its index, so that they are never all at the image's size."""

    def values(index: int) -> NDArray[Any]:
        one = stack[index] != 0 if kind == "labels" else stack[index]
        if boxes is None:
            return with_background(one, scan_whole) if kind == "logits" else one
        return pasted(one, kind, boxes[index], refiner.shape, said.get("align_corners", False))

    def prepared(index: int) -> WholePrediction:
        return refiner.prepare(**{kind: values(index)}, **said)  # type: ignore[arg-type]

    if kind == "labels" or not len(stack):
        return prepared
    first = prepared(0)  # Scores share its form, which depends on shapes alone.
    return lambda index: WholePrediction(first.image, first.form, values(index))
