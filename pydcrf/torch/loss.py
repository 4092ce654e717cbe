"""The dense CRF's energy as a loss (Tang et al. 2018)."""

import math
import numbers

import torch
from torch import Tensor

from pydcrf.crfrnn.constants import require_constants
from pydcrf.torch.dispatch import energy
from pydcrf.torch.filtering import Widths, bilateral, check_pair, checked_widths
from pydcrf.torch.tensors import require_tensors


class DenseCRFLoss(torch.nn.Module):
    """A loss that falls as nearby pixels of a similar colour get the same class.

    It is `-weight / B * sum(S * K(S))`, where S is the probabilities times the mask and K is
    `bilateral_filter` without normalization. So it is negative, and grows with the images' area.
    Its gradient is exact, though K is not quite symmetric.

    Parameters
    ----------
    weight : float, default 2e-9
        The loss's factor.
    sigma_rgb : float or sequence of float, default 15
        The width in the images' own units, or one for each channel. The default suits 0..255, so
        undo a network's normalization first.
    sigma_xy : float or sequence of float, default 100
        The spatial width before shrinking, in pixels or in the units of `spacing`; or (x, y) or
        (x, y, z).
    scale_factor : float, default 0.5
        Every spatial axis is first shrunk by this: of the images and the mask by nearest
        neighbour, and of the probabilities linearly.
    spacing : sequence of float, optional
        The distance between pixels or voxels along each axis, in array order.
    threads : int, optional
        As for `CrfRnn`.

    References
    ----------
    Tang et al., "On Regularized Losses for Weakly-supervised CNN Segmentation", ECCV 2018.

    Examples
    --------
    >>> import torch
    >>> logits = torch.zeros(2, 5, 32, 48, requires_grad=True)
    >>> loss = pydcrf.torch.DenseCRFLoss()(255 * torch.rand(2, 3, 32, 48), logits.softmax(1))
    >>> loss.backward()
    >>> loss.item() < 0
    True
    """

    def __init__(
        self,
        weight: float = 2e-9,
        sigma_rgb: Widths = 15,
        sigma_xy: Widths = 100,
        scale_factor: float = 0.5,
        *,
        spacing: Widths | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__()
        self.weight, self.sigma_rgb, self.sigma_xy = weight, sigma_rgb, sigma_xy
        self.scale_factor, self.spacing, self.threads = scale_factor, spacing, threads

    def extra_repr(self) -> str:
        names = ("weight", "sigma_rgb", "sigma_xy", "scale_factor", "spacing", "threads")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def forward(self, images: Tensor, probs: Tensor, mask: Tensor | None = None) -> Tensor:
        """The loss of `probs` (B, L, H, W) along `images` (B, C, H, W), as a scalar.

        One image may leave out B, and a volume is (B, C, D, H, W). `mask`, the region of interest,
        is (B, H, W) or (B, 1, H, W). The work is done in float32 on the device of `probs`, to
        which the others are moved. They get no gradient, so they may not require one.
        """
        axes, channels = check_pair(images, probs, "probs")
        weight, (scale,) = self.weight, checked_widths(self.scale_factor, 1, "scale_factor")
        if not _is_one_number(weight):
            raise ValueError(f"weight must be a finite number, not {weight!r}")
        two_widths = {"sigma_xy": self.sigma_xy, "sigma_rgb": self.sigma_rgb}
        settings = bilateral(axes, channels, self.spacing, False, self.threads, **two_widths)
        settings = settings._replace(axis_widths=[width * scale for width in settings.axis_widths])
        if min(probs.shape[-axes:]) * scale < 1:
            raise ValueError(
                f"scale_factor={scale:g} leaves nothing of probs, whose shape is "
                f"{tuple(probs.shape)}; use a larger one"
            )

        mask = None if mask is None else _as_batch(mask, probs, axes)
        if probs.ndim == 3:
            images, probs = images[None], probs[None]
        loss = energy(settings, images, mask, probs, scale) * (-weight / probs.shape[0])
        return loss.to(torch.promote_types(probs.dtype, torch.float32))


def _is_one_number(weight: object) -> bool:
    if isinstance(weight, Tensor):
        return weight.numel() == 1
    return isinstance(weight, numbers.Real) and -math.inf < float(weight) < math.inf


def _as_batch(mask: Tensor, probs: Tensor, axes: int) -> Tensor:
    """`mask` as (B, 1, ...)."""
    batch, grid = probs.shape[: -1 - axes], probs.shape[-axes:]
    require_tensors(mask=mask)
    require_constants(mask=mask)
    if mask.shape != batch + grid and mask.shape != (*batch, 1, *grid):
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, but probs of shape {tuple(probs.shape)} need "
            f"{(*batch, *grid)} or {(*batch, 1, *grid)}"
        )
    return mask.reshape(-1, 1, *grid)
