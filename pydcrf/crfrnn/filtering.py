"""A batch's lattices, and the filter that they apply."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import finite_range
from pydcrf._engine import Floats, Grid, Kernel, NormalizationType

MAX_VALUE = 1e20  # Leaves room for a sum over every point.


class Filter(NamedTuple):
    """A Gaussian filter: of weighted means if it is to `normalize`, or else of plain sums."""

    axis_widths: Sequence[float]  # in pixels, in array order
    channel_widths: Sequence[float]  # none for a filter over position alone
    normalize: bool
    threads: int | None
    name: str  # what errors call the features

    def kernel(self, grid: Grid, image: NDArray[Any] | None = None) -> Kernel:
        kinds = NormalizationType
        return Kernel(
            grid,
            axis_widths=self.axis_widths,
            channels=None if image is None else image.reshape(len(image), grid.size),
            channel_widths=self.channel_widths,
            normalization=kinds.NORMALIZE_AFTER if self.normalize else kinds.NO_NORMALIZATION,
            threads=self.threads,
            name=self.name,
        )

    def kernels(self, images: NDArray[Any]) -> Iterator[Kernel]:
        """One kernel for each of `images`, (B, C, ...) or (C, H, W), built when it is asked for."""
        finite_range(images, "image")  # The engine would name a place in the flattened image.
        images = images if images.ndim > 3 else images[None]
        grid = Grid(images.shape[2:])
        return (self.kernel(grid, image) for image in images)

    def apply(self, kernels: Iterable[Kernel], values: NDArray[Any], transpose: bool) -> Floats:
        """Filter each item of `values`, (B, R, ...) or (R, H, W), with its kernel."""
        results = [
            kernel.filter(item.reshape(len(item), -1), transpose=transpose, threads=self.threads)
            for kernel, item in zip(kernels, values if values.ndim > 3 else [values], strict=True)
        ]
        return stack(results, values.shape)


def check_values(values: NDArray[Any], name: str) -> None:
    """Refuse values whose sums would not be finite."""
    largest = max(map(abs, finite_range(values, name)))
    if largest > MAX_VALUE:
        raise ValueError(
            f"{name} holds {largest:g}, whose sums may overflow; the limit is {MAX_VALUE:g}"
        )


def stack(items: Sequence[Floats], shape: Sequence[int]) -> Floats:
    """The items' results as one array; a lone item is not copied."""
    return (items[0] if len(items) == 1 else np.stack(items)).reshape(shape)
