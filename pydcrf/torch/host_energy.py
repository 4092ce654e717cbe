"""The loss's sum on CPU tensors, as an operator whose work is done outside PyTorch.

Each image is shrunk, filtered both ways and summed while it is in the cache, beside the others.
The same steps as PyTorch operations on the whole batch take several times as long.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydcrf._base.checks import as_float32, finite_range, real_array
from pydcrf._base.errors import naming
from pydcrf._base.ordered import map_in_order
from pydcrf._engine import Grid
from pydcrf.crfrnn.filtering import Filter, check_values
from pydcrf.torch.host import FILTER_SCHEMA, refuse_second_derivative, torch_threads
from pydcrf.torch.shrinking import shrinking
from pydcrf.torch.tensors import SHRUNKEN_SCORES


def energy(settings: Filter, images: Tensor, mask: Tensor, probs: Tensor, scale: float) -> Tensor:
    """The sum of S * K(S), where S is `probs`, shrunk to the grid of the others, times `mask`."""
    record = torch.is_grad_enabled() and probs.requires_grad
    return _forward(images, mask, probs, scale, record, *settings)[0]


def _for_each_image(task: Callable[[int, int], Any], count: int, threads: int | None) -> list[Any]:
    with closing(map_in_order(task, range(count), jobs=torch_threads(threads))) as futures:
        return [future.result() for future in futures]


@torch.library.custom_op(
    "pydcrf::energy",
    mutates_args=(),
    schema=f"(Tensor images, Tensor mask, Tensor probs, float scale, bool record, {FILTER_SCHEMA})"
    " -> (Tensor, Tensor)",
)
def _forward(
    images: Tensor, mask: Tensor, probs: Tensor, scale: float, record: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    """The sum, and with `record` its gradient for the shrunken probabilities."""
    settings, grid = Filter(*fields), Grid(images.shape[2:])
    pixels, masks, planes = (real_array(tensor, "input") for tensor in (images, mask, probs))
    finite_range(pixels, "image")
    shrink = shrinking(planes.shape[2:], scale).shrink
    slopes = np.empty((*planes.shape[:2], grid.size * record), np.float32)

    def task(index: int, threads: int) -> float:
        kernel = settings._replace(threads=threads).kernel(grid, pixels[index])
        scores = np.empty((planes.shape[1], grid.size), np.float32)
        with np.errstate(invalid="ignore", over="ignore"), naming(f"image {index}"):
            for plane, row in zip(as_float32(planes[index]), scores, strict=True):
                shrink(plane, row)
            scores *= masks[index].ravel()
            check_values(scores.reshape(-1, *grid.shape), SHRUNKEN_SCORES)
            sums = kernel.filter(scores, threads=threads)
            total = np.multiply(scores, sums).sum()
            if record:
                sums += kernel.filter(scores, transpose=True, threads=threads)
                np.multiply(sums, masks[index].ravel(), out=slopes[index])
        return float(total)

    total = math.fsum(_for_each_image(task, len(pixels), settings.threads))
    return probs.new_tensor(total, dtype=torch.float32), torch.from_numpy(slopes)


@torch.library.custom_op(
    "pydcrf::energy_backward",
    mutates_args=(),
    schema="(Tensor slopes, Tensor grad, SymInt[] shape, float scale, int? threads) -> Tensor",
)
def _backward(
    slopes: Tensor, grad: Tensor, shape: Sequence[int], scale: float, threads: int | None
) -> Tensor:
    spread, factor = shrinking(tuple(shape[2:]), scale).spread, float(grad)
    rows, result = real_array(slopes, "slopes"), np.empty(shape, np.float32)

    def task(index: int, _: int) -> None:
        with np.errstate(invalid="ignore", over="ignore"):  # Loss scaling looks for overflows.
            for plane, slope in zip(result[index], rows[index], strict=True):
                spread(slope, factor, plane)

    _for_each_image(task, len(rows), threads)
    return torch.from_numpy(result)


@_forward.register_fake
def _forward_shapes(
    images: Tensor, mask: Tensor, probs: Tensor, scale: float, record: bool, *_: Any
) -> tuple[Tensor, Tensor]:
    points = math.prod(images.shape[2:]) if record else 0
    return images.new_empty(()), images.new_empty((*probs.shape[:2], points))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.scale, record, ctx.fields = *inputs[:5], inputs[5:]
    ctx.shape = tensors[2].shape
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*(output[1:] if record else tensors))


def _differentiate(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Any, ...]:
    saved, gradient = ctx.saved_tensors, None
    if grad is not None:
        # A trace records nothing if its example needed no gradient.
        slopes = saved[0] if len(saved) == 1 else _forward(*saved, ctx.scale, True, *ctx.fields)[1]
        gradient = _backward(slopes, grad, ctx.shape, ctx.scale, Filter(*ctx.fields).threads)
    return None, None, gradient, None, None, *[None] * len(ctx.fields)


_backward.register_fake(lambda slopes, grad, shape, *_: slopes.new_empty(shape))
_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_autograd(refuse_second_derivative)
