"""Runs CRF-RNN on tensors, in the core or on their own device."""

import torch

from pydcrf.crfrnn.passes import Settings
from pydcrf.torch import device, host


def crf_rnn(settings: Settings, *inputs: torch.Tensor) -> torch.Tensor:
    """The layer on the image, the logits and the three matrices, run where the logits are."""
    # PyTorch would silently take a custom operator's forward-mode derivative to be zero.
    if any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in inputs[1:]):
        raise NotImplementedError("the CRF-RNN layer has no forward-mode derivative; use backward")
    path = host if inputs[1].device.type in ("cpu", "meta") else device
    return path.crf_rnn(settings, *inputs)
