"""A picture of what refining did: the image, before, after and what changed, with a legend."""

from __future__ import annotations  # `help` would spell out NumPy's types.

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import maximum_filter
from skimage.color import hsv2rgb
from skimage.segmentation import find_boundaries

from pydcrf._base.atomic import FilePath, atomic_path
from pydcrf._base.checks import names_by_id, real_array, widths
from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Shape, without
from pydcrf.inputs.axes import ChannelAxis, channel_axes
from pydcrf.inputs.placement import on_the_image
from pydcrf.inputs.runs import distinct
from pydcrf.inputs.value_range import channels_last
from pydcrf.objects.instances import require_whole
from pydcrf.objects.masks import on_top
from pydcrf.utils import in_colour

_PANEL_SIDE = 512
_GAP, _TITLE_HEIGHT, _LEGEND_ROW = 16, 44, 32
_MOST_LEGEND_ENTRIES = 24
_PAPER, _INK, _FAINT_INK = (250, 250, 250), (30, 34, 42), (110, 116, 128)
_BACKGROUND, _UNKNOWN = (16, 22, 44), (150, 150, 150)
_TINT = 0.55


class Class(NamedTuple):
    """How a class is shown. Without a colour it gets one of its own."""

    name: str
    colour: Sequence[int] | None = None


UNKNOWN = Class("unknown", _UNKNOWN)


def compare(
    image: ArrayLike,
    before: ArrayLike,
    after: ArrayLike,
    *,
    classes: Sequence[str] | Mapping[int, str] | None = None,
    truth: ArrayLike | None = None,
    ignore: int | None = None,
    extent: Any = None,
    channel_axis: ChannelAxis = "auto",
    spacing: ArrayLike | None = None,
) -> Image.Image:
    """Draw the image, the labels before and after, and what changed, as `--preview` does.

    Parameters
    ----------
    image : array
        As for `refine`. Of a volume, the slice that changed most is shown.
    before, after : array
        Ids, or two stacks of masks, (N, H, W), of which the smallest is on top. `before` may have
        any resolution. For scores, it is the result with `strength=0`.
    classes : sequence or dict of str, optional
        The names of the classes by id, or of the masks by index.
    truth : array, optional
        It gets a panel of its own.
    ignore : int, optional
        The id to show as unknown.
    extent, channel_axis, spacing
        As for `refine`. `extent` is that of `before`.

    Returns
    -------
    PIL.Image.Image
        A notebook shows it, and its `save` writes it.

    Examples
    --------
    >>> image, rough = np.repeat([[0] * 13 + [255] * 19], 32, axis=0), [[0, 1], [0, 1]]
    >>> labels = pydcrf.refine(image, labels=rough)
    >>> pydcrf.compare(image, rough, labels, classes=["sea", "sand"]).mode
    'RGB'
    """
    names, pixels = names_by_id(classes, "classes"), real_array(in_colour(image), "image")
    as_labels = Fix("strength", 0, "to refine, for the labels of scores")
    old, new = require_whole(before, "before", as_labels), require_whole(after, "after", as_labels)
    axis = _channel_axis_under(new.shape, pixels.shape, channel_axis)
    shape = without(pixels.shape, axis)
    is_stack = new.ndim > len(shape)

    def placed(labels: NDArray[Any], name: str, covers: Any = None) -> NDArray[Any]:
        if labels.ndim != new.ndim or labels.shape[: int(is_stack)] != new.shape[: int(is_stack)]:
            raise ValueError(f"{name} has the shape {labels.shape}, but after has {new.shape}")
        return on_the_image(on_top(labels) if is_stack else labels, shape, covers, False, name)

    steps = widths(1 if spacing is None else spacing, len(shape), "spacing")
    sample = {"image": pixels, "channel_axis": axis, "spacing": steps}
    known = None if truth is None else placed(require_whole(truth, "truth", as_labels), "truth")
    shown = placed(old, "before", extent), placed(new, "after")
    return draw_preview(sample, *shown, partial(_described, names, is_stack, ignore), known)


def _channel_axis_under(result: Shape, image: Shape, said: ChannelAxis) -> int | None:
    """The image's channel axis under which `result` is its labels, or else a stack of its masks."""
    for points in result, result[1:]:
        for axis in channel_axes(image, said):
            if without(image, axis) == points:
                return axis
    problem = f"after has the shape {result}, which does not fit the image, {image}"
    raise InputError(problem, "give the labels or masks that refining returned")


def _described(names: Mapping[int, str], is_stack: bool, ignore: int | None, label: int) -> Class:
    if is_stack and not label:
        return Class("background")
    number = label - is_stack
    name = names.get(number, f"{'mask' if is_stack else 'class'} {number}")
    return UNKNOWN if label == ignore else Class(" ".join(str(name).split()))


def draw_preview(
    sample: Mapping[str, Any],
    before: NDArray[Any],
    after: NDArray[Any],
    describe: Callable[[int], Class],
    truth: NDArray[Any] | None = None,
) -> Image.Image:
    """The preview of `refine`'s arguments. Of a volume, it shows the slice that changed most."""
    image, mask = channels_last(sample["image"], sample["channel_axis"]), sample.get("mask")
    if mask is not None and mask.any() and image.dtype != np.uint8:  # No-data would set the range.
        image = np.where(mask[..., None], image, image[mask].min(axis=0))
    title, aspect, shown = "Image", 1.0, [before, after, *([] if truth is None else [truth])]
    if before.ndim == 3:
        spacing = list(sample["spacing"])
        across = max(range(3), key=lambda axis: (spacing[axis], -before.shape[axis]))
        index = int(np.moveaxis(before != after, across, 0).sum(axis=(1, 2)).argmax())
        image, *shown = (array.take(index, across) for array in (image, *shown))
        del spacing[across]
        title, aspect = f"Image, slice {index} of axis {across}", spacing[1] / spacing[0]
    ids = np.unique(np.concatenate([distinct(labels) for labels in shown]))
    # Steps of the golden ratio keep any run of hues far apart.
    hues = (np.arange(len(ids)) * 0.618034 + 0.834) % 1
    spare = hsv2rgb(np.stack([hues, np.full_like(hues, 0.85), np.ones_like(hues)], axis=-1)) * 255
    spare[ids == 0] = _BACKGROUND
    classes = [
        Class(name, colour.astype(np.uint8).tolist() if own is None else own)
        for (name, own), colour in zip(map(describe, map(int, ids)), spare, strict=True)
    ]
    return _draw(image, [np.searchsorted(ids, labels) for labels in shown], classes, title, aspect)


