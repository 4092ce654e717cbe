"""Checks that every PyTorch entry shares."""

from typing import Any

import torch


def require_tensors(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{name} must be a tensor, not {type(value).__name__}; use torch.as_tensor"
            )
        if value.is_complex():
            raise TypeError(f"{name} must be an array of real numbers, not {value.dtype}")
