"""Which axes of an image and its prediction hold channels and classes, for arrays and for files.

Every way of laying the prediction over the image is listed. Proofs and then conventions about
shapes pick one. If they tie, or the texture speaks against their pick, the error asks.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import compress
from operator import truediv
from typing import Any, Literal, NamedTuple

import numpy as np

from pydcrf._base.checks import whole_number
from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import Shape, without
from pydcrf.inputs import clues
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.placement import Fit, Placement, covered_shape, grid_fit, require_shape
from pydcrf.inputs.survey import T
from pydcrf.utils import PROBABILITY_RANGE

ChannelAxis = int | Literal["auto"] | None
# Labels have no class axis, scores may have one, and a stack of masks needs one.
Held = Kind | Literal["masks"]

# What people scale probabilities to: nothing, percent, bytes, and what fits in 16 bits.
SCALES = (1, 100, 255, 1000, 10_000, 65_535)
# How far a sum may miss its scale. Whole numbers were often rounded down, each class on its own.
_SUM_SLACK, _WHOLE_SUM_SLACK = 0.02, 0.06
_LONGEST_CLASS_AXIS = 4096
_MOST_COLOURS, _MOST_BANDS_PER_ROW = 4, 2
_MORE_STRETCHED, _MOST_STRETCHED = 2, 4
# Networks that take inputs of one size give grids whose sides are multiples of this.
_NETWORK_SIDE = 16
_CHANNEL_FIXES = {
    None: Fix("channel_axis", None, "for the slices of one grey scan"),
    0: Fix("channel_axis", 0, "for channels first"),
    -1: Fix("channel_axis", -1, "for channels last"),
}


class Known(NamedTuple):
    """What is known about the axes before their numbers are looked at."""

    channel_axis: ChannelAxis = "auto"
    class_axis: int | None = None
    extent: Placement = None
    is_volume: bool = False  # if it has three spatial axes, it is no batch
    are_channels_said: bool = False
    # Arrays are class-first unless the caller says otherwise. Files come in every order.
    from_files: bool = False
    is_one_map: bool = False  # by its header or as whole numbers, unless that fits no volume
    are_whole: bool = False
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

    @property
    def is_deep_volume(self) -> bool:
        return len(self.grid) == 3 and min(self.image_shape) > _MOST_COLOURS

    @property
    def stretch(self) -> float:
        """How far the grid is from the image's proportions. A volume's axes may run either way."""
        ways = [self.grid, self.grid[::-1]][: len(self.grid) - 1]
        factors = (list(map(truediv, way, self.image_shape)) for way in ways)
        return float(min(max(each) / min(each) for each in factors))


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


def channel_axis_for(rank: int, shape: Shape, channel_axis: ChannelAxis) -> int | None:
    """The channel axis of an image without a prediction, which should have `rank` spatial axes."""
    axes = channel_axes(shape, channel_axis)
    return _best(axes, lambda axis: len(without(shape, axis)) == rank)[0]


def _best(options: list[T], merit: Callable[[T], Any]) -> list[T]:
    """Those of the greatest merit, in their order."""
    if len(options) == 1:
        return options
    merits = list(map(merit, options))
    return list(compress(options, map(max(merits).__eq__, merits)))


def _axis(value: Any, shape: Shape, name: str) -> int:
    return whole_number(value, name, -len(shape), len(shape) - 1) % len(shape)


def class_total(values: Any, axis: int) -> int | None:
    """The one of `SCALES` that the values along `axis` sum to, if they do."""
    if not 1 < values.shape[axis] <= _LONGEST_CLASS_AXIS:
        return None
    glimpses = clues.finite(clues.glimpses_of(values, 12, axis))
    sums = glimpses.sum(axis + 1)
    sums = sums[np.abs(sums) > 0]  # Padding and no-data say nothing.
    if not sums.size or np.any(glimpses < PROBABILITY_RANGE[0] * sums[0]):
        return None
    low, high = float(sums.min()), float(sums.max())
    slacks = {scale: _SUM_SLACK if scale == 1 else _WHOLE_SUM_SLACK * scale for scale in SCALES}
    return next((n for n, slack in slacks.items() if n - slack <= low and high <= n + slack), None)


def find_layout(image: Any, values: Any, kind: Held, known: Known, name: str = "") -> Layout:
    """The one layout that fits. Errors call the values `name`, or else by their kind."""
    layouts = _every_layout(image, values, kind, known, name or kind)
    layouts = _by_proof(layouts, values, kind, known)
    layouts = _with_one_channel_axis(layouts, image.shape, values, kind, known)
    first = layouts[0]
    may_be_batch = len(first.grid) == 3 and first.channel_axis != 0 and not known.is_volume
    is_as_long = values.shape[0] == image.shape[0]
    if may_be_batch and is_as_long and clues.holds_unrelated(image, first.channel_axis):
        raise _batch_error(image, values)
    layout = _with_one_class_axis(layouts, values, kind, known)
    if kind in ("probs", "logits") and math.prod(values.shape) == math.prod(layout.grid):
        _ask_about_one_map(layout, values, known)
    return layout


def _every_layout(image: Any, values: Any, kind: Held, known: Known, name: str) -> list[Layout]:
    """At least one, unless the shapes are a batch's or do not fit."""
    shape = values.shape
    if 0 in shape and kind != "masks":
        raise ValueError(f"{name} has the shape {shape}; every axis needs at least one element")
    candidates = channel_axes(image.shape, known.channel_axis)
    if known.channel_axis == "auto" and known.named_channel_axis not in (None, *candidates):
        candidates.append(known.named_channel_axis)
    is_given = known.class_axis is not None and kind != "labels"
    given = _axis(known.class_axis, shape, "class_axis") if is_given else None
    layouts: list[Layout] = []
    for axis in candidates:
        spatial = without(image.shape, axis)
        covered = covered_shape(known.extent, spatial)
        layouts += _layouts(axis, spatial, covered, shape, kind, given, known.from_files)
    if not known.is_volume and _is_shaped_as_batch(image, shape, layouts, known):
        raise _batch_error(image, values)
    if not layouts:
        spatial = without(image.shape, candidates[0])
        if kind == "labels" and not known.from_files:
            require_shape(shape, spatial, name)
        raise InputError(
            f"the prediction has the shape {shape}, which does not fit an image of "
            f"{spatial}: it needs those {len(spatial)} axes, and scores may add one for classes",
            "give one prediction for one image",
            Fix("channel_axis", when="if the image is meant otherwise"),
        )
    return layouts


