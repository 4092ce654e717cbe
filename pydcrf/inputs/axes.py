"""Which axes of an image and its prediction hold channels and classes, for arrays and for files.

Every way of laying the prediction over the image is listed. What the caller said, what the files
state, what the numbers prove and how the shapes fit then strike ways out. If several are left, or
the texture speaks against the last one, the error asks.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pydcrf._base.checks import whole_number
from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import Shape, without
from pydcrf.inputs import clues
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.placement import Fit, Placement, covered_shape, grid_fit, require_shape
from pydcrf.utils import PROBABILITY_RANGE

ChannelAxis = int | Literal["auto"] | None

# What people scale probabilities to: nothing, percent, bytes, and what fits in 16 bits.
SCALES = (1, 100, 255, 1000, 10_000, 65_535)
# How far a sum may miss its scale. Whole numbers were often rounded down, each class on its own.
_SUM_SLACK, _WHOLE_SUM_SLACK = 0.02, 0.06
_LONGEST_CLASS_AXIS = 4096
_MOST_COLOURS = 4
_MORE_STRETCHED = 2


@dataclass(frozen=True)
class Known:
    """What is known about the axes before their numbers are looked at."""

    channel_axis: ChannelAxis = "auto"
    class_axis: int | None = None
    extent: Placement = None
    is_volume: bool = False  # if it has three spatial axes, it is no batch
    are_channels_said: bool = False
    # Arrays are class-first unless the caller says otherwise. Files come in every order.
    from_files: bool = False
    is_one_map: bool = False  # by its header or as whole numbers, unless that fits no volume
    # Writers name axes by default too, so a name counts for less than an exact fit.
    named_channel_axis: int | None = None
    named_class_axis: int | None = None


class Layout(NamedTuple):
    """One way to lay a prediction over an image."""

    channel_axis: int | None
    image_shape: Shape  # spatial
    axes: Shape  # those of the prediction, less any of length 1 that mean nothing
    class_axis: int | None  # one of `axes`
    grid: Shape
    fit: Fit

    @property
    def class_position(self) -> int | None:
        """The class axis of the prediction once it has only `axes`."""
        return None if self.class_axis is None else self.axes.index(self.class_axis)


def channel_axes(shape: Shape, channel_axis: ChannelAxis) -> list[int | None]:
    """The axes that may hold an image's channels. None stands for a grey image or volume."""
    if 0 in shape:
        raise ValueError(f"image has the shape {shape}; every axis needs at least one element")
    if channel_axis == "auto":
        if len(shape) in (3, 4) and shape[-1] > _MOST_COLOURS:
            return [None, 2, 0] if len(shape) == 3 else [3, 0]
        channel_axis = -1 if len(shape) > 2 else None
    if len(shape) - (channel_axis is not None) not in (2, 3):
        channels = "no channel axis" if channel_axis is None else "a channel axis"
        raise InputError(
            f"image has the shape {shape} with {channels}, but needs 2 or 3 spatial axes",
            "pass one image at a time, or use pydcrf.DenseCRF for other data",
        )
    return [None if channel_axis is None else _axis(channel_axis, shape, "channel_axis")]


def _axis(value: Any, shape: Shape, name: str) -> int:
    return whole_number(value, name, -len(shape), len(shape) - 1) % len(shape)


def class_total(values: Any, axis: int) -> int | None:
    """The one of `SCALES` that the values along `axis` sum to, if they do."""
    if not 1 < values.shape[axis] <= _LONGEST_CLASS_AXIS:
        return None
    glimpses = clues.glimpses_of(values, 12, axis)
    sums = np.concatenate([part.sum(axis).ravel() for part in glimpses])
    sums = sums[np.abs(sums) > 0]  # Padding and no-data say nothing.
    if not sums.size or any(np.any(part < PROBABILITY_RANGE[0] * sums[0]) for part in glimpses):
        return None
    for scale in SCALES:
        if np.abs(sums / scale - 1).max() <= (_SUM_SLACK if scale == 1 else _WHOLE_SUM_SLACK):
            return scale
    return None


