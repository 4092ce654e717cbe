"""An image as the pairwise terms see it: channels on a scale of 0..255, and their lattices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import finite_range, widths
from pydcrf._base.lazy import Shape, without
from pydcrf._engine import Grid, Kernel, Term
from pydcrf.params import Params
from pydcrf.refinement.placement import require_shape
from pydcrf.refinement.survey import Scan, scan_whole
from pydcrf.refinement.value_range import Range, channels_last, find_ranges

TermName = Literal["gaussian", "bilateral"]

_KEPT_LATTICES = 4
# Outliers stop here, far from every other colour but still within what the lattice resolves.
_FARTHEST_COLOUR = 2**15
# Beyond 2 to this power, either way, a range's span or its reciprocal could overflow.
_SAFE_EXPONENT = 40


@dataclass(frozen=True)
class ImageForm:
    """How to read an image. It is decided for the whole image, and shared by its blocks."""

    shape: Shape  # the spatial axes
    channel_axis: int | None
    channels: int
    ranges: tuple[Range, ...]  # one for all the channels, or one for each
    spacing: tuple[float, ...]

    def axis_widths(self, term: TermName, params: Params) -> tuple[float, ...]:
        """A term's spatial widths in points, in array order."""
        xyz = widths(getattr(params, f"{term}_sxy"), len(self.shape), f"{term}_sxy")
        return tuple(width / step for width, step in zip(xyz[::-1], self.spacing, strict=True))


def describe_image(
    image: Any,
    channel_axis: int | None,
    value_range: ArrayLike | None,
    spacing: ArrayLike | None,
    mask: Any,
    scan: Scan = scan_whole,
) -> ImageForm:
    """Check an image and its description, and settle what they leave open."""
    shape = without(image.shape, channel_axis)
    steps = widths(1 if spacing is None else spacing, len(shape), "spacing")
    if mask is not None:
        require_shape(mask.shape, shape, "mask")
    ranges = find_ranges(image, channel_axis, value_range, mask, scan)
    channels = 1 if channel_axis is None else image.shape[channel_axis]
    return ImageForm(shape, channel_axis, channels, ranges, steps)


def as_mask(mask: NDArray[Any] | None) -> NDArray[np.bool_] | None:
    """A new boolean array that is true where `mask` is not zero."""
    if mask is not None and mask.dtype.kind == "f":
        finite_range(mask, "mask")
    return None if mask is None else mask.astype(bool)


def _scaled_channels(
    pixels: NDArray[Any], form: ImageForm, mask: NDArray[np.bool_] | None
) -> NDArray[Any]:
    """The channels as (C, N) on the scale of 0..255: a view, for a contiguous uint8 image."""
    channels = channels_last(pixels, form.channel_axis).reshape(-1, form.channels).T
    if pixels.dtype == np.uint8 and form.ranges == ((0, 255),):
        return channels
    ends = np.array(form.ranges, float)
    _, exponents = np.frexp(np.abs(ends).max(axis=1, keepdims=True))
    with np.errstate(over="ignore", invalid="ignore"):
        if np.abs(exponents).max() > _SAFE_EXPONENT:
            channels = np.ldexp(channels.astype(float), -exponents)
            ends = np.ldexp(ends, -exponents)
        precision = np.result_type(channels.dtype, np.float32)
        scaled = np.subtract(channels, ends[:, :1], dtype=precision, order="C")
        scaled *= (255 / np.diff(ends)).astype(precision)
    if mask is not None:
        scaled[:, ~mask.ravel()] = 0
    return scaled.clip(-_FARTHEST_COLOUR, _FARTHEST_COLOUR, out=scaled).astype("f4", copy=False)


class PreparedImage:
    """An image, or its block at `origin`, which keeps its most recently used lattices."""

    def __init__(
        self,
        pixels: NDArray[Any],
        form: ImageForm,
        mask: NDArray[np.bool_] | None,
        threads: int | None,
        origin: Sequence[int] | None = None,
    ) -> None:
        self.form = form
        self.mask = mask
        self.threads = threads
        self.grid = Grid(without(pixels.shape, form.channel_axis), mask)
        build = partial(Kernel, self.grid, origin=origin, threads=threads)
        channels = _scaled_channels(pixels, form, mask)
        # No lock, which a fork could leave held: at worst two threads build the same lattice.
        self._kernel = lru_cache(_KEPT_LATTICES)(partial(_build_kernel, build, channels))

    def kernel(self, term: TermName, params: Params) -> Kernel:
        """A term's lattice, which depends on its widths alone."""
        colour_widths = None
        if term == "bilateral":
            colour_widths = widths(params.bilateral_srgb, self.form.channels, "bilateral_srgb")
        return self._kernel(self.form.axis_widths(term, params), colour_widths)

    def terms(self, params: Params, num_labels: int) -> list[Term]:
        """The pairwise terms that have an effect."""
        costs = {term: params.cost(term, num_labels) for term in active_terms(params)}
        return [Term(self.kernel(term, params), cost) for term, cost in costs.items()]


def active_terms(params: Params) -> list[TermName]:
    """The terms that inference uses; the others need no lattice."""
    terms: tuple[TermName, ...] = ("gaussian", "bilateral")
    return [term for term in terms if params.iterations and getattr(params, f"{term}_weight")]


def _build_kernel(
    build: "partial[Kernel]",
    channels: NDArray[Any],
    axis_widths: tuple[float, ...],
    colour_widths: tuple[float, ...] | None,
) -> Kernel:
    if colour_widths is None:
        return build(axis_widths=axis_widths, name="gaussian_sxy")
    return build(
        axis_widths=axis_widths,
        channels=channels,
        channel_widths=colour_widths,
        name="image, over bilateral_sxy and bilateral_srgb",
    )
