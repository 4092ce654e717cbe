"""The layer, the filter and the loss on an accelerator, in PyTorch operations. No input leaves it.

Values are (points, images, labels). The spatial lattice reads that as one row for each point, and
the bilateral one as a row for each point of each image. So a batch runs as one image does.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pydcrf._base.checks import real_array
from pydcrf._engine import MAX_FEATURE_VALUE, MAX_FEATURES
from pydcrf.crfrnn import passes
from pydcrf.crfrnn.filtering import MAX_VALUE, Filter, check_values
from pydcrf.crfrnn.passes import Settings
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.crfrnn.weights import checked_matrices
from pydcrf.torch.lattice import Lattice
from pydcrf.torch.tensors import SHRUNKEN_SCORES, linear_mode, refuse_tracing

# More points at once would take more memory, and keep a GPU no busier.
_POINTS_AT_ONCE = 2**21


@torch.compiler.disable  # A lattice's size depends on the image's values.
def crf_rnn(settings: Settings, image: Tensor, logits: Tensor, *matrices: Tensor) -> Tensor:
    """Float32 logits on the device of `logits`."""
    refuse_tracing("CRF-RNN on an accelerator")
    settings = settings.checked()
    batch, labels, *grid = batch_shape(image.shape, logits.shape, settings.num_labels)
    checked_matrices([matrix.detach().cpu() for matrix in matrices], labels)
    with _without_autocast(logits.device):
        unaries = logits.reshape(batch, labels, -1).float()
        near = _positions(settings.spatial(len(grid)), grid, unaries)
        bilateral = settings.bilateral(len(grid), image.shape[-1 - len(grid)])
        far, colours = _positions(bilateral, grid, unaries), _colours(bilateral, image, unaries)
        if not _are_usable(unaries.detach().amax(1).isfinite().all(), colours, far, near):
            inputs = [tensor.cpu() for tensor in (image, logits, *matrices)]
            passes.forward(settings._replace(num_iterations=0), inputs, record=False)

        *kernel_weights, compatibility = (matrix.to(unaries) for matrix in matrices)
        mixes = [(compatibility @ weights).T for weights in kernel_weights]
        spatial = Lattice(near, torch.zeros_like(near[0], dtype=torch.long))
        outputs = [
            _iterate(unary, [spatial, lattice], mixes, settings.num_iterations).permute(1, 2, 0)
            for unary, lattice in _groups(unaries, far, colours)
        ]
    return torch.cat(outputs).reshape(logits.shape)


@torch.compiler.disable
def filtered(settings: Filter, images: Tensor, values: Tensor, name: str = "values") -> Tensor:
    """The filter of `values`, which errors call `name`, as float32 on their device."""
    refuse_tracing("the filter on an accelerator")
    batch, rows, *grid = batch_shape(images.shape, values.shape, None, name)
    with _without_autocast(values.device):
        flat = values.reshape(batch, rows, -1).float()
        positions, colours = _positions(settings, grid, flat), _colours(settings, images, flat)
        if not _are_usable(flat.detach().abs().max() <= MAX_VALUE, colours, positions):
            check_values(real_array(values.cpu(), name), name)
            list(settings.kernels(real_array(images.cpu(), "images")))
        outputs = [
            lattice.apply(group, settings.normalize).permute(1, 2, 0)
            for group, lattice in _groups(flat, positions, colours)
        ]
    return torch.cat(outputs).reshape(values.shape)


def energy(
    settings: Filter, images: Tensor, mask: Tensor | None, probs: Tensor, scale: float
) -> Tensor:
    """The sum of S * K(S), where S is `probs` times `mask`, once all are shrunk by `scale`."""
    scores = interpolate(probs.float(), scale_factor=scale, mode=linear_mode(probs.ndim - 2))
    if mask is not None:
        scores = scores * interpolate(mask.float(), scale_factor=scale).to(probs.device)
    images = interpolate(images.float(), scale_factor=scale)
    return (scores * filtered(settings, images, scores, SHRUNKEN_SCORES)).sum()


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    can_cast = torch.amp.is_autocast_available(device.type)  # Before PyTorch 2.5, MPS cannot.
    return torch.autocast(device.type, enabled=False) if can_cast else nullcontext()


def _positions(settings: Filter, grid: list[int], like: Tensor) -> Tensor:
    """The features (axes, N), last axis first. Tensors divide truly, as the core does."""
    axes = [torch.arange(size, dtype=torch.float32, device=like.device) for size in grid]
    positions = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1]).flatten(1)
    return positions / like.new_tensor(settings.axis_widths[::-1])[:, None]


def _colours(settings: Filter, images: Tensor, like: Tensor) -> Tensor:
    """The features (B, C, N), for values `like` (B, L, N)."""
    pixels = images.detach().to(like).reshape(len(like), -1, like.shape[2])
    return pixels / like.new_tensor(settings.channel_widths)[:, None]


def _are_usable(are_values_usable: Tensor, colours: Tensor, *positions: Tensor) -> bool:
    """Whether the core would surely take these. If not, callers let it say what is wrong."""
    largest = torch.stack([features.abs().max() for features in (colours, *positions)]).max()
    are_finite = are_values_usable & (largest < MAX_FEATURE_VALUE)
    return len(positions[0]) + colours.shape[1] <= MAX_FEATURES and bool(are_finite)


def _groups(values: Tensor, positions: Tensor, colours: Tensor) -> Iterator[tuple[Tensor, Lattice]]:
    """Some images' `values` as (N, B, L), with one lattice in which those images stay apart."""
    points = positions.shape[1]
    size = max(_POINTS_AT_ONCE // points, 1)
    for group, own in zip(values.split(size), colours.split(size), strict=True):
        features = torch.cat([positions[:, :, None].expand(-1, -1, len(own)), own.permute(1, 2, 0)])
        images = torch.arange(len(own), device=own.device).repeat(points)
        yield group.permute(2, 0, 1).contiguous(), Lattice(features.flatten(1), images)


def _iterate(unary: Tensor, lattices: list[Lattice], mixes: list[Tensor], steps: int) -> Tensor:
    """From the logits to those after the last step."""
    logits = unary
    for _ in range(steps):
        # For a foreground's logit, this is its probability less the background's.
        q = logits.softmax(2) if unary.shape[2] > 1 else (logits / 2).tanh()
        logits = unary
        for lattice, mix in zip(lattices, mixes, strict=True):
            # Mixing the labels before the filter, not after, leaves autograd only Q to save.
            logits = lattice.add_mean(logits, q @ mix)
    return logits
