"""Refining batches of tensors."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pydcrf import objects, refinement
from pydcrf._base.checks import real_array
from pydcrf._base.errors import naming
from pydcrf._base.progress import with_progress
from pydcrf._engine.ordered import map_in_order
from pydcrf._engine.threads import thread_count
from pydcrf.inputs.axes import has_batch_axis, is_class_last
from pydcrf.refinement.solve import check_output
from pydcrf.torch.tensors import refuse_tracing, require_tensors
from pydcrf.torch.threads import useful_threads

# PyTorch keeps pinned memory for reuse, and the system cannot page it out.
_MOST_PINNED_BYTES = 2**30


@torch.compiler.disable
def refine(images: torch.Tensor, **arguments: Any) -> torch.Tensor:
    """Refine the predictions for a batch of images, each as `pydcrf.refine` would.

    Only the images and the scores as they are cross to the host, whose cores share the batch.
    Under `torch.compile` the call is a graph break; it cannot be traced or exported.

    Parameters
    ----------
    images : torch.Tensor of shape (B, C, H, W), (C, H, W) or (B, C, D, H, W)
        Of any float dtype or uint8, normalised or not, on any device.
    **arguments
        `logits` or `probs` of shape (B, L, h, w), or `labels` of shape (B, h, w), and the other
        arguments of `pydcrf.refine`. `mask` and `extent` may be given for each image. Without a
        batch axis in `images`, they have none either.

    Returns
    -------
    torch.Tensor
        int64 labels (B, H, W), or float32 probabilities (B, L, H, W), on the device of the
        prediction and without a gradient.

    Examples
    --------
    >>> import torch
    >>> pydcrf.torch.refine(torch.rand(2, 3, 32, 48), logits=torch.randn(2, 5, 4, 6)).shape
    torch.Size([2, 32, 48])
    """
    return _over_batch(refinement.refine, images, "labels", torch.int64, arguments)


@torch.compiler.disable
def refine_masks(images: torch.Tensor, **arguments: Any) -> torch.Tensor:
    """Refine a stack of masks for each image of a batch, as `pydcrf.refine_masks` would.

    Parameters
    ----------
    images : torch.Tensor
        As for `pydcrf.torch.refine`.
    **arguments
        `logits` or `probs` of shape (B, N, h, w), or `masks` of shape (B, N, h, w), and the other
        arguments of `pydcrf.refine_masks`. `boxes` are (B, N, 4).

    Returns
    -------
    torch.Tensor of shape (B, N, H, W)
        Booleans or float32 probabilities, on the device of the prediction.

    Examples
    --------
    >>> import torch
    >>> pydcrf.torch.refine_masks(torch.rand(3, 32, 48), logits=torch.randn(4, 8, 12)).shape
    torch.Size([4, 32, 48])
    """
    one = partial(objects.refine_masks, progress=False)
    return _over_batch(one, images, "masks", torch.bool, arguments)


def _over_batch(
    refine_one: Callable[..., Any], images: Any, hard: str, dtype: Any, arguments: dict[str, Any]
) -> torch.Tensor:
    refuse_tracing("refining with pydcrf.torch")
    kind, threads = _kind_of(arguments, hard), arguments.pop("threads", None)
    scores = arguments.pop(kind)
    pixels, values, is_batch = _as_batch(images, scores, kind, hard)
    each = {
        name: _for_each_item(arguments.pop(name, None), name, ndim, len(pixels))
        for name, ndim in (("mask", pixels.ndim - 2), ("extent", 2))
    }
    if (boxes := arguments.pop("boxes", None)) is not None:
        each["boxes"] = _for_each_item(boxes, "boxes", 2, len(pixels))
    wants_probs = arguments.get("output") == "probs"
    known = {"channel_axis": 0, "spacing": 1, **arguments}
    if kind != "labels" and values.ndim == pixels.ndim:
        known["class_axis"] = 0
        if (
            len(values)
            and each["extent"][0] is None
            and boxes is None
            and is_class_last(values[0], pixels.shape[2:])
        ):
            raise ValueError(
                f"{kind} has the shape {tuple(scores.shape)} for images of {tuple(images.shape)}: "
                "the class axis looks last; move it before the rows"
            )

    def task(index: int, threads: int) -> NDArray[Any]:
        own = {kind: values[index], **{name: array[index] for name, array in each.items()}}
        with naming(f"image {index}"):
            return refine_one(pixels[index], **own, **known, threads=threads)

    if threads is None and arguments.get("params") is None:
        threads = useful_threads(thread_count(), math.prod(pixels.shape[2:]))
    with closing(map_in_order(task, range(len(pixels)), jobs=threads)) as futures:
        results = [future.result() for future in with_progress(futures, len(pixels), "image", True)]
    dtype = torch.float32 if wants_probs else dtype
    if not results:
        stacked = values.shape[1:2] * (wants_probs or hard == "masks")
        empty = (0, *stacked, *pixels.shape[2:])
        return scores.new_empty(empty, dtype=dtype)
    result = _host_buffer((len(results), *results[0].shape), dtype, scores.device)
    # NumPy joins them, since PyTorch's threads would spin while the next batch needs the cores.
    np.stack(results, out=result.numpy(), casting="unsafe")
    return (result if is_batch else result[0]).to(scores.device)


def _kind_of(arguments: dict[str, Any], hard: str) -> str:
    """The argument that holds the prediction, if the others suit a batch."""
    given = [name for name in ("logits", "probs", hard) if arguments.get(name) is not None]
    if len(given) != 1:
        raise ValueError(f"pass exactly one of logits=, probs= and {hard}=")
    check_output(output := arguments.get("output", "labels"))
    for name in {"channel_axis", "class_axis"} & arguments.keys():
        raise TypeError(f"tensors are channel-first, so there is no {name}=; permute them instead")
    if given == ["labels"] and output == "probs" and arguments.get("num_labels") is None:
        raise ValueError("for probabilities from labels, pass num_labels, so that images agree")
    return given[0]


def _as_batch(
    images: Any, scores: Any, kind: str, hard: str
) -> tuple[NDArray[Any], NDArray[Any], bool]:
    """Both as arrays with a batch axis, and whether they came with one."""
    require_tensors(images=images, **{kind: scores})
    pixels, values = real_array(_on_host(images), "images"), real_array(_on_host(scores), kind)
    is_batch = has_batch_axis(pixels.shape, values.shape, kind, hard == "masks")
    pixels, values = (pixels, values) if is_batch else (pixels[None], values[None])
    pixels = pixels[:, None] if pixels.ndim == 3 else pixels
    if pixels.ndim not in (4, 5) or pixels.shape[-1] <= 4 < pixels.shape[1]:
        raise ValueError(f"images has the shape {tuple(images.shape)}, but needs (B, C, H, W)")
    if values.ndim < pixels.ndim - 1 or len(values) != len(pixels):
        raise ValueError(
            f"{kind} has the shape {tuple(scores.shape)} for images of {tuple(images.shape)}; "
            "give one prediction for each image"
        )
    return pixels, values, is_batch


def _host_buffer(shape: Sequence[int], dtype: torch.dtype, partner: torch.device) -> torch.Tensor:
    """Memory for a copy to or from `partner`. CUDA reaches pinned memory many times as fast."""
    pin = partner.type == "cuda" and math.prod(shape) * dtype.itemsize <= _MOST_PINNED_BYTES
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pin)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_cpu:
        return tensor
    # NumPy has no bfloat16, and the device widens it faster than the host.
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return _host_buffer(tensor.shape, dtype, tensor.device).copy_(tensor.detach().to(dtype))


def _for_each_item(value: Any, name: str, ndim: int, count: int) -> Any:
    """An argument that has `ndim` axes if the images share it, and one more if not."""
    if value is None or isinstance(value, str):
        return [value] * count
    array = real_array(value.detach().cpu() if isinstance(value, torch.Tensor) else value, name)
    if array.ndim <= ndim:
        return [array] * count
    if len(array) != count:
        raise ValueError(f"{name} is for {len(array)} images, but there are {count}")
    return array[:, 0] if array.ndim == ndim + 2 and array.shape[1] == 1 else array
