"""The default of `refine` as a module."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from pydcrf._base.checks import real_array, whole_number
from pydcrf._base.errors import Fix, InputError, naming
from pydcrf._engine import MAX_LABELS, Floats
from pydcrf._engine.grid import new_array
from pydcrf.crfrnn.constants import require_constants
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.inputs.axes import is_class_last
from pydcrf.params import DEFAULT, Params
from pydcrf.refinement.refiner import BorrowingRefiner
from pydcrf.torch.filtering import Widths
from pydcrf.torch.host import refuse_second_derivative
from pydcrf.torch.sample import SHARED, Sample, Weights
from pydcrf.torch.tensors import refuse_tracing, require_tensors
from pydcrf.torch.threads import for_each_image, torch_threads, useful_threads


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
        self.num_labels, self.log_factors = num_labels, _zeros(len(SHARED))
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
        # Not `named_parameters`, which is empty in DataParallel's replicas.
        names = Weights._fields if self.num_labels else Weights._fields[:1]
        own = {name: getattr(self, name).detach().cpu().double() for name in names}
        for name, values in own.items():
            if not values.isfinite().all():
                raise ValueError(f"the layer's {name} is not finite; lower the learning rate")
        pairs = zip(SHARED, own["log_factors"].exp().tolist(), strict=True)
        changes = {name: factor * getattr(DEFAULT, name) for name, factor in pairs}
        if self.num_labels:
            gaussian, bilateral = (-own["class_log_factors"].exp()).tolist()
            changes |= {"gaussian_compatibility": gaussian, "bilateral_compatibility": bilateral}
            changes["bias"] = own["bias"].tolist()
        return replace(self._start(), **changes)

    @torch.compiler.disable  # The cells and their filters depend on the values.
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
        scores = logits.cpu().float()
        if is_foreground := logits.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], 1)
        inputs = scores, *self._weights(scores.shape[1])
        record = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        output = _Refined.apply(self, record, images.detach().cpu(), *inputs)
        output = output.diff(dim=1) if is_foreground else output
        return output.to(logits.device, torch.promote_types(logits.dtype, torch.float32))

    def _weights(self, classes: int) -> list[Tensor]:
        """The fields of `Weights`."""
        zeros = torch.zeros(2, classes, device="cpu")
        own = (self.class_log_factors, self.bias) if self.num_labels else (zeros, zeros[0])
        return [each.cpu().float() for each in (self.log_factors, *own)]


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


def _measured(
    layer: DenseCRF, params: Params, image: Tensor, logits: Floats, weights: Weights, threads: int
) -> Sample:
    if not layer.num_labels and is_class_last(logits, tuple(image.shape[1:])):
        raise ValueError(
            f"logits has shape {logits.shape} for an image of {tuple(image.shape)}; the class axis "
            "looks last: move it before the rows"
        )
    refiner = BorrowingRefiner(
        real_array(image, "images"),
        params,
        channel_axis=0,
        value_range=layer.value_range,
        spacing=1 if layer.spacing is None else layer.spacing,
        threads=threads,
    )
    try:
        prediction = refiner.prepare(logits=logits, class_axis=0, align_corners=layer.align_corners)
    except InputError as error:  # Unlike `refine`, the layer has no probs=.
        error.args = tuple("pass their logarithms" if x == Fix("probs") else x for x in error.args)
        raise
    return Sample(prediction, params, logits, weights)


class _Refined(torch.autograd.Function):
    """The layer on a batch of CPU tensors, whose images share the cores."""

    @staticmethod
    def forward(ctx: Any, layer: DenseCRF, record: bool, images: Tensor, *inputs: Tensor) -> Tensor:
        logits, *own = (each.numpy(force=True) for each in inputs)
        params, weights = layer.params(), Weights(*own)
        output = new_array((*logits.shape[:2], images.shape[2:].numel()))

        def task(index: int, threads: int) -> tuple[Sample | None, Tensor | None]:
            with naming(f"image {index}"):
                sample = _measured(layer, params, images[index], logits[index], weights, threads)
                history = sample.forward(logits[index], weights, output[index], record)
            return sample if record else None, None if history is None else from_numpy(history)

        ctx.threads = torch_threads(layer.threads)
        if layer.threads is None:
            ctx.threads = useful_threads(ctx.threads, output.shape[2])
        ctx.samples, histories = zip(*for_each_image(task, len(logits), ctx.threads), strict=True)
        ctx.save_for_backward(*inputs, *histories)
        return from_numpy(output.reshape(*logits.shape[:2], *images.shape[2:]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            refuse_second_derivative()
        saved: list[Any] = [x if x is None else x.numpy(force=True) for x in ctx.saved_tensors]
        logits, *rest = saved
        weights, histories, given = Weights(*rest[:3]), rest[3:], grad.numpy(force=True)
        for_logits = new_array((*logits.shape[:2], logits[0, 0].size))

        def task(index: int, _: int) -> Weights:
            own = given[index], logits[index], weights, histories[index], for_logits[index]
            with np.errstate(invalid="ignore", over="ignore"):  # Loss scaling looks for overflows.
                return ctx.samples[index].backward(*own)

        each = zip(*for_each_image(task, len(logits), ctx.threads), strict=True)
        sums = (from_numpy(np.stack(gradients)).sum(0) for gradients in each)
        return None, None, None, from_numpy(for_logits.reshape(logits.shape)), *sums
