"""The guard on arguments that no gradient reaches."""

import sys
from typing import Any


def require_constants(other_way: str = "", /, **values: Any) -> None:
    """Refuse a PyTorch tensor that autograd is following: its gradient would be lost."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return
    for name, value in values.items():
        if isinstance(value, torch.Tensor) and value.requires_grad:
            raise ValueError(
                f"{name} requires a gradient, but would get none; pass {name}.detach(){other_way}"
            )
