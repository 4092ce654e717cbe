"""CRF-RNN on an accelerator: the core builds the lattices, and PyTorch does the rest in place.

Only the image travels to the host. Values are (points, labels), so that a vertex is one row.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from pydcrf._base.checks import real_array
from pydcrf._engine import Grid, Kernel
from pydcrf.crfrnn import passes, torch_host
from pydcrf.crfrnn.passes import Settings
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.crfrnn.weights import checked_matrices


class Lattice:
    """A kernel's arrays on a device."""

    def __init__(self, kernel: Kernel, device: torch.device) -> None:
        vertices, splat, slice_, neighbours = (
            torch.as_tensor(a).to(device) for a in kernel.arrays()
        )
        self.vertices = vertices.T.contiguous()  # (N, k), like both weights
        self.weights = (splat.T.contiguous(), slice_.T.contiguous())
        # One more vertex, always zero and its own neighbour, stands for the missing ones.
        self.neighbours = pad(neighbours, (0, 1), value=kernel.num_vertices).unbind()

    def filter(self, values: Tensor, transpose: bool) -> Tensor:
        """Splat, blur and slice `values` (N, L)."""
        order = -1 if transpose else 1
        splat_weights, slice_weights = self.weights[::order]
        table = values.new_zeros(self.neighbours[0].shape[1], values.shape[1])
        for vertices, weights in zip(self.vertices.T, splat_weights.T, strict=True):
            table.index_add_(0, vertices, values * weights[:, None])
        for below, above in self.neighbours[::order]:
            table.add_(table[below] + table[above], alpha=0.5)
        return embedding_bag(self.vertices, table, mode="sum", per_sample_weights=slice_weights)


class _Filter(torch.autograd.Function):
    """The filter is linear, so its gradient is its transpose and no values need saving."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, lattice: Lattice, transpose: bool) -> Tensor:
        ctx.lattice, ctx.transpose = lattice, transpose
        return lattice.filter(values, transpose)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Filter.apply(grad, ctx.lattice, not ctx.transpose), None, None


@torch.compiler.disable  # A lattice's size depends on the image's values.
def crf_rnn(settings: Settings, image: Tensor, logits: Tensor, *matrices: Tensor) -> Tensor:
    """Float32 logits on the device of `logits`."""
    settings = torch_host.within_torch_threads(settings.checked())
    shape = batch_shape(image.shape, logits.shape, settings.num_labels)
    grid, device = Grid(shape[2:]), logits.device
    checked_matrices([matrix.detach().cpu() for matrix in matrices], settings.num_labels)
    unaries = logits.reshape(*shape[:2], grid.size).float()
    if not unaries.amax(1).isfinite().all():  # Let the core say what is wrong, and where.
        list(passes.item_scores(settings, grid, real_array(logits.cpu(), "logits")))

    spatial = Lattice(passes.spatial_kernel(settings, grid), device)
    kernels = passes.bilateral_kernels(settings, grid, real_array(image.cpu(), "image"))
    can_cast = torch.amp.is_autocast_available(device.type)  # Before PyTorch 2.5, MPS cannot.
    with torch.autocast(device.type, enabled=False) if can_cast else nullcontext():
        *kernel_weights, compatibility = (matrix.to(unaries) for matrix in matrices)
        mixes = [(compatibility @ weights).T for weights in kernel_weights]
        outputs = [
            _iterate(unary.T, [spatial, Lattice(kernel, device)], mixes, settings.num_iterations).T
            for unary, kernel in zip(unaries, kernels, strict=True)
        ]
    return torch.stack(outputs).reshape(logits.shape)


def _iterate(unary: Tensor, lattices: list[Lattice], mixes: list[Tensor], steps: int) -> Tensor:
    logits = unary = unary.contiguous()
    for _ in range(steps):
        q, logits = logits.softmax(1), unary
        for lattice, mix in zip(lattices, mixes, strict=True):
            # Mixing the labels before the filter, not after, leaves autograd only Q to save.
            logits = logits + _Filter.apply(q @ mix, lattice, False)
    return logits
