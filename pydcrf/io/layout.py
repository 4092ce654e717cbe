"""Which axes of an image file and its prediction file hold channels, classes and a batch."""

from collections.abc import Iterator
from typing import NamedTuple

from pydcrf._base.checks import whole_number
from pydcrf.io.colours import has_colour_channels
from pydcrf.io.formats.raster import Raster
from pydcrf.io.reading import Reading
from pydcrf.refinement.axes import Shape, is_scaled, without

_EXACT, _LIKELY, _UNLIKELY = 2, 1, 0


class Layout(NamedTuple):
    """One way to lay a prediction over an image."""

    channel_axis: int | None
    image_shape: Shape  # spatial
    class_axis: int | None  # of `shape`; -1 if it is last
    shape: Shape  # the prediction's, without its batch axis

    @property
    def grid(self) -> Shape:
        axis = self.class_axis
        return without(self.shape, None if axis is None else axis % len(self.shape))

    @property
    def fit(self) -> int:
        if self.grid == self.image_shape:
            return _EXACT
        # Networks that take square crops give square scores for any image.
        is_likely = is_scaled(self.grid, self.image_shape) or len(set(self.grid)) == 1
        return _LIKELY if is_likely else _UNLIKELY


def find_layout(image: Raster, shape: Shape, reading: Reading) -> Layout:
    """The layout in which a prediction of this shape fits the image best."""
    layouts = [
        layout
        for axis in _channel_axes(image, reading)
        for layout in _layouts(axis, without(image.pixels.shape, axis), shape, reading)
    ]
    if not layouts:
        hint = "; give --kind if it holds scores" if reading.kind == "labels" else ""
        raise ValueError(
            f"the prediction's shape, {shape}, does not fit the image's, {image.pixels.shape}{hint}"
        )
    best_fit = max(layout.fit for layout in layouts)
    best = [layout for layout in layouts if layout.fit == best_fit]
    if len({layout.channel_axis for layout in best}) > 1:
        raise ValueError(
            f"the image's shape, {image.pixels.shape}, and the prediction's, {shape}, do not show "
            "which axis holds channels; give --channel-axis"
        )
    layout = _pick_class_axis(best, reading)
    _check_orientation(image, layout, layouts)
    return layout


def _channel_axes(image: Raster, reading: Reading) -> list[int | None]:
    shape, given = image.pixels.shape, reading.options.channel_axis
    last = len(shape) - 1
    if given is None:
        return [None]
    if given != "auto":
        return [whole_number(given, "--channel-axis", -len(shape), last) % len(shape)]
    if image.channel_axis is not None:
        return [image.channel_axis % len(shape)]
    if len(shape) < 3 or image.spacing:
        return [None]
    if shape[-1] <= 4:
        return [last]
    return [None, last, 0] if len(shape) == 3 else [last, 0]


def _layouts(
    channel_axis: int | None, image: Shape, stored: Shape, reading: Reading
) -> Iterator[Layout]:
    shape = stored
    while len(shape) > len(image) and shape[0] == 1:
        shape = shape[1:]
    if reading.kind == "labels" and len(shape) == len(image) + 1 and shape[-1] == 1:
        shape = shape[:-1]
    given = reading.options.class_axis
    if len(shape) == len(image):
        yield Layout(channel_axis, image, None, shape)
    elif len(shape) == len(image) + 1 and reading.kind != "labels":
        axes = [0, -1]
        if given is not None:
            axis = whole_number(given, "--class-axis", -len(stored), len(stored) - 1) % len(stored)
            axis = max(axis - (len(stored) - len(shape)), 0)
            axes = [-1 if axis == len(image) else axis]
        yield from (Layout(channel_axis, image, axis, shape) for axis in axes)


def _pick_class_axis(best: list[Layout], reading: Reading) -> Layout:
    first = best[0]
    if first.class_axis is None:
        return first
    if reading.class_axis is not None:
        for layout in best:
            if layout.class_axis == reading.class_axis:
                return layout
    elif len(best) == 1 or first.fit == _UNLIKELY or len(set(first.grid)) == 1:
        return first
    raise ValueError(
        f"the scores' shape, {first.shape}, leaves the class axis in doubt for an image of "
        f"{first.image_shape}; give --class-axis 0 if it is first, or --class-axis -1 if it is last"
    )


def _check_orientation(image: Raster, chosen: Layout, layouts: list[Layout]) -> None:
    shape = chosen.image_shape
    fits_as_stored = any(is_scaled(layout.grid, shape[::-1]) for layout in layouts)
    if image.turned and chosen.fit == _UNLIKELY and fits_as_stored:
        raise ValueError(
            f"the photograph's EXIF orientation rotates it to {shape[1]} x {shape[0]}, and the "
            "prediction fits only its unrotated pixels; predict on the photograph as it is "
            "displayed (PIL.ImageOps.exif_transpose), or remove its orientation tag"
        )


def plane_shape(prediction: Raster) -> Shape:
    """The shape of a prediction's values, once colours have become ids or grey levels."""
    shape, axis = prediction.pixels.shape, prediction.channel_axis
    if axis is None or not has_colour_channels(prediction):
        return shape
    return without(shape, axis % len(shape))
