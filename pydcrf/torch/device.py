"""CRF-RNN on an accelerator, in PyTorch operations. Neither the image nor the logits leave it.

Values are (points, images, labels). The spatial lattice reads that as one row for each point, and
the bilateral one as a row for each point of each image. So a batch runs as one image does.
"""

from contextlib import nullcontext

import torch
from torch import Tensor

from pydcrf._engine import MAX_FEATURE_VALUE, MAX_FEATURES
from pydcrf.crfrnn import passes
from pydcrf.crfrnn.passes import Settings
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.crfrnn.weights import checked_matrices
from pydcrf.torch.lattice import Lattice

# More points at once would take more memory, and keep a GPU no busier.
_POINTS_AT_ONCE = 2**21


@torch.compiler.disable  # A lattice's size depends on the image's values.
def crf_rnn(settings: Settings, image: Tensor, logits: Tensor, *matrices: Tensor) -> Tensor:
    """Float32 logits on the device of `logits`."""
    settings = settings.checked()
    batch, labels, *grid = batch_shape(image.shape, logits.shape, settings.num_labels)
    checked_matrices([matrix.detach().cpu() for matrix in matrices], labels)
    device = logits.device
    can_cast = torch.amp.is_autocast_available(device.type)  # Before PyTorch 2.5, MPS cannot.
    with torch.autocast(device.type, enabled=False) if can_cast else nullcontext():
        unaries = logits.reshape(batch, labels, -1).float()
        axes = [torch.arange(size, dtype=torch.float32, device=device) for size in grid]
        positions = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1]).flatten(1)
        pixels = image.detach().to(device, torch.float32).reshape(batch, -1, positions.shape[1])
        near, far, colours = (
            values / values.new_full((), width)  # A true division, as in the core.
            for values, width in (
                (positions, settings.theta_gamma),
                (positions, settings.theta_alpha),
                (pixels, settings.theta_beta),
            )
        )
        if not _are_usable(unaries, near, far, colours):  # Let the core say what is wrong.
            inputs = [tensor.cpu() for tensor in (image, logits, *matrices)]
            passes.forward(settings._replace(num_iterations=0), inputs, record=False)

        *kernel_weights, compatibility = (matrix.to(unaries) for matrix in matrices)
        mixes = [(compatibility @ weights).T for weights in kernel_weights]
        spatial = Lattice(near, torch.zeros_like(near[0], dtype=torch.long))
        group = max(_POINTS_AT_ONCE // positions.shape[1], 1)
        outputs = [
            _iterate(unary, [spatial, _bilateral(far, own)], mixes, settings.num_iterations)
            for unary, own in zip(unaries.split(group), colours.split(group), strict=True)
        ]
    return torch.cat(outputs).reshape(logits.shape)


def _are_usable(unaries: Tensor, near: Tensor, far: Tensor, colours: Tensor) -> bool:
    largest = torch.stack([features.abs().max() for features in (near, far, colours)]).max()
    are_finite = unaries.detach().amax(1).isfinite().all() & (largest < MAX_FEATURE_VALUE)
    return len(far) + colours.shape[1] <= MAX_FEATURES and bool(are_finite)


def _bilateral(positions: Tensor, colours: Tensor) -> Lattice:
    """One lattice for the images of `colours` (B, C, N), which stay apart in it."""
    batch, _, points = colours.shape
    features = torch.cat([positions[:, :, None].expand(-1, -1, batch), colours.permute(1, 2, 0)])
    return Lattice(features.flatten(1), torch.arange(batch, device=colours.device).repeat(points))


def _iterate(unary: Tensor, lattices: list[Lattice], mixes: list[Tensor], steps: int) -> Tensor:
    """From the logits (B, L, N) to those after the last step."""
    logits = unary = unary.permute(2, 0, 1).contiguous()
    for _ in range(steps):
        q, logits = logits.softmax(2), unary
        for lattice, mix in zip(lattices, mixes, strict=True):
            # Mixing the labels before the filter, not after, leaves autograd only Q to save.
            logits = lattice.add_mean(logits, q @ mix)
    return logits.permute(1, 2, 0)
