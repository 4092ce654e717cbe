"""PyTorch: refining batches of tensors, and CRF as RNN (Zheng et al. 2015) as a module."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pydcrf.torch needs PyTorch ({error}); run: pip install torch", name=error.name
    ) from error

from pydcrf.torch.batches import refine, refine_masks
from pydcrf.torch.crfrnn import CrfRnn

__all__ = ["CrfRnn", "refine", "refine_masks"]
