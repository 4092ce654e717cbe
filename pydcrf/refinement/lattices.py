"""An image, or one block of it, as the pairwise terms see it."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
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

FEATURES_NAME = "the image over gaussian_sxy, bilateral_sxy and bilateral_srgb"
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
        self._points = _Points(self.channels)
        self._cells: tuple[object, Cells] | None = None

    @cached_property
    def balance(self) -> Callable[[Shape], NDArray[np.float32]]:
        """The matrix for cells of some steps, which suits the whole image."""
        return cache(partial(balancing_matrix, self.whole))

    @cached_property
    def grid(self) -> Grid:
        """The points that take part."""
        return Grid(self.shape, self.mask)

    # No lock, which a fork could leave held: at worst two threads build the same lattice.
    @cached_property
    def _kernel(self) -> Callable[..., Kernel]:
        return lru_cache(_KEPT_LATTICES)(partial(_build_kernel, self.threads))

    def cells(self, plan: Plan) -> Cells:
        """The image in the plan's cells. The last ones are kept."""
        matrix, latest = plan.matrix, self._cells
        key = plan.steps, None if matrix is None else matrix.tobytes()
        if latest is None or latest[0] != key:
            channels = self.channels if matrix is None else self.windowed
            mixing = np.eye(len(channels)) if matrix is None else matrix
            cells = Cells(self.shape, plan.steps, channels, self.mask, mixing, self.threads)
            self._cells = latest = key, cells
        return latest[1]

    def grid_of(self, plan: Plan) -> Grid:
        """The points or cells on which mean field runs."""
        return self.cells(plan).grid if plan.pools else self.grid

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

    def kernel(self, term: TermName, plan: Plan, grid: Grid | None = None) -> Kernel:
        """A term's lattice, which depends on its widths alone. On another `grid` it is not kept."""
        build = self._kernel if grid is None else partial(_build_kernel, self.threads)
        return build(
            grid or self.grid_of(plan),
            self.cells(plan) if plan.pools else self._points,
            self.corner(plan),
            plan.widths(self.form, term),
            self.colour_widths(plan) if term == "bilateral" else None,
            plan.normalization,
        )

    def terms(self, plan: Plan, num_labels: int, grid: Grid | None = None) -> list[Term]:
        """The pairwise terms that have an effect."""
        params = plan.params
        return [
            Term(self.kernel(term, plan, grid), params.cost(term, num_labels))
            for term in params.terms
        ]


class _Points:
    """The channels under a name that can be a key."""

    def __init__(self, features: NDArray[Any]) -> None:
        self.features = features


def _build_kernel(
    threads: int | None,
    grid: Grid,
    colours: Cells | _Points,
    origin: Shape,
    axis_widths: tuple[float, ...],
    colour_widths: tuple[float, ...] | None,
    normalization: NormalizationType,
) -> Kernel:
    return Kernel(
        grid,
        axis_widths=axis_widths,
        origin=origin,
        channels=None if colour_widths is None else colours.features,
        channel_widths=colour_widths,
        normalization=normalization,
        threads=threads,
        name=FEATURES_NAME,
    )
