"""How an image is read: its axes, its spacing, and its channels on a scale of 0..255."""

from dataclasses import dataclass
from operator import truediv
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.cached import cached
from pydcrf._base.checks import finite_range, widths
from pydcrf._base.lazy import Shape, Window, inserted, read_window, without
from pydcrf.inputs.placement import require_shape
from pydcrf.inputs.survey import Scan, scan_whole
from pydcrf.inputs.value_range import Range, channels_last, find_ranges
from pydcrf.params import Params, TermName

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
    is_window: bool = False  # whether the caller gave the ranges

    def windowed(self, channels: NDArray[Any]) -> NDArray[Any]:
        """Scaled channels as they are balanced. That undoes a scale, so only a range's ends act."""
        return channels.clip(0, 255) if self.is_window else channels

    @cached
    def fine_axes(self) -> list[int]:
        """The axes within a slice, or all of them if the points are about as close along each."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1] or [0]
        finest = min(self.spacing[axis] for axis in long)
        return [axis for axis in long if self.spacing[axis] <= 1.5 * finest]

    @property
    def point_size(self) -> float:
        """The finest spacing."""
        return min(self.spacing[axis] for axis in self.fine_axes)

    def steps(self, cell_size: int) -> Shape:
        """A cell's points along each axis. Thick slices are not merged."""
        length = cell_size * self.point_size
        return tuple(max(min(round(length / step), cell_size), 1) for step in self.spacing)

    def axis_widths(self, term: TermName, params: Params) -> tuple[float, ...]:
        """A term's spatial widths in points, in array order."""
        name = "gaussian_sxy" if term == "gaussian" else "bilateral_sxy"
        xyz = widths(getattr(params, name), len(self.shape), name)
        return tuple(map(truediv, xyz[::-1], self.spacing))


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
    return ImageForm(shape, channel_axis, channels, ranges, steps, value_range is not None)


def as_mask(mask: NDArray[Any] | None) -> NDArray[np.bool_] | None:
    """A new boolean array that is true where `mask` is not zero."""
    if mask is not None and mask.dtype.kind == "f":
        finite_range(mask, "mask")
    return None if mask is None else mask.astype(bool)


def scaled_channels(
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
        lows, gains = ends[:, :1], (255 / np.diff(ends)).astype(precision)
        # One range needs no plane for each channel, and keeping their order is much faster.
        order: Any = "K" if len(ends) == 1 else "C"
        if lows.any():
            scaled = np.subtract(channels, lows.astype(precision), dtype=precision, order=order)
            scaled *= gains
        else:
            scaled = np.multiply(channels, gains, dtype=precision, order=order)
    if mask is not None:
        scaled[:, ~mask.ravel()] = 0
    return scaled.clip(-_FARTHEST_COLOUR, _FARTHEST_COLOUR, out=scaled).astype("f4", copy=False)


class WholeImage(NamedTuple):
    """An image of any size and its mask, for what must be the same in all of its blocks."""

    pixels: Any
    form: ImageForm
    mask: Any
    channels: NDArray[Any] | None = None  # all of them, scaled, if they are in memory

    def read(self, window: Window) -> tuple[NDArray[Any], NDArray[np.bool_] | None, Shape]:
        """A window's channels (C, N), ready to be balanced, its mask and its shape."""
        shape = tuple(span.stop - span.start for span in window)
        mask = None if self.mask is None else as_mask(read_window(self.mask, window))
        if self.channels is not None and shape == self.form.shape:
            return self.channels, mask, shape
        pixels = read_window(self.pixels, inserted(window, self.form.channel_axis, slice(None)))
        return self.form.windowed(scaled_channels(pixels, self.form, mask)), mask, shape
