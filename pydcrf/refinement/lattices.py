"""An image, or one block of it, as the pairwise terms see it."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import widths
from pydcrf._base.errors import InputError
from pydcrf._base.lazy import Shape, without
from pydcrf._engine import Grid, Kernel, NormalizationType, Term
from pydcrf._engine.cells import Cells
from pydcrf.inputs.image import ImageForm, WholeImage, scaled_channels
from pydcrf.params import TermName
from pydcrf.refinement.bands import balancing_matrix
from pydcrf.refinement.plan import Plan

_KEPT_LATTICES = 6


class PreparedImage:
    """An image, or its block at `origin`, which keeps its most recently used lattices.

    A block must start on a cell's corner.
    """

    def __init__(
        self,
        pixels: NDArray[Any],
        form: ImageForm,
        mask: NDArray[np.bool_] | None,
        threads: int | None,
        origin: Sequence[int] | None = None,
    ) -> None:
        self.form, self.mask, self.threads = form, mask, threads
        self.shape = without(pixels.shape, form.channel_axis)
        self.origin = tuple(origin or (0,) * len(self.shape))
        self.channels = scaled_channels(pixels, form, mask)
        self.windowed = form.windowed(self.channels)
        self.whole = WholeImage(pixels, form, mask, self.windowed)  # Unless this is a block.
        self.balance = cache(partial(balancing_matrix, self.whole))
        # No lock, which a fork could leave held: at worst two threads build the same lattice.
        self._layer = lru_cache(2)(
            partial(_Layer, self.shape, self.channels, self.windowed, mask, threads)
        )
        self._kernel = lru_cache(_KEPT_LATTICES)(partial(_build_kernel, threads))

    def layer(self, plan: Plan) -> "_Layer":
        """The points or cells on which mean field runs."""
        matrix = None if plan.matrix is None else tuple(map(tuple, plan.matrix.tolist()))
        return self._layer(plan.steps, matrix, plan.is_on_cells)

    def colour_widths(self, plan: Plan) -> tuple[float, ...]:
        given, count = plan.params.bilateral_srgb, len(self.layer(plan).features)
        if plan.matrix is not None and np.size(given) not in (1, count):
            raise InputError(
                f"has {np.size(given)} numbers, but this setting mixes the image's bands",
                "give one number",
                "use a setting whose channels are 'given', such as a preset",
                about="bilateral_srgb",
            )
        return widths(given, count, "bilateral_srgb")

    def kernel(self, term: TermName, plan: Plan, grid: Grid | None = None) -> Kernel:
        """A term's lattice, which depends on its widths alone. On another `grid` it is not kept."""
        in_points, layer = self.form.axis_widths(term, plan.params), self.layer(plan)
        return (self._kernel if grid is None else self._kernel.__wrapped__)(
            grid or layer.grid,
            layer,
            tuple(start // step for start, step in zip(self.origin, plan.steps, strict=True)),
            tuple(width / step for width, step in zip(in_points, plan.steps, strict=True)),
            self.colour_widths(plan) if term == "bilateral" else None,
            plan.params.normalizes_after,
        )

    def terms(self, plan: Plan, num_labels: int, grid: Grid | None = None) -> list[Term]:
        """The pairwise terms that have an effect."""
        params = plan.params
        return [
            Term(self.kernel(term, plan, grid), params.cost(term, num_labels))
            for term in params.terms
        ]


class _Layer:
    def __init__(
        self,
        shape: Shape,
        channels: NDArray[Any],
        windowed: NDArray[Any],
        mask: NDArray[np.bool_] | None,
        threads: int | None,
        steps: Shape,
        matrix: Sequence[Sequence[float]] | None,
        is_on_cells: bool,
    ) -> None:
        self.cells: Cells | None = None
        if matrix is None and not is_on_cells:
            self._points, self.features = Grid(shape, mask), channels
        else:
            mixing = np.eye(len(channels)) if matrix is None else np.array(matrix)
            self.cells = Cells(
                shape, steps, channels if matrix is None else windowed, mask, mixing, threads
            )
            self.features = self.cells.features

    @property
    def grid(self) -> Grid:
        return self._points if self.cells is None else self.cells.grid


def _build_kernel(
    threads: int | None,
    grid: Grid,
    layer: _Layer,
    origin: Shape,
    axis_widths: tuple[float, ...],
    colour_widths: tuple[float, ...] | None,
    normalizes_after: bool,
) -> Kernel:
    build = partial(Kernel, grid, axis_widths=axis_widths, origin=origin, threads=threads)
    if normalizes_after:
        build = partial(build, normalization=NormalizationType.NORMALIZE_AFTER)
    if colour_widths is None:
        return build(name="gaussian_sxy or bilateral_sxy")
    name = "image, over bilateral_sxy and bilateral_srgb"
    return build(channels=layer.features, channel_widths=colour_widths, name=name)
