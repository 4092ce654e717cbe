"""An image as the pairwise terms see it: channels on a scale of 0..255, and their lattices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import finite_range, real_array, widths
from pydcrf._engine import Grid, Kernel, Term
from pydcrf.params import Params
from pydcrf.refinement.axes import Shape, require_shape, without
from pydcrf.refinement.survey import Piece, Scan, scan_whole

TermName = Literal["gaussian", "bilateral"]

_KEPT_LATTICES = 4
_PERCENTILES = (0.1, 99.9)
# Larger images give their percentiles from a regular sample of about this many values.
_MOST_SAMPLES = 2**22
# Outliers stop here, far from every other colour but still within what the lattice resolves.
_FARTHEST_COLOUR = 2**15
# Beyond 2 to this power, either way, a range's span or its reciprocal could overflow.
_SAFE_EXPONENT = 40


@dataclass(frozen=True)
class ImageReading:
    """How to read an image. It is decided for the whole image, and shared by its blocks."""

    shape: Shape  # the spatial axes
    channel_axis: int | None
    channels: int
    value_range: tuple[float, float]
    spacing: tuple[float, ...]

    def axis_widths(self, term: TermName, params: Params) -> tuple[float, ...]:
        """A term's spatial widths in points, in array order."""
        xyz = widths(getattr(params, f"{term}_sxy"), len(self.shape), f"{term}_sxy")
        return tuple(width / step for width, step in zip(xyz[::-1], self.spacing, strict=True))


def read_image(
    image: Any,
    channel_axis: int | None,
    value_range: ArrayLike | None,
    spacing: ArrayLike | None,
    mask: Any,
    scan: Scan = scan_whole,
) -> ImageReading:
    """Check an image and its description, and settle what they leave open."""
    shape = without(image.shape, channel_axis)
    steps = widths(1 if spacing is None else spacing, len(shape), "spacing")
    if mask is not None:
        require_shape(mask.shape, shape, "mask")
    given = None if value_range is None else _checked_range(value_range)
    if image.dtype.kind == "b":
        limits = given or (0, 1)
    elif image.dtype == np.uint8 or (given and image.dtype.kind != "f"):
        limits = given or (0, 255)
    else:  # The scan also finds NaN, so floats get it even when their range is given.
        found = scan(partial(_extremes, channel_axis), image, "image", channel_axis, mask)
        extremes = min(low for low, _ in found), max(high for _, high in found)
        limits = given or _default_range(image, channel_axis, mask, extremes, scan)
    channels = 1 if channel_axis is None else image.shape[channel_axis]
    return ImageReading(shape, channel_axis, channels, limits, steps)


def _checked_range(value_range: ArrayLike) -> tuple[float, float]:
    ends = real_array(value_range, "value_range").astype(float)
    if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"value_range must be two finite numbers, low first, not {value_range!r}")
    return float(ends[0]), float(ends[1])


def _channels_last(values: NDArray[Any], axis: int | None) -> NDArray[Any]:
    return values[..., None] if axis is None else np.moveaxis(values, axis, -1)


def as_mask(mask: NDArray[Any] | None) -> NDArray[np.bool_] | None:
    """A new boolean array that is true where `mask` is not zero."""
    if mask is not None and mask.dtype.kind == "f":
        finite_range(mask, "mask")
    return None if mask is None else mask.astype(bool)


def _extremes(axis: int | None, piece: Piece) -> tuple[float, float]:
    """The least and greatest value of the points that take part. The others may hold anything."""
    values, mask = piece.values, piece.mask
    if mask is None:
        return finite_range(values, piece.name)
    inside = _channels_last(values, axis)[mask]
    if not np.isfinite(inside).all():
        taking_part = mask if axis is None else np.expand_dims(mask, axis)
        finite_range(np.where(taking_part, values, 0), piece.name)  # Raises, with the place.
    return finite_range(inside, piece.name) if inside.size else (math.inf, -math.inf)


def _sample(axis: int | None, step: int, piece: Piece) -> NDArray[Any]:
    every = tuple(slice(-start % step, None, step) for start in piece.origin)
    values = _channels_last(piece.values, axis)[every]
    return (values if piece.mask is None else values[piece.mask[every]]).flatten()


def _default_range(
    image: Any, axis: int | None, mask: Any, extremes: tuple[float, float], scan: Scan
) -> tuple[float, float]:
    low, high = extremes
    if image.dtype.kind == "f" and low >= -0.1 - 1e-6 and high <= 1.1 + 1e-6:
        return 0, 1
    if low >= 0 and high <= 280:
        return 0, 255
    if low == high:
        return min(low, 0), max(high, 0)
    rank = len(without(image.shape, axis))
    step = math.ceil((math.prod(image.shape) / _MOST_SAMPLES) ** (1 / rank))
    sample = np.concatenate(scan(partial(_sample, axis, step), image, "image", axis, mask))
    if sample.size:
        first, last = np.percentile(sample.astype(float), _PERCENTILES, overwrite_input=True)
        if first < last:
            return float(first), float(last)
    return extremes


def _scaled_channels(
    pixels: NDArray[Any], reading: ImageReading, mask: NDArray[np.bool_] | None
) -> NDArray[Any]:
    """The channels as (C, N) on the scale of 0..255: a view, for a contiguous uint8 image."""
    channels = _channels_last(pixels, reading.channel_axis).reshape(-1, reading.channels).T
    if pixels.dtype == np.uint8 and reading.value_range == (0, 255):
        return channels
    low, high = reading.value_range
    _, exponent = math.frexp(max(-low, high))
    if abs(exponent) > _SAFE_EXPONENT:
        with np.errstate(over="ignore"):
            channels = np.ldexp(channels.astype(float), -exponent)
        low, high = math.ldexp(low, -exponent), math.ldexp(high, -exponent)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.subtract(channels, low, dtype=np.result_type(channels.dtype, np.float32))
        scaled *= 255 / (high - low)
    if mask is not None:
        scaled[:, ~mask.ravel()] = 0
    return scaled.clip(-_FARTHEST_COLOUR, _FARTHEST_COLOUR, out=scaled).astype("f4", copy=False)


class PreparedImage:
    """An image, or its block at `origin`, which keeps its most recently used lattices."""

    def __init__(
        self,
        pixels: NDArray[Any],
        reading: ImageReading,
        mask: NDArray[np.bool_] | None,
        threads: int | None,
        origin: Sequence[int] | None = None,
    ) -> None:
        self.reading = reading
        self.mask = mask
        self.threads = threads
        self.grid = Grid(without(pixels.shape, reading.channel_axis), mask)
        build = partial(Kernel, self.grid, origin=origin, threads=threads)
        channels = _scaled_channels(pixels, reading, mask)
        # No lock, which a fork could leave held: at worst two threads build the same lattice.
        self._kernel = lru_cache(_KEPT_LATTICES)(partial(_build_kernel, build, channels))

    def kernel(self, term: TermName, params: Params) -> Kernel:
        """A term's lattice, which depends on its widths alone."""
        colour_widths = None
        if term == "bilateral":
            colour_widths = widths(params.bilateral_srgb, self.reading.channels, "bilateral_srgb")
        return self._kernel(self.reading.axis_widths(term, params), colour_widths)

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