@lru_cache(64)
def _layouts(
    channel_axis: int | None,
    image: Shape,
    covered: Shape,
    shape: Shape,
    kind: Held,
    given: int | None,
    from_files: bool,
) -> tuple[Layout, ...]:
    axes, class_axes = _axes_for(len(image), shape, kind, given, from_files)
    grids = {own: tuple(shape[axis] for axis in axes if axis != own) for own in class_axes}
    # Several planes over one slice are classes, and not depth.
    is_one_slice = kind != "labels" and len(image) == 3 and 1 in image
    return tuple(
        Layout(channel_axis, image, axes, class_axis, grid, grid_fit(grid, covered))
        for class_axis, grid in grids.items()
        if 0 not in grid and (1 in grid or not is_one_slice)
    )


def _axes_for(
    rank: int, shape: Shape, kind: Held, given: int | None, from_files: bool
) -> tuple[Shape, Iterable[int | None]]:
    """The axes that mean something over an image of this rank, and those that may hold classes."""
    spare = sorted((axis for axis, n in enumerate(shape) if n == 1), key=lambda axis: axis == given)
    spare = spare[: max(len(shape) - rank - (kind != "labels"), 0)]
    axes = tuple(axis for axis in range(len(shape)) if axis not in spare)
    if len(axes) == rank and kind != "masks" and (given is None or from_files):
        return axes, [None]
    if len(axes) == rank + 1 and kind != "labels":
        return axes, axes if given is None else [given if given in axes else axes[0]]
    return axes, []


def _by_proof(layouts: list[Layout], values: Any, kind: Held, known: Known) -> list[Layout]:
    """Those with an axis that sums to one, or with the image's very grid."""
    # The ids of a layered volume may have a constant sum.
    best = _best(layouts, lambda each: (each.fit, known.is_one_map and each.is_deep_volume))
    if len(layouts) == 1 or (best[0].fit is Fit.EXACT and len(best) == 1):
        return best

    @cache
    def sums(axis: int | None) -> bool:
        return kind == "probs" and axis is not None and bool(class_total(values, axis))

    if len(best) == 1 and sums(best[0].class_axis):
        return [each for each in layouts if each.class_axis == best[0].class_axis]
    return _best(
        layouts,
        lambda each: (
            sums(each.class_axis),
            max(each.fit, Fit.USUAL),
            each.fit > Fit.USUAL
            or each.class_axis in (None, each.axes[0], each.axes[-1], known.named_class_axis),
        ),
    )


