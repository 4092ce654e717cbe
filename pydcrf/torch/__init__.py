"""PyTorch: refining batches of tensors, and a filter, a loss and two layers to train with."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pydcrf.torch needs PyTorch ({error}); run: pip install torch", name=error.name
    ) from error

from pydcrf.torch.batches import refine, refine_masks
from pydcrf.torch.crfrnn import CrfRnn
from pydcrf.torch.densecrf import DenseCRF
from pydcrf.torch.filtering import bilateral_filter
from pydcrf.torch.loss import DenseCRFLoss

__all__ = ["CrfRnn", "DenseCRF", "DenseCRFLoss", "bilateral_filter", "refine", "refine_masks"]
