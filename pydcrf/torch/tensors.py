"""Checks that every PyTorch entry shares."""

from typing import Any

import torch
from torch.fx.experimental import proxy_tensor

SHRUNKEN_SCORES = "probs times mask, once shrunk,"  # What errors call the values in the loss.


def linear_mode(axes: int) -> str:
    return "bilinear" if axes == 2 else "trilinear"


def require_tensors(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{name} must be a tensor, not {type(value).__name__}; use torch.as_tensor"
            )
        if value.is_complex():
            raise TypeError(f"{name} must be an array of real numbers, not {value.dtype}")


def refuse_tracing(what: str) -> None:
    """Guard work that tracers cannot follow: a trace would keep what its example gave.

    Callers are hidden from `torch.compile`, which then runs them anew at each call.
    """
    in_make_fx = getattr(proxy_tensor, "get_proxy_mode", lambda: None)()  # From PyTorch 2.5 on.
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or in_make_fx:
        raise RuntimeError(
            f"{what} cannot be traced or exported, since its steps depend on the values; call it "
            "outside the traced code, or use torch.compile"
        )