def find_layout(image: Any, values: Any, kind: Kind, known: Known) -> Layout:
    """The one layout that fits. `kind` is "labels" for any prediction that has no class axis."""
    if 0 in values.shape:
        raise ValueError(
            f"{kind} has the shape {values.shape}; every axis needs at least one element"
        )
    candidates = channel_axes(image.shape, known.channel_axis)
    if known.channel_axis == "auto" and known.named_channel_axis not in (None, *candidates):
        candidates.append(known.named_channel_axis)
    layouts = [
        layout
        for axis in candidates
        for layout in _layouts(axis, without(image.shape, axis), values.shape, kind, known)
    ]
    if not known.is_volume and _is_shaped_as_batch(image.shape, values.shape, layouts, known):
        raise _batch_error(image, values)
    if not layouts:
        spatial = without(image.shape, candidates[0])
        if kind == "labels" and not known.from_files:
            require_shape(values.shape, spatial, kind)
        raise InputError(
            f"the prediction has the shape {values.shape}, which does not fit an image of "
            f"{spatial}: it needs those {len(spatial)} axes, and scores may add one for classes",
            "give one prediction for one image",
            Fix("channel_axis", when="if the image is meant otherwise"),
        )
    if len(layouts) > 1:
        layouts = _by_proof(layouts, values, kind, known)
        layouts = _with_one_channel_axis(layouts, image.shape, values, kind, known)
    first = layouts[0]
    shares_first_axis = first.channel_axis != 0 and values.shape[0] == image.shape[0]
    may_be_batch = len(first.image_shape) == 3 and shares_first_axis and not known.is_volume
    if may_be_batch and clues.holds_unrelated_pictures(image, first.channel_axis):
        raise _batch_error(image, values)
    if _are_colour_frames(image) and not (known.is_volume or known.are_channels_said):
        raise _batch_error(image, values)
    layout = _with_one_class_axis(layouts, values, kind, known)
    if kind != "labels" and known.extent is None and _may_be_list(image, values, layout):
        raise Doubt(
            f"{kind} has the shape {values.shape} for an image of {layout.image_shape}, so it may "
            "list the classes of tokens or points",
            "reshape tokens to (L, h, w)",
            Fix("pydcrf.DenseCRF", when="for points"),
            Fix("extent", "image", "if it is one map of the whole image"),
        )
    return layout


def _are_colour_frames(image: Any) -> bool:
    colours = (3, 4) if image.dtype == np.uint8 else (3,)
    return len(image.shape) == 4 and image.shape[0] > 1 and image.shape[-1] in colours


def _may_be_list(image: Any, values: Any, layout: Layout) -> bool:
    """Whether one map may be a table, with a row for each token or point."""
    grid, shape = layout.grid, layout.image_shape
    if len(grid) != 2 or min(grid) == 1 or np.prod(values.shape) != np.prod(grid):
        return False
    axes = list(without(layout.axes, layout.class_position))
    if len(image.shape) == 2 and shape[0] == grid[0] > shape[1] ** 2:
        return grid != shape or class_total(values, axes[1]) == 1
    stretch = 1 if layout.fit > Fit.NONE else _stretch(grid, shape)
    if stretch > 1 and any(class_total(values, axis) == 1 for axis in axes):
        return True
    if stretch == 1 or stretch > _MORE_STRETCHED**2:
        return stretch > 1
    # Patches of a square, and perhaps one token for the whole image.
    has_patches = max(grid) - math.isqrt(max(grid)) ** 2 <= 1
    return has_patches and clues.roughest_axis(values, axes) == axes[int(np.argmin(grid))]


