"""CPU tensors: the core's passes as PyTorch operators, opaque to its compiler."""

import weakref
from typing import Any, NoReturn, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from pydcrf._base.checks import real_array
from pydcrf.crfrnn import tickets
from pydcrf.crfrnn.filtering import Filter, check_values
from pydcrf.crfrnn.passes import Settings
from pydcrf.torch.threads import torch_threads

_SETTINGS = (
    "int num_labels, int num_iterations, float theta_alpha, float theta_beta, float theta_gamma, "
    "int? threads"
)
FILTER_SCHEMA = (
    "float[] axis_widths, float[] channel_widths, bool normalize, int? threads, str name"
)
_Threaded = TypeVar("_Threaded", Settings, Filter)


def crf_rnn(settings: Settings, *inputs: Tensor) -> Tensor:
    """Float32 logits, from the image, the logits and the three matrices."""
    if not torch.compiler.is_compiling():  # Compiled code leaves the checks to the operator.
        settings = settings.checked()
    record = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs[1:])
    return _forward([inputs[0].detach(), *inputs[1:]], record, *settings)[0]


def filtered(settings: Filter, images: Tensor, values: Tensor) -> Tensor:
    """The filter of `values`, as float32."""
    images = images.detach().to(values.device)
    ticket = _build(images, values.detach(), *settings)
    return _filter(images, ticket, values, False, *settings)


def _as_tensor(ticket: NDArray[Any]) -> Tensor:
    """The tensor's storage owns the array, so the recording is freed with autograd's graph."""
    weakref.finalize(ticket, tickets.discard, int(ticket))
    return torch.from_numpy(ticket)


def _within_torch_threads(settings: _Threaded) -> _Threaded:
    return settings._replace(threads=torch_threads(settings.threads))


@torch.library.custom_op(
    "pydcrf::crf_rnn",
    mutates_args=(),
    schema=f"(Tensor[] inputs, bool record, {_SETTINGS}) -> (Tensor, Tensor)",
)
def _forward(inputs: list[Tensor], record: bool, *settings: Any) -> tuple[Tensor, Tensor]:
    output, ticket = tickets.forward(_within_torch_threads(Settings(*settings)), record, *inputs)
    return torch.from_numpy(output), _as_tensor(ticket)


@torch.library.custom_op(
    "pydcrf::crf_rnn_backward",
    mutates_args=(),
    schema=f"(Tensor[] inputs, Tensor ticket, Tensor grad, {_SETTINGS}) -> Tensor[]",
)
def _backward(inputs: list[Tensor], ticket: Tensor, grad: Tensor, *settings: Any) -> list[Tensor]:
    gradients = tickets.backward(_within_torch_threads(Settings(*settings)), ticket, grad, *inputs)
    return [torch.from_numpy(gradient) for gradient in gradients]


@_forward.register_fake
def _forward_shapes(inputs: list[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    logits = inputs[1]
    return _empty_like(logits), logits.new_empty((), dtype=torch.int32)


@_backward.register_fake
def _backward_shapes(inputs: list[Tensor], *_: Any) -> list[Tensor]:
    return [_empty_like(tensor) for tensor in inputs[1:]]


def _empty_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    tensors, _, *ctx.settings = inputs
    ctx.save_for_backward(output[1], *tensors)


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    ticket, *inputs = ctx.saved_tensors
    gradients = _backward(inputs, ticket, grad, *ctx.settings)
    return [None, *gradients], None, *[None] * len(ctx.settings)


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(tickets.NO_SECOND_DERIVATIVE)


_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_autograd(refuse_second_derivative)


def _kernels(settings: Filter, images: Tensor) -> list[Any]:
    return list(settings.kernels(real_array(images, "images")))


@torch.library.custom_op(
    "pydcrf::lattices",
    mutates_args=(),
    schema=f"(Tensor images, Tensor values, {FILTER_SCHEMA}) -> Tensor",
)
def _build(images: Tensor, values: Tensor, *settings: Any) -> Tensor:
    """A ticket for the images' lattices.

    The values are checked here, since the filter must let an overflowed gradient through.
    """
    check_values(real_array(values, "values"), "values")
    return _as_tensor(tickets.keep(_kernels(_within_torch_threads(Filter(*settings)), images)))


@torch.library.custom_op(
    "pydcrf::filter",
    mutates_args=(),
    schema=f"(Tensor images, Tensor ticket, Tensor values, bool transpose, {FILTER_SCHEMA})"
    " -> Tensor",
)
def _filter(
    images: Tensor, ticket: Tensor, values: Tensor, transpose: bool, *fields: Any
) -> Tensor:
    settings = _within_torch_threads(Filter(*fields))
    kernels = tickets.find(ticket) or _kernels(settings, images)
    return torch.from_numpy(settings.apply(kernels, real_array(values, "values"), transpose))


def _save_lattices(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    images, ticket, _, ctx.transpose, *ctx.settings = inputs
    ctx.save_for_backward(images, ticket)


def _filter_back(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    """The filter is linear, so its gradient is its transpose, to any order."""
    gradient = _filter(*ctx.saved_tensors, grad, not ctx.transpose, *ctx.settings)
    return None, None, gradient, None, *[None] * len(ctx.settings)


_build.register_fake(lambda images, *_: images.new_empty((), dtype=torch.int32))
_filter.register_fake(lambda images, ticket, values, *_: _empty_like(values))
_filter.register_autograd(_filter_back, setup_context=_save_lattices)