def _with_one_channel_axis(
    layouts: list[Layout], image: Shape, values: Any, kind: Held, known: Known
) -> list[Layout]:
    axes = list(dict.fromkeys(each.channel_axis for each in layouts))
    if len(axes) == 1:
        return layouts
    # Nothing tells a plane of logits for each slice from one for each class.
    is_open = kind == "logits" and known.from_files and values.ndim == 3
    first, *rivals = _best(layouts, lambda each: _channel_merit(each, image, known, is_open))
    is_tied = any(each.channel_axis != first.channel_axis for each in rivals)
    are_planes = len(image) == values.ndim == 3
    if is_tied or (are_planes and _belies_planes(first, layouts, values, known)):
        raise Doubt(
            f"the shapes of the image, {image}, and of its prediction, {values.shape}, do not "
            "show which axis holds channels",
            *(_CHANNEL_FIXES[axis and -1] for axis in axes),
        )
    return [each for each in layouts if each.channel_axis == first.channel_axis]


def _channel_merit(layout: Layout, image: Shape, known: Known, is_open: bool) -> tuple[Any, ...]:
    """What speaks for this layout's channel axis, the weightiest first."""
    axis, fits = layout.channel_axis, layout.fit > Fit.NONE
    is_named = axis is not None and axis == known.named_channel_axis
    if axis is None:
        is_sensible = layout.is_deep_volume or (fits and layout.grid[0] == layout.image_shape[0])
    else:  # A hyperspectral picture may have more bands than rows.
        most = min(image[0], image[-1]) * (_MOST_BANDS_PER_ROW if len(image) == 3 else 1)
        is_sensible = is_named or image[axis] <= most or layout.image_shape == (image[1],) * 2
    is_volume = layout.is_deep_volume and fits
    return (
        is_sensible,
        is_named and len(layout.grid) == 3,
        layout.fit,
        known.is_one_map and layout.class_axis is None,
        is_volume and not is_open,
        is_volume or is_named or known.named_channel_axis is None,
    )


def _belies_planes(first: Layout, layouts: list[Layout], values: Any, known: Known) -> bool:
    """Whether planes that are taken for classes look like a volume's slices, or the reverse."""
    if first.channel_axis is None:
        has_rival = not known.is_volume and sum(each.fit >= first.fit for each in layouts) > 1
    else:
        is_first = first.channel_axis == 0 != known.named_channel_axis
        has_rival = is_first and any(each.is_deep_volume for each in layouts)
    if not has_rival or first.fit is Fit.EXACT:
        return False
    return (clues.roughest_axis(values, [0, 1, 2]) is None) != (first.channel_axis is None)


def _with_one_class_axis(layouts: list[Layout], values: Any, kind: Held, known: Known) -> Layout:
    named = known.named_class_axis
    layouts = _best(layouts, lambda each: (each.class_axis == named, 1 not in each.grid))
    first, axes, likely = layouts[0], layouts[0].axes, _likely(layouts)
    by_default = not known.from_files and known.class_axis is None
    chosen = max(layouts, key=_usualness) if any(map(_usualness, layouts)) else likely[0]
    chosen, is_likely = (first, first in likely) if by_default else (chosen, likely == [chosen])
    is_first = first.class_axis in (None, axes[0]) or values.shape[first.class_axis or 0] == 1
    if (is_first or not by_default) and not _is_belied(chosen, layouts, values, kind, is_likely):
        return chosen
    problem = "the class axis looks last" if by_default else "that leaves the class axis in doubt"
    problem = "they may be on the last axis" if kind == "masks" else problem
    fixes = [Fix("class_axis", -1, "if it is last"), Fix("class_axis", axes[0], "if it is first")]
    if len(layouts) == 1 and first.class_axis != axes[-1]:
        problem, fixes = "the class axis is not first", [Fix("class_axis", first.class_axis)]
    raise Doubt(
        f"{kind} has the shape {values.shape} for an image of {first.image_shape}: {problem}",
        *fixes,
    )


def _usualness(layout: Layout) -> int:
    return layout.fit + (math.gcd(*layout.grid) % _NETWORK_SIDE == 0)


def _likely(layouts: list[Layout]) -> list[Layout]:
    """Those whose grid fits best or, if none fits, is not far more stretched than another."""
    best = _best(layouts, lambda each: each.fit)
    if best[0].fit > Fit.NONE:
        return best
    limit = _MORE_STRETCHED * min(each.stretch for each in best)
    return [each for each in best if each.stretch < limit]


def _is_belied(
    chosen: Layout, layouts: list[Layout], values: Any, kind: Held, is_likely: bool
) -> bool:
    """Whether the texture speaks against this class axis, or is silent where it is not likely."""

    def is_rival(other: Layout) -> bool:
        if kind == "masks":  # They may be nearly alike, which classes are not.
            return other.fit >= chosen.fit
        has_fewer_classes = math.prod(other.grid) > math.prod(chosen.grid)
        return chosen.fit is Fit.NONE or has_fewer_classes or other.stretch <= _MOST_STRETCHED

    # The pixels are not looked at if every other way is far-fetched.
    others = [each for each in layouts if each is not chosen]
    if not others or (is_likely and (chosen.fit is Fit.EXACT or not any(map(is_rival, others)))):
        return False
    rough = clues.roughest_axis(values, [each.class_axis or 0 for each in layouts])
    return rough != chosen.class_axis and not (rough is None and is_likely)


