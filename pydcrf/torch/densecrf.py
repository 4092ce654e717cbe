"""The default of `refine` as a module."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydcrf._base.checks import real_array, whole_number
from pydcrf._base.errors import naming
from pydcrf._engine import MAX_LABELS
from pydcrf.crfrnn.constants import require_constants
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.params import DEFAULT, Params
from pydcrf.refinement.refiner import BorrowingRefiner
from pydcrf.torch.batches import is_class_last
from pydcrf.torch.cell_field import CellField
from pydcrf.torch.filtering import Widths
from pydcrf.torch.host import torch_threads
from pydcrf.torch.resampling import resample
from pydcrf.torch.tensors import refuse_tracing, require_tensors

_SHARED = ("temperature", "gaussian_weight", "bilateral_weight", "bilateral_contrast")
# A label that is this many logits behind is impossible, and stays finite.
_IMPOSSIBLE = 1e4
# The least lead of a pixel's label, as a part of its logit: well above float32's rounding.
_SLIGHT_LEAD = 1e-5


class DenseCRF(torch.nn.Module):
    """The default of `pydcrf.refine` as a trainable layer from logits to logits.

    Its labels are those of `refine` under `params()`, which at first is the default. What it
    measures of a prediction is held constant in the gradient, as docs/crfrnn.md explains.

    Parameters
    ----------
    num_labels : int, optional
        If given, the layer also learns a bias and two weights for each class.
    strength, spacing, value_range, align_corners
        As for `pydcrf.refine`. They are read at each call, and are not in the state dict.
    threads : int, optional
        As for `CrfRnn`.

    Attributes
    ----------
    log_factors
        A parameter of shape (4,): the logarithms of what multiplies the default's `temperature`,
        `gaussian_weight`, `bilateral_weight` and `bilateral_contrast`. Every parameter starts at
        zero, so weight decay leads back to the default.
    class_log_factors, bias
        With `num_labels`, parameters of shape (2, L), for those two weights, and (L,).

    Examples
    --------
    >>> import torch
    >>> layer = pydcrf.torch.DenseCRF()
    >>> layer(torch.rand(2, 3, 32, 48), torch.randn(2, 5, 4, 6)).shape
    torch.Size([2, 5, 32, 48])
    >>> layer.params()
    pydcrf.DEFAULT
    """

    def __init__(
        self,
        num_labels: int | None = None,
        *,
        strength: float = 1,
        spacing: Widths | None = None,
        value_range: Any = None,
        align_corners: bool = False,
        threads: int | None = None,
    ) -> None:
        super().__init__()
        self.strength, self.spacing, self.value_range = strength, spacing, value_range
        self.align_corners, self.threads = align_corners, threads
        self.num_labels, self.log_factors = num_labels, _zeros(len(_SHARED))
        if num_labels is not None:
            self.num_labels = whole_number(num_labels, "num_labels", 1, MAX_LABELS)
            classes = max(self.num_labels, 2)  # One logit is a foreground's.
            self.class_log_factors, self.bias = _zeros(2, classes), _zeros(classes)
        self._start()

    def reset_parameters(self) -> None:
        """Go back to the default."""
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def extra_repr(self) -> str:
        names = ("num_labels", "strength", "spacing", "value_range", "align_corners", "threads")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _start(self) -> Params:
        require_constants(
            strength=self.strength, spacing=self.spacing, value_range=self.value_range
        )
        return replace(DEFAULT, strength=self.strength)

    def params(self) -> Params:
        """What the layer has learned, and its strength, for `refine` or to save."""
        own = {name: each.detach().cpu().double() for name, each in self.named_parameters()}
        for name, values in own.items():
            if not values.isfinite().all():
                raise ValueError(f"the layer's {name} is not finite; lower the learning rate")
        pairs = zip(_SHARED, own["log_factors"].exp().tolist(), strict=True)
        changes = {name: factor * getattr(DEFAULT, name) for name, factor in pairs}
        if self.num_labels:
            gaussian, bilateral = (-own["class_log_factors"].exp()).tolist()
            changes |= {"gaussian_compatibility": gaussian, "bilateral_compatibility": bilateral}
            changes["bias"] = own["bias"].tolist()
        return replace(self._start(), **changes)

    @torch.compiler.disable  # The cells and the lattices depend on the values.
    def forward(self, images: Tensor, logits: Tensor) -> Tensor:
        """Refine `logits` (B, L, h, w) along the edges of `images` (B, C, H, W), to (B, L, H, W).

        One image may leave out B, and a volume is (B, C, D, H, W). The images may be uint8 or
        floats, normalized or not. They get no gradient, so they may not require one. The result is
        finite and on the device of `logits`. It is float32, unless they are float64.
        """
        refuse_tracing("DenseCRF")
        require_tensors(images=images, logits=logits)
        require_constants(", or put the images first if these are the logits", images=images)
        _check_shapes(images, logits, self.num_labels)
        if logits.ndim == 3:
            return self.forward(images[None], logits[None])[0]
        scores = logits.float()
        if is_foreground := logits.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], 1)
        params, outputs = self.params(), []
        for index, (image, item) in enumerate(zip(images.detach().cpu(), scores, strict=True)):
            with naming(f"image {index}"):
                outputs.append(_Sample(self, params, image, item).refined(item))
        output = torch.stack(outputs) if len(outputs) > 1 else outputs[0][None]
        output = output.diff(dim=1) if is_foreground else output
        return output.to(torch.promote_types(logits.dtype, torch.float32))


def _zeros(*shape: int) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.zeros(shape))


def _check_shapes(images: Tensor, logits: Tensor, num_labels: int | None) -> None:
    axes = 3 if logits.ndim == 5 else 2
    is_alike = (
        images.ndim == logits.ndim > 2 and images.shape[: -1 - axes] == logits.shape[: -1 - axes]
    )
    if not is_alike or not images.numel() * logits.numel():
        batch_shape(images.shape, logits.shape, num_labels)  # It says what is wrong.
    if num_labels not in (None, logits.shape[-1 - axes]):
        raise ValueError(
            f"the layer is for {num_labels} labels, but logits has shape {tuple(logits.shape)}"
        )
    if images.shape[-1] <= 4 < images.shape[-1 - axes]:
        raise ValueError(
            f"images has shape {tuple(images.shape)}; its channel axis looks last: move it before "
            "the rows"
        )


class _Sample:
    """One image and all that is measured of its prediction, which the gradient holds constant."""

    def __init__(self, layer: DenseCRF, params: Params, image: Tensor, logits: Tensor) -> None:
        on_host = logits.detach().cpu()
        if not layer.num_labels and is_class_last(on_host.numpy(), tuple(image.shape[1:])):
            raise ValueError(
                f"logits has shape {tuple(logits.shape)} for an image of {tuple(image.shape)}; the "
                "class axis looks last: move it before the rows"
            )
        prediction = BorrowingRefiner(
            real_array(image, "images"),
            params,
            channel_axis=0,
            value_range=layer.value_range,
            spacing=1 if layer.spacing is None else layer.spacing,
            threads=torch_threads(layer.threads),
        ).prepare(logits=on_host.numpy(), class_axis=0, align_corners=layer.align_corners)
        prediction.winners()  # This checks the values, even where no CRF follows.
        plan = prediction.planner.plan(params)
        self._layer, self._units = layer, prediction.planner.units(params)
        self._places = prediction.positions or [np.arange(n, dtype=float) for n in image.shape[1:]]
        self._floor = float(on_host.amax(0).min()) - _IMPOSSIBLE * plan.params.temperature
        self._field = None
        if plan.params.terms:
            with torch.no_grad():
                self._field = CellField(prediction, plan, self._scaled(on_host), self._places)

    def _values(self) -> Tensor:
        """Those of `_SHARED`, in this prediction's logits."""
        factors = self._layer.log_factors.cpu().float().exp()
        return factors * factors.new_tensor([getattr(DEFAULT, n) * self._units[n] for n in _SHARED])

    def _scaled(self, logits: Tensor) -> Tensor:
        scaled = logits.clamp(min=self._floor) / self._values()[0].to(logits)
        if not self._layer.num_labels:
            return scaled
        bias = self._layer.bias.to(logits) * self._units["bias"]
        return scaled + bias.reshape(-1, *[1] * (logits.ndim - 1))

    def _weights(self, num_labels: int) -> Tensor:
        _, gaussian, bilateral, contrast = self._values()
        if self._layer.num_labels:
            each = self._layer.class_log_factors.cpu().float().exp()
        else:
            each = gaussian.new_ones(2, num_labels)
        bilateral = bilateral * each[1]
        return torch.stack([gaussian * each[0], bilateral, -contrast * bilateral])

    def smooth(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """The logits plus what the CRF adds, both interpolated, and each pixel's label."""
        scaled, field = self._scaled(logits), self._field
        if field is None:
            return resample((scaled, self._places)), None
        change, labels = field.change(scaled.cpu(), self._weights(len(logits)))
        return resample((scaled, self._places), (change.to(logits), field.places)), labels

    def refined(self, logits: Tensor) -> Tensor:
        output, labels = self.smooth(logits)
        if labels is None:
            return output
        # Near an edge a pixel's colour may choose another label, which is raised to the top.
        # Adding a constant leaves the gradient alone, and `data` spares autograd a copy for it.
        labels, values = labels.to(output.device)[None], output.data
        best = values.amax(0, keepdim=True)
        lift = best - values.gather(0, labels) + _SLIGHT_LEAD * (1 + best.abs())
        values.scatter_add_(0, labels, lift)
        return output