def _layouts(
    channel_axis: int | None, image: Shape, shape: Shape, kind: Kind, known: Known
) -> Iterator[Layout]:
    given = None
    if known.class_axis is not None and kind != "labels":
        given = _axis(known.class_axis, shape, "class_axis")
    axes = list(range(len(shape)))
    spare = sorted((axis for axis in axes if shape[axis] == 1), key=lambda axis: axis == given)
    while spare and len(axes) > len(image) + (kind != "labels"):
        axes.remove(spare.pop(0))
    class_axes: list[int | None] = []
    if len(axes) == len(image) and (given is None or known.from_files):
        class_axes = [None]
    elif len(axes) == len(image) + 1 and kind != "labels":
        class_axes = [*axes] if given is None else [given if given in axes else axes[0]]
    for class_axis in class_axes:
        grid = tuple(shape[axis] for axis in axes if axis != class_axis)
        if kind != "labels" and len(image) == 3 and 1 in image and 1 not in grid:
            continue  # Several planes over one slice are classes, and not depth.
        fit = grid_fit(grid, covered_shape(known.extent, image))
        yield Layout(channel_axis, image, tuple(axes), class_axis, grid, fit)


def _is_shaped_as_batch(image: Shape, shape: Shape, layouts: list[Layout], known: Known) -> bool:
    is_one_picture = len(image) == 4 and image[0] == 1 and known.channel_axis != 0
    if is_one_picture and shape[-3:][0] != 1 and known.class_axis is None:
        return True
    if shape[0] != image[0] or len(image) < 3 or len(shape) < 3:
        return False
    if known.channel_axis == "auto" and len(image) == 4 and image[1] <= _MOST_COLOURS < image[3]:
        return True
    if len(shape) != 4 or known.class_axis is not None:
        return False
    # A grey scan often has class-last scores, but colour pictures with such are Keras' batch.
    ends = (0,) if len(image) == 4 else (0, 3)
    fitting = (each for each in layouts if each.fit > Fit.NONE)
    return not any(each.class_axis in ends or len(each.grid) == 2 for each in fitting)


def _batch_error(image: Any, values: Any) -> InputError:
    return InputError(
        f"the image, {image.shape}, with a prediction of {values.shape} looks like a batch",
        Fix("pydcrf.torch.refine"),
        Fix("pydcrf.refine_many"),
        Fix("spacing", (1, 1, 1), "if it is one volume or video"),
    )


def _preferring(layouts: list[Layout], test: Callable[[Layout], object]) -> list[Layout]:
    return [layout for layout in layouts if test(layout)] or layouts


def _best_fitting(layouts: list[Layout]) -> list[Layout]:
    best = max(layout.fit for layout in layouts)
    return [layout for layout in layouts if layout.fit == best]


def _is_deep_volume(layout: Layout) -> bool:
    return len(layout.grid) == 3 and min(layout.image_shape) > _MOST_COLOURS


def _by_proof(layouts: list[Layout], values: Any, kind: Kind, known: Known) -> list[Layout]:
    """Those with an axis that sums to one, or with the image's very grid."""
    if known.is_one_map:  # The ids of a layered volume may have a constant sum.
        layouts = _preferring(layouts, lambda each: _is_deep_volume(each) and each.fit is Fit.EXACT)
    summing = set()
    if kind == "probs":
        axes = {layout.class_axis for layout in layouts}
        summing = {axis for axis in axes if axis is not None and class_total(values, axis)}
    layouts = _preferring(layouts, lambda each: each.class_axis in summing)
    if any(layout.fit >= Fit.EXACT_TRANSPOSED for layout in layouts):
        return _best_fitting(layouts)
    return [
        each
        for each in layouts
        if each.class_axis in (None, each.axes[0], each.axes[-1], known.named_class_axis, *summing)
    ]