def _ask_about_one_map(layout: Layout, values: Any, known: Known) -> None:
    """One map of scores may be the classes of a picture, or have a row for each token or point."""
    axes = list(without(layout.axes, layout.class_position))
    if len(axes) == 2 and known.extent is None and _may_be_list(layout, values, axes):
        raise Doubt(
            f"the scores have the shape {values.shape} for an image of {layout.image_shape}, so "
            "they may list the classes of tokens or points",
            "reshape tokens to (L, h, w)",
            Fix("pydcrf.DenseCRF", when="for points"),
            Fix("extent", "image", "if it is one map of the whole image"),
        )
    if len(axes) == 3 and known.from_files and not (known.are_channels_said or known.are_whole):
        for end in (end for end in (0, -1) if class_total(values, axes[end])):
            raise Doubt(
                "its planes sum to one, as a picture's classes do, but the image is a volume",
                Fix("channel_axis", end, "if its slices are bands"),
                Fix("channel_axis", None, "if the planes are the foreground of each slice"),
            )


def _may_be_list(layout: Layout, values: Any, axes: list[int]) -> bool:
    grid, shape = layout.grid, layout.image_shape
    if min(grid) == 1:
        return False
    if layout.channel_axis is None and shape[0] == grid[0] > shape[1] ** 2:
        return grid != shape or class_total(values, axes[1]) == 1
    if layout.fit > Fit.NONE:
        return False
    if layout.stretch > _MOST_STRETCHED or any(class_total(values, axis) == 1 for axis in axes):
        return True
    # Patches of a square, and perhaps one token for the whole image.
    has_patches = max(grid) - math.isqrt(max(grid)) ** 2 <= 1
    return has_patches and clues.roughest_axis(values, axes) == axes[grid.index(min(grid))]


def _is_shaped_as_batch(image: Any, shape: Shape, layouts: list[Layout], known: Known) -> bool:
    if image.ndim == 4 and _has_four_axes_of_batch(image, shape, known):
        return True
    if image.ndim < 3 or len(shape) != 4 or shape[0] != image.shape[0]:
        return False
    if known.class_axis is not None or any(len(e.grid) == 2 for e in layouts):
        return False
    # A grey scan often has class-last scores, but colour pictures with such are Keras' batch.
    ends = (0,) if image.ndim == 4 else (0, 3)
    return not any(each.class_axis in ends and each.fit > Fit.NONE for each in layouts)


def _has_four_axes_of_batch(image: Any, shape: Shape, known: Known) -> bool:
    """Whether it is (B, H, W, 3), a batch of one, or (B, C, H, W) with as many predictions."""
    count, second, _, last = image.shape
    colours = (3, 4) if image.dtype == np.uint8 else (3,)
    if count > 1 and last in colours and not known.are_channels_said:
        return True
    if count == 1 != shape[-3:][0] and known.channel_axis != 0 and known.class_axis is None:
        return True
    is_as_long = len(shape) > 2 and shape[0] == count
    return is_as_long and known.channel_axis == "auto" and second <= _MOST_COLOURS < last


def _batch_error(image: Any, values: Any) -> InputError:
    return InputError(
        f"the image, {image.shape}, with a prediction of {values.shape} looks like a batch",
        Fix("pydcrf.torch.refine"),
        Fix("pydcrf.refine_many"),
        Fix("spacing", (1, 1, 1), "if it is one volume or video"),
    )


def has_batch_axis(image: Shape, shape: Shape, kind: str, are_masks: bool) -> bool:
    """Whether PyTorch's images are (B, C, H, W) or (B, H, W), rather than one of (C, H, W)."""
    if len(image) != 3:
        return len(image) > 3
    # SAM gives (N, 1, h, w) or (N, 3, h, w) for one image, so three planes are its colours.
    is_sams = are_masks and image[0] == 3
    return not is_sams and len(shape) == 3 + (kind != "labels") and shape[0] == image[0]


def is_class_last(values: Any, image: Shape) -> bool:
    """Whether scores that must be class-first fit better otherwise, and don't look class-first."""
    fits_better = grid_fit(values.shape[:-1], image) > grid_fit(values.shape[1:], image)
    return fits_better and clues.roughest_axis(values, [0, values.ndim - 1]) != 0
