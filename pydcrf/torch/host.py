"""CRF-RNN on CPU tensors: the core's two passes as PyTorch operators, opaque to its compiler."""

import weakref
from typing import Any, NoReturn

import torch
from torch import Tensor

from pydcrf._base.threads import thread_count
from pydcrf.crfrnn import tickets
from pydcrf.crfrnn.passes import Settings

_SETTINGS = (
    "int num_labels, int num_iterations, float theta_alpha, float theta_beta, float theta_gamma, "
    "int? threads"
)


def crf_rnn(settings: Settings, *inputs: Tensor) -> Tensor:
    """Float32 logits, from the image, the logits and the three matrices."""
    if not torch.compiler.is_compiling():  # Compiled code leaves the checks to the operator.
        settings = settings.checked()
    record = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs[1:])
    return _forward([inputs[0].detach(), *inputs[1:]], record, *settings)[0]


def _within_torch_threads(settings: Settings) -> Settings:
    """By default obey `torch.set_num_threads`, which gives each DataLoader worker one thread."""
    if settings.threads is not None:
        return settings
    return settings._replace(threads=min(thread_count(), torch.get_num_threads()))


@torch.library.custom_op(
    "pydcrf::crf_rnn",
    mutates_args=(),
    schema=f"(Tensor[] inputs, bool record, {_SETTINGS}) -> (Tensor, Tensor)",
)
def _forward(inputs: list[Tensor], record: bool, *settings: Any) -> tuple[Tensor, Tensor]:
    output, ticket = tickets.forward(_within_torch_threads(Settings(*settings)), record, *inputs)
    # The tensor's storage owns the array, so the recording is freed with autograd's graph.
    weakref.finalize(ticket, tickets.discard, int(ticket))
    return torch.from_numpy(output), torch.from_numpy(ticket)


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


def _refuse(*_: Any) -> NoReturn:
    raise NotImplementedError(tickets.NO_SECOND_DERIVATIVE)


_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_autograd(_refuse)
