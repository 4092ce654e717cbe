"""The layouts that the layers take, and what to tell a caller who brings another."""

from collections.abc import Sequence

Shape = tuple[int, ...]


def batch_shape(
    image: Sequence[int], values: Sequence[int], num_labels: int | None, name: str = "logits"
) -> Shape:
    """The shape of `values` with a batch axis, if it suits the image's and any `num_labels`."""
    image, values = tuple(image), tuple(values)
    if 0 in image + values:
        raise ValueError(f"{_found(image, values, name)}; every size must be at least 1")
    if not _fit(image, values, num_labels):
        rows = num_labels or "L"
        raise ValueError(
            f"{_found(image, values, name)}; they must be (B, C, H, W) and (B, {rows}, H, W), with "
            f"a D before H for volumes, or (C, H, W) and ({rows}, H, W)"
            + _diagnosis(image, values, num_labels)
        )
    return (1, *values) if len(values) == 3 else values


def _found(image: Shape, values: Shape, name: str) -> str:
    return f"image has shape {image} and {name} has shape {values}"


def _fit(image: Shape, values: Shape, num_labels: int | None) -> bool:
    if len(values) == 3:
        image, values = (1, *image), (1, *values)
    return (
        len(values) in (4, 5)
        and image[:1] + image[2:] == values[:1] + values[2:]
        and num_labels in (None, values[1])
    )


def _last_axis_first(shape: Shape) -> Shape:
    batch = int(len(shape) > 3)
    return shape[:batch] + shape[-1:] + shape[batch:-1]


def _diagnosis(image: Shape, values: Shape, num_labels: int | None) -> str:
    """The likely mistake: the first whose repair makes the shapes fit."""
    moved_image, moved_values = _last_axis_first(image), _last_axis_first(values)
    repairs = [
        (values, image, "the arguments look swapped: the image comes first"),
        (moved_image, values, "the image's channel axis looks last: move it before the rows"),
        (image, moved_values, "the class axis looks last: move it before the rows"),
        (moved_image, moved_values, "the class axis looks last, and the image's channel axis too"),
        (image[:-2] + image[:-3:-1], values, "width and height look swapped"),
        ((1, *image), (1, *values), "a volume needs a batch axis"),
        ((1, *image), values, "the image lacks a batch or channel axis"),
        ((*image[:1], 1, *image[1:]), values, "a grey image needs a channel axis of size 1"),
        (image, values[:-2] + image[-2:], "resize the scores to the image"),
    ]
    return next((f"; {hint}" for *pair, hint in repairs if _fit(pair[0], pair[1], num_labels)), "")
