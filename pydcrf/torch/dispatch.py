"""Runs the layer, the filter and the loss on tensors, in the core or on their own device."""

import torch
from torch import Tensor

from pydcrf.crfrnn.filtering import Filter
from pydcrf.crfrnn.passes import Settings
from pydcrf.torch import device, host, host_energy


def crf_rnn(settings: Settings, *inputs: Tensor) -> Tensor:
    """The layer on the image, the logits and the three matrices, run where the logits are."""
    return (host if _is_for_the_core(*inputs[1:]) else device).crf_rnn(settings, *inputs)


def filtered(settings: Filter, images: Tensor, values: Tensor) -> Tensor:
    """The filter of `values`, as float32 where they are."""
    return (host if _is_for_the_core(values, images) else device).filtered(settings, images, values)


def energy(
    settings: Filter, images: Tensor, mask: Tensor | None, probs: Tensor, scale: float
) -> Tensor:
    """The loss's sum over a batch, as float32 where `probs` are."""
    others = [images] if mask is None else [images, mask]
    path = host_energy if _is_for_the_core(probs, *others) else device
    return path.energy(settings, images, mask, probs, scale)


def _is_for_the_core(*inputs: Tensor) -> bool:
    # PyTorch would silently take a custom operator's forward-mode derivative to be zero.
    if any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in inputs):
        raise NotImplementedError("pydcrf.torch has no forward-mode derivatives; use backward")
    return inputs[0].device.type in ("cpu", "meta")
