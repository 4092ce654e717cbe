"""The loss's sum on CPU tensors, as an operator whose work is done outside PyTorch.

Each image is shrunk, filtered both ways and summed while it is in the cache, beside the others.
The same steps as PyTorch operations on the whole batch take several times as long.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pydcrf._base.checks import finite_range
from pydcrf._base.errors import naming
from pydcrf._engine import Floats, Grid
from pydcrf._engine.grid import new_array
from pydcrf._engine.training import Resampling, energies
from pydcrf.crfrnn.filtering import MAX_VALUE, Filter, check_values
from pydcrf.torch.host import FILTER_SCHEMA, refuse_second_derivative
from pydcrf.torch.tensors import SHRUNKEN_SCORES, linear_mode
from pydcrf.torch.threads import torch_threads


def energy(
    settings: Filter, images: Tensor, mask: Tensor | None, probs: Tensor, scale: float
) -> Tensor:
    """The sum of S * K(S), where S is `probs` times `mask`, once all are shrunk by `scale`."""
    record = torch.is_grad_enabled() and probs.requires_grad
    mask = None if mask is None else mask.to(probs.device)
    return _forward(images.to(probs.device), mask, probs, scale, record, *settings)[0]


@lru_cache(2)
def _shrinking(shape: tuple[int, ...], scale: float, is_linear: bool) -> Resampling:
    """`interpolate` by `scale`. Ramps tell where it reads, with all its rules of rounding."""
    mode = linear_mode(len(shape)) if is_linear else "nearest"
    places = []
    for axis, size in enumerate(shape):
        sides = [size if n == axis else math.ceil(1 / scale) + 1 for n in range(len(shape))]
        ramp = torch.from_numpy(np.indices(sides, np.float64)[None, None, axis])
        read = interpolate(ramp, scale_factor=scale, mode=mode)[0, 0].numpy()
        places.append(np.moveaxis(read, axis, -1)[(0,) * (len(shape) - 1)].copy())
    return Resampling(shape, places)


@torch.library.custom_op(
    "pydcrf::energy",
    mutates_args=(),
    schema=f"(Tensor images, Tensor? mask, Tensor probs, float scale, bool record, {FILTER_SCHEMA})"
    " -> (Tensor, Tensor)",
)
def _forward(
    images: Tensor, mask: Tensor | None, probs: Tensor, scale: float, record: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    """The sum, and with `record` its gradient for the shrunken probabilities."""
    pick, shrink = (_shrinking(probs.shape[2:], scale, linear) for linear in (False, True))
    settings, shape = Filter(*fields), [len(along) for along in shrink.places]
    widths = [*settings.axis_widths[::-1], *settings.channel_widths]
    pixels, masks, planes = _rows(images), None if mask is None else _rows(mask), _rows(probs)
    slopes = new_array((*probs.shape[:2], math.prod(shape) * record))
    threads = torch_threads(settings.threads)
    sums = energies(
        pick, shrink, widths, (pixels, masks, planes), slopes if record else None, threads
    )
    for index in np.flatnonzero(~(abs(sums) < MAX_VALUE)):  # Any bad value shows in its sum.
        with naming(f"image {index}"), np.errstate(invalid="ignore", over="ignore"):
            colours = pick(pixels[index])
            finite_range(colours.reshape(-1, *shape), "image")
            settings.kernel(Grid(shape), colours)
            scores = shrink(planes[index]) * (1 if masks is None else pick(masks[index]))
            check_values(scores.reshape(-1, *shape), SHRUNKEN_SCORES)
    return probs.new_tensor(sums.sum(), dtype=torch.float64).float(), torch.from_numpy(slopes)


def _rows(batch: Tensor) -> Floats:
    """`batch` as contiguous float32, (B, rows, N)."""
    if batch.dtype != torch.float32 or not batch.is_contiguous():
        batch = torch.from_numpy(new_array(batch.shape)).copy_(batch)
    return batch.numpy(force=True).reshape(*batch.shape[:2], -1)


@torch.library.custom_op(
    "pydcrf::energy_backward",
    mutates_args=(),
    schema="(Tensor slopes, Tensor grad, SymInt[] shape, float scale, int? threads) -> Tensor",
)
def _backward(
    slopes: Tensor, grad: Tensor, shape: Sequence[int], scale: float, threads: int | None
) -> Tensor:
    spread = _shrinking(tuple(shape[2:]), scale, True).transposed
    rows = slopes.numpy(force=True).reshape(shape[0] * shape[1], -1)
    gradient = spread(rows, factor=float(grad), threads=torch_threads(threads))
    return torch.from_numpy(gradient.reshape(shape))


@_forward.register_fake
def _forward_shapes(
    images: Tensor, mask: Tensor | None, probs: Tensor, scale: float, record: bool, *_: Any
) -> tuple[Tensor, Tensor]:
    points = math.prod(interpolate(probs, scale_factor=scale).shape[2:]) if record else 0
    slopes = probs.new_empty((*probs.shape[:2], points), dtype=torch.float32)
    return slopes.new_empty(()), slopes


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
