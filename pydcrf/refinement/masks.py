"""`refine_masks`: any number of independent foregrounds in one image."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import real_array
from pydcrf._base.errors import Doubt, naming
from pydcrf._base.ordered import map_in_order
from pydcrf._base.progress import with_progress
from pydcrf.params import ParamsLike
from pydcrf.refinement.arguments import PREDICTION_KEYS
from pydcrf.refinement.prediction import only_prediction
from pydcrf.refinement.refiner import BorrowingRefiner, Refiner
from pydcrf.refinement.solve import Output, check_output
from pydcrf.refinement.summary import Kind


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

    Each result is that of `refine` on its map alone. The image's lattices are built once.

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
        The other arguments of `refine`, such as `extent`, `spacing` or `iterations`.

    Returns
    -------
    numpy.ndarray of shape (N, H, W)
        Booleans, or float32 probabilities.

    Examples
    --------
    >>> image = np.repeat([[0, 0, 0, 255, 255, 255, 255, 255]], 8, axis=0)
    >>> pydcrf.refine_masks(image, probs=[[[0.2, 0.8]], [[0.9, 0.9]]])[:, 0].astype(int)
    array([[0, 0, 0, 1, 1, 1, 1, 1],
           [1, 1, 1, 1, 1, 1, 1, 1]])
    """
    check_output(output)
    if (logits is None) + (probs is None) + (masks is None) != 2:
        raise ValueError("pass exactly one of logits=, probs= and masks=")
    given: dict[Kind, Any] = {"logits": logits, "probs": probs, "labels": masks}
    kind, stack = only_prediction(given, real_array)
    if stack.ndim < 3:
        raise ValueError(
            f"the masks have the shape {stack.shape}, but need (N, h, w); for one mask, use refine"
        )
    said = {key: arguments.pop(key) for key in PREDICTION_KEYS if key in arguments}
    refiner = BorrowingRefiner(image, params, threads=threads, **arguments)
    stack = _masks_first(refiner, stack, class_axis, said.get("extent"))
    if kind == "probs" and stack.dtype == np.uint8 and stack.max(initial=0) > 1:
        stack = stack / np.float32(255)  # Alone, a faint map would look like one of 0 and 1.
    result = np.empty((len(stack), *refiner.shape), bool if output == "labels" else np.float32)

    def refine_one(index: int, threads: int) -> None:
        values = stack[index] != 0 if kind == "labels" else stack[index]
        with naming(f"mask {index}"):
            found = refiner.on_threads(threads).refine(**{kind: values}, output=output, **said)
        is_stack = kind == "labels" and output == "probs"
        result[index] = found[-1] * values.any() if is_stack else found

    for _ in with_progress(_in_turn(refine_one, len(stack), threads), len(stack), "mask", progress):
        pass
    return result


def _masks_first(refiner: Refiner, stack: NDArray[Any], axis: int | None, extent: Any) -> Any:
    """The stack as (N, ...), once it has settled the image's axes."""
    if axis is not None:
        stack = np.moveaxis(stack, axis, 0)
    outline = np.broadcast_to(np.float32(0), (2, *stack.shape[1:]))
    layout = refiner.lay_out(outline, "logits", 0, extent)
    if axis is None and len(stack) > 1 and stack.dtype.kind == "f":
        try:
            refiner.lay_out(stack, "logits", None, extent)
        except Doubt as doubt:
            raise Doubt(
                f"the masks, {stack.shape}, may be on the last axis", *doubt.fixes
            ) from None
    return stack.reshape(len(stack), *layout.grid)


def _in_turn(task: Any, count: int, threads: int | None) -> Iterator[None]:
    """The first mask builds the lattices on every core, and then each core takes masks."""
    if count:
        yield task(0, threads)
    with closing(map_in_order(task, range(1, count), jobs=threads)) as futures:
        yield from (future.result() for future in futures)