def _with_one_channel_axis(
    layouts: list[Layout], image: Shape, values: Any, kind: Kind, known: Known
) -> list[Layout]:
    def is_sensible(layout: Layout) -> bool:
        if layout.channel_axis is None:
            has_its_slices = layout.fit > Fit.NONE and layout.grid[0] == image[0]
            return has_its_slices or _is_deep_volume(layout)
        is_short = image[layout.channel_axis] <= min(image[0], image[-1])
        return is_short or layout.channel_axis == known.named_channel_axis

    def is_deep_stack_of_bands(layout: Layout) -> bool:
        return layout.channel_axis == 0 and image[0] > _MOST_COLOURS and len(image) == 3

    closest, layouts = _best_fitting(layouts), _preferring(layouts, is_sensible)
    if len(image) == 4:
        layouts = _preferring(layouts, lambda each: each.channel_axis == known.named_channel_axis)
    best = _best_fitting(layouts)
    named = known.named_channel_axis
    if known.is_one_map:
        best = _preferring(best, lambda each: each.class_axis is None)
    if kind == "probs" or not known.from_files or values.ndim > len(image):
        best = _preferring(best, lambda each: _is_deep_volume(each) and each.fit > Fit.NONE)
    if named is not None and not any(_is_deep_volume(e) and e.fit > Fit.NONE for e in best):
        best = _preferring(best, lambda each: each.channel_axis == named)
    elif all(map(is_deep_stack_of_bands, best)) and best[0].fit < Fit.EXACT and values.ndim == 3:
        # A volume's coarse map fits as classes too, so the numbers must look like classes.
        best = best if clues.roughest_axis(values, [0, 1, 2]) is not None else layouts
    axes = list(dict.fromkeys(layout.channel_axis for layout in best))
    if len(axes) > 1:
        # A hyperspectral image may have more bands than rows.
        axes = list(dict.fromkeys([*axes, *(layout.channel_axis for layout in closest)]))
        raise Doubt(
            f"the shapes of the image, {image}, and of its prediction, {values.shape}, do not "
            "show which axis holds channels",
            *(_channel_fix(axis) for axis in axes),
        )
    return [layout for layout in layouts if layout.channel_axis == axes[0]]


def _channel_fix(axis: int | None) -> Fix:
    if axis is None:
        return Fix("channel_axis", None, "for the slices of one grey scan")
    return Fix("channel_axis", -1 if axis else 0, f"for channels {'last' if axis else 'first'}")


def _favoured_by_shape(layouts: list[Layout]) -> list[Layout]:
    """Those whose grid fits best or, if none fits, is not far more stretched than another."""
    best = _best_fitting(layouts)
    stretches = [_stretch(each.grid, each.image_shape) for each in best]
    limit = _MORE_STRETCHED * min(stretches) if best[0].fit is Fit.NONE else np.inf
    return [each for each, stretch in zip(best, stretches, strict=True) if stretch < limit]


def _stretch(grid: Shape, image: Shape) -> float:
    """How far a grid is from the image's proportions. A volume's axes may run either way."""
    ways = np.divide([grid, grid[::-1]][: len(grid) - 1], image)
    return float(np.min(ways.max(axis=1) / ways.min(axis=1)))


def _with_one_class_axis(layouts: list[Layout], values: Any, kind: Kind, known: Known) -> Layout:
    layouts = _preferring(layouts, lambda each: each.class_axis == known.named_class_axis)
    layouts = _preferring(layouts, lambda each: 1 not in each.grid)
    first, axes, favoured = layouts[0], layouts[0].axes, _favoured_by_shape(layouts)
    by_default = not known.from_files and known.class_axis is None
    chosen = first if by_default else favoured[0]
    is_first = first.class_axis in (None, axes[0]) or values.shape[first.class_axis or 0] == 1
    if is_first or not by_default:
        if len(layouts) == 1 or (by_default and first.fit is Fit.EXACT):
            return chosen
        # The texture only says whether to ask. Without its word, the shapes must be enough.
        rough = clues.roughest_axis(values, [each.class_axis or 0 for each in layouts])
        is_enough = chosen in favoured if by_default else len(favoured) == 1
        if rough == chosen.class_axis or (rough is None and is_enough):
            return chosen
    problem = "the class axis looks last" if by_default else "that leaves the class axis in doubt"
    fixes = [Fix("class_axis", -1, "if it is last"), Fix("class_axis", axes[0], "if it is first")]
    if len(layouts) == 1 and first.class_axis != axes[-1]:
        problem, fixes = "the class axis is not first", [Fix("class_axis", first.class_axis)]
    raise Doubt(
        f"{kind} has the shape {values.shape} for an image of {first.image_shape}: {problem}",
        *fixes,
    )
