"""An image, or one block of it, as the pairwise terms see it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.cached import cached
from pydcrf._base.checks import widths
from pydcrf._base.errors import InputError
from pydcrf._base.lazy import Shape, without
from pydcrf._engine import Grid, Kernel, NormalizationType, Term
from pydcrf._engine.cells import Cells
from pydcrf.inputs.image import ImageForm, WholeImage, scaled_channels
from pydcrf.params import TermName
from pydcrf.refinement.bands import balancing_matrix
from pydcrf.refinement.plan import Plan

FEATURES_NAME = "the image over gaussian_sxy, bilateral_sxy and bilateral_srgb"
_KEPT_LATTICES, _KEPT_LAYERS = 6, 2


@dataclass(eq=False)
class Layer:
    """Some points or cells, and their features (F, N)."""

    grid: Grid
    features: NDArray[Any]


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
        # No lock, which a fork could leave held: at worst two threads build the same lattice.
        self._kernel = lru_cache(_KEPT_LATTICES)(partial(_build_kernel, threads))
        self._layers: dict[object, Layer] = {}

    @cached
    def balance(self) -> Callable[[Shape], NDArray[np.float32]]:
        """The matrix for cells of some steps, which suits the whole image."""
        return cache(partial(balancing_matrix, self.whole))

    def cells(self, plan: Plan) -> Cells:
        """The image in the plan's cells."""
        channels = self.channels if plan.matrix is None else self.windowed
        mixing = np.eye(len(channels)) if plan.matrix is None else plan.matrix
        return Cells(self.shape, plan.steps, channels, self.mask, mixing, self.threads)

    def layer(self, plan: Plan) -> Layer:
        """The points or cells on which mean field runs. The last few are kept."""
        key = plan.pools and (plan.steps, plan.matrix is not None and plan.matrix.tobytes())
        if (layer := self._layers.get(key)) is None:
            if len(self._layers) >= _KEPT_LAYERS:
                self._layers.clear()
            cells = self.cells(plan) if plan.pools else None
            self._layers[key] = layer = (
                Layer(cells.grid, cells.features)
                if cells
                else Layer(Grid(self.shape, self.mask), self.channels)
            )
        return layer

    def colour_widths(self, plan: Plan) -> tuple[float, ...]:
        given = plan.params.bilateral_srgb
        count = len(self.channels if plan.matrix is None else plan.matrix)
        if plan.matrix is not None and isinstance(given, tuple) and len(given) != count:
            raise InputError(
                f"has {np.size(given)} numbers, but this setting mixes the image's bands",
                "give one number",
                "use a setting whose channels are 'given', such as a preset",
                about="bilateral_srgb",
            )
        return widths(given, count, "bilateral_srgb")

    def corner(self, plan: Plan) -> Shape:
        """Its origin, in cells."""
        return tuple(map(operator.floordiv, self.origin, plan.steps))

    def kernel(self, term: TermName, plan: Plan, layer: Layer) -> Kernel:
        """A term's lattice, which depends on its widths alone."""
        colour_widths = self.colour_widths(plan) if term == "bilateral" else None
        return self._kernel(
            layer,
            self.corner(plan),
            plan.widths(self.form, term),
            colour_widths,
            plan.normalization,
        )

    def terms(self, plan: Plan, num_labels: int, layer: Layer) -> list[Term]:
        """The pairwise terms that have an effect."""
        params = plan.params
        return [
            Term(self.kernel(term, plan, layer), params.cost(term, num_labels))
            for term in params.terms
        ]


def _build_kernel(
    threads: int | None,
    layer: Layer,
    origin: Shape,
    axis_widths: tuple[float, ...],
    colour_widths: tuple[float, ...] | None,
    normalization: NormalizationType,
) -> Kernel:
    return Kernel(
        layer.grid,
        axis_widths=axis_widths,
        origin=origin,
        channels=None if colour_widths is None else layer.features,
        channel_widths=colour_widths,
        normalization=normalization,
        threads=threads,
        name=FEATURES_NAME,
    )
