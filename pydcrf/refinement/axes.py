"""Which axis of an image holds its channels, and which axis of its scores the classes."""

import math
from typing import Any, Literal

from pydcrf._base.checks import whole_number
from pydcrf.refinement.summary import Kind

Shape = tuple[int, ...]
ChannelAxis = int | Literal["auto"] | None

_MOST_COLOURS = 4
# Networks that take square crops give square scores, with at least this side.
_SMALLEST_SQUARE_GRID = 7


def without(shape: Shape, axis: int | None) -> Shape:
    """`shape` less one non-negative axis, if there is one."""
    return shape if axis is None else shape[:axis] + shape[axis + 1 :]


def is_scaled(grid: Shape, shape: Shape) -> bool:
    """Whether one factor takes every axis of `shape` to that of `grid`, up to rounding."""
    if len(grid) != len(shape):
        return False
    pairs = list(zip(grid, shape, strict=True))
    return max((n - 1) / size for n, size in pairs) < min((n + 1) / size for n, size in pairs)


def _is_reduction(grid: Shape, shape: Shape) -> bool:
    return is_scaled(grid, shape) and math.prod(grid) <= math.prod(shape)


def _axis(value: Any, shape: Shape, name: str) -> int:
    return whole_number(value, name, -len(shape), len(shape) - 1) % len(shape)


def needs_prediction(shape: Shape, channel_axis: ChannelAxis) -> bool:
    """Whether only a prediction can tell if this image's last axis holds channels."""
    return channel_axis == "auto" and len(shape) in (3, 4) and shape[-1] > _MOST_COLOURS


def possible_grids(kind: Kind, shape: Shape, class_axis: int | None) -> list[Shape]:
    """The spatial shapes that a prediction of this shape could stand for."""
    if kind == "labels":
        return [shape]
    if class_axis is not None:
        return [without(shape, _axis(class_axis, shape, "class_axis"))]
    return [shape, shape[1:]]


def find_channel_axis(shape: Shape, channel_axis: ChannelAxis, grids: list[Shape]) -> int | None:
    """The image's channel axis, given the `possible_grids` of its prediction."""
    if 0 in shape:
        raise ValueError(f"image has the shape {shape}; every axis needs at least one element")
    if needs_prediction(shape, channel_axis):
        return _channel_axis_from(grids, shape)
    if channel_axis == "auto":
        channel_axis = -1 if len(shape) > 2 else None
    if len(shape) - (channel_axis is not None) not in (2, 3):
        raise ValueError(
            f"image has the shape {shape} with channel_axis={channel_axis}, but needs 2 or 3 "
            "spatial axes; pass one image at a time, or use pydcrf.DenseCRF for other data"
        )
    return None if channel_axis is None else _axis(channel_axis, shape, "channel_axis")


def _channel_axis_from(grids: list[Shape], shape: Shape) -> int | None:
    def fits(axis: int | None) -> bool:
        return any(_is_reduction(grid, without(shape, axis)) for grid in grids)

    ranks = {len(grid) for grid in grids} & {2, 3}
    readings = [axis for axis in (None, len(shape) - 1) if len(without(shape, axis)) in ranks]
    fitting = [axis for axis in readings if fits(axis)]
    # Channels first is never assumed, but its likeness is a reason to ask.
    colours_first = shape[0] <= _MOST_COLOURS
    if len(fitting) == 1 and not (colours_first and fits(0)):
        return fitting[0]
    if len(readings) == 1 and not (colours_first or fits(0)):
        return readings[0]
    prediction = f", and a prediction that covers {grids[0]} does not settle it" if grids else ""
    volume = ", or channel_axis=None for a grey volume" if len(shape) == 3 else ""
    raise ValueError(
        f"the shape of image, {shape}, does not show which axis holds channels{prediction}; pass "
        f"channel_axis=0 for channels first, channel_axis=-1 for channels last{volume}"
    )


def find_class_axis(shape: Shape, class_axis: int | None, image: Shape, name: str) -> int | None:
    """The class axis of scores for an image of that spatial shape; None if they have none."""
    if class_axis is None and len(shape) == len(image):
        axis = None
    elif len(shape) == len(image) + 1:
        axis = _axis(0 if class_axis is None else class_axis, shape, "class_axis")
    else:
        fix = (
            "drop the batch axis"
            if len(shape) > len(image)
            else "check channel_axis and class_axis"
        )
        raise ValueError(
            f"{name} has the shape {shape}, but an image of {image} needs a class axis and "
            f"{len(image)} spatial axes, or those alone for a foreground map; {fix}"
        )
    if 0 in shape:
        raise ValueError(f"{name} has the shape {shape}; every axis needs at least one element")
    if class_axis is None and axis == 0 and _looks_class_last(shape, image):
        raise ValueError(
            f"{name} has the shape {shape} for an image of {image}: the class axis looks last; "
            "pass class_axis=-1, or class_axis=0 if it really is first"
        )
    if class_axis is None and _looks_batched(shape, image):
        raise ValueError(
            f"{name} has the shape {shape} for an image of {image}, whose first axis looks like a "
            "batch; pass one image at a time without that axis, or for a volume give the scores a "
            "class axis and name it with class_axis="
        )
    if without(shape, axis) == image[::-1]:
        require_shape(without(shape, axis), image, f"the grid of {name}")
    return axis


def _looks_class_last(shape: Shape, image: Shape) -> bool:
    front, back = shape[:-1], shape[1:]
    if _is_reduction(back, image) or len(set(back)) == 1:
        return False
    if _is_reduction(front, image):
        return True
    square = len(set(front)) == 1 and front[0] >= _SMALLEST_SQUARE_GRID
    return (square or is_scaled(front, image)) and not is_scaled(back, image)


def _looks_batched(shape: Shape, image: Shape) -> bool:
    """Whether what would be read as the slices of a volume's scores are more likely classes."""
    if len(image) < 3 or shape[-3] == image[0] or _is_reduction(shape[-3:], image):
        return False
    return image[0] == 1 or (len(shape) == 4 and shape[0] == image[0])


def require_shape(shape: Shape, image: Shape, name: str) -> None:
    """Refuse an array that does not have one value for each of the image's points."""
    if shape == image:
        return
    if shape in (image[::-1], (*image[:-2], image[-1], image[-2])):
        fix = "width and height look swapped, so transpose it"
    elif len(shape) > len(image):
        fix = "give one value per point, without a batch, class or colour axis"
    else:
        fix = "resize it to the image with nearest-neighbour sampling"
    raise ValueError(f"{name} has the shape {shape}, but the image has {image}; {fix}")