def _draw(
    image: NDArray[Any], labels: list[NDArray[Any]], classes: list[Class], title: str, aspect: float
) -> Image.Image:
    before, after = labels[:2]
    height, width = before.shape[0], before.shape[1] * aspect
    scale = _PANEL_SIDE / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    photo = np.asarray(Image.fromarray(_displayable(image)).resize(size, Image.Resampling.BOX))
    colours = np.array([entry.colour for entry in classes])
    old, new, *truth = (
        np.asarray(Image.fromarray(rows.astype(np.int32)).resize(size, Image.Resampling.NEAREST))
        for rows in labels
    )
    faded = 170 + photo.mean(axis=-1, keepdims=True) / 3
    panels = {
        title: photo,
        "Before": _overlay(photo, old, colours),
        "After": _overlay(photo, new, colours),
        **({"Truth": _overlay(photo, truth[0], colours)} if truth else {}),
        f"Changed: {np.mean(before != after):.1%}": np.where(
            (old != new)[..., None], colours[new], faded
        ),
    }
    shares = [
        np.bincount(rows.ravel(), minlength=len(classes)) / rows.size for rows in (before, after)
    ]
    return _compose(panels, _legend(classes, *shares))


def _displayable(image: NDArray[Any]) -> NDArray[np.uint8]:
    """The first three channels, or the first alone, as 8-bit RGB."""
    image = image[..., [0, 1, 2] if image.shape[-1] >= 3 else [0, 0, 0]]
    if image.dtype != np.uint8:
        image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        low, high = np.percentile(image, (0.1, 99.9))
        image = np.clip((image - low) * (255 / (high - low or 1)), 0, 255)
    return np.ascontiguousarray(image, np.uint8)


def _overlay(photo: NDArray[Any], rows: NDArray[Any], colours: NDArray[Any]) -> NDArray[Any]:
    shown = (1 - _TINT) * photo + _TINT * colours[rows]
    # An outline around the unknown would hide thin scribbles.
    near_unknown = maximum_filter(np.all(colours == _UNKNOWN, axis=1)[rows], 3)
    outline = find_boundaries(rows, mode="thick") & ~near_unknown
    shown[outline] = 0.25 * shown[outline] + 0.75 * 255
    return shown


def _legend(
    classes: list[Class], before: NDArray[Any], after: NDArray[Any]
) -> list[tuple[Any, str, str]]:
    """The colour, name and shares of the largest classes."""
    order = np.argsort(-np.maximum(before, after), kind="stable")
    entries = [
        (classes[row].colour, classes[row].name, f"{before[row]:.1%} to {after[row]:.1%}")
        for row in order[:_MOST_LEGEND_ENTRIES]
    ]
    left_out = len(classes) - len(entries)
    return [*entries, (_PAPER, f"and {left_out} more", "")] if left_out else entries


def _compose(panels: Mapping[str, NDArray[Any]], legend: list[tuple[Any, str, str]]) -> Image.Image:
    height, width = next(iter(panels.values())).shape[:2]
    step = max(width, _PANEL_SIDE // 2) + _GAP
    large, small = ImageFont.load_default(22), ImageFont.load_default(18)
    places, x, y = [], _GAP, _TITLE_HEIGHT + height + _GAP
    for _, name, shares in legend:
        length = 30 + int(small.getlength(f"{name}  {shares}")) + 2 * _GAP
        if x + length > len(panels) * step + 2 * _GAP:
            x, y = _GAP, y + _LEGEND_ROW
        places.append((x, y))
        x += length
    picture = Image.new("RGB", (len(panels) * step + _GAP, y + _LEGEND_ROW + 4), _PAPER)
    pen = ImageDraw.Draw(picture)
    for column, (title, pixels) in enumerate(panels.items()):
        left = _GAP + column * step
        pen.text((left, _TITLE_HEIGHT // 2 + 2), title, _INK, large, "lm")
        picture.paste(Image.fromarray(pixels.astype(np.uint8)), (left, _TITLE_HEIGHT))
    for (x, y), (colour, name, shares) in zip(places, legend, strict=True):
        pen.rounded_rectangle((x, y, x + 21, y + 21), 4, tuple(colour))
        pen.text((x + 30, y + 11), name, _INK, small, "lm")
        pen.text((x + 30 + small.getlength(f"{name}  "), y + 11), shares, _FAINT_INK, small, "lm")
    return picture


def save_picture(path: FilePath, picture: Image.Image) -> None:
    # In memory first, since Pillow would not notice if the disk took only part of a JPEG.
    stream, coding = io.BytesIO(), Image.registered_extensions()[Path(path).suffix.lower()]
    picture.save(stream, coding, compress_level=3, quality=90)
    with atomic_path(path) as temporary:
        temporary.write_bytes(stream.getvalue())
