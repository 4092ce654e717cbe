"""What a prediction's numbers stand for: ids, probabilities on some scale, or logits.

The values that are present choose the reading. Their texture may then stop it with a question.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf.inputs.axes import SCALES
from pydcrf.inputs.runs import are_bits_with_strays, common_levels, distinct
from pydcrf.io import texture
from pydcrf.io import thresholds as limit
from pydcrf.io.census import VOID
from pydcrf.io.colours import class_palette, unpack
from pydcrf.io.content import Content
from pydcrf.io.reading import Options, Reading
from pydcrf.io.soft import is_faint, is_soft, white_of
from pydcrf.utils import PROBABILITY_RANGE

_AS_LABELS = Fix("kind", "labels", "if each is a class")
_AS_LOGITS = Fix("kind", "logits")
_AS_SOFT_MASK = Fix("kind", "probs", "if it is a soft mask")


def _blended(count: int, values: str, *fixes: Fix) -> InputError:
    return InputError(
        f"its {count:,} {values} blend into each other, as when labels are resized with smoothing "
        "or saved as JPEG",
        "make it again with nearest-neighbour resizing, as PNG",
        *fixes,
    )


def decide(content: Content, options: Options, has_classes: bool, total: int | None) -> Reading:
    """The reading of one file. `total` is what its classes sum to, if they do."""
    census, kind = content.census, options.value_kind
    if census.low > census.high:
        raise ValueError("it holds nothing but no-data")
    if kind == "logits":
        return Reading(options, kind)
    if content.are_ids:
        return _labels(content, options)
    if total or (has_classes and options.scale):
        return Reading(options, "probs", scale=options.scale or total or 1)
    if not has_classes and census.levels is not None:
        return _whole_plane(content, options)
    reading = _scores(content, options, has_classes)
    if not has_classes and not kind:
        _ask_about_disguised_ids(content, reading)
    return reading


def refuse_ids_as_masks(content: Content, is_stack: bool) -> None:
    """Refuse several ids in a map that is said to be one mask, and that is not hard."""
    low, high, levels, _, sample = content.census
    if levels is None or low < 0 or (len(levels) < 3 and high > limit.GREATEST_LOGIT):
        return
    if is_stack and len(levels) > limit.FEW_CLASSES:
        return
    if _is_soft(content) or is_faint(levels, sample) or texture.blends(sample, levels):
        return
    if is_stack:
        raise InputError(
            f"its masks hold the values {', '.join(f'{level:g}' for level in levels)}, but a hard "
            "mask has only one besides zero",
            Fix("nodata", int(high), "if that marks unlabelled pixels"),
            Fix("scale", when="if they are probabilities"),
        )
    raise InputError(
        f"it holds {len(levels):,} ids in one plane, and not a stack of masks",
        Fix("kind", "instances", "if each is an object"),
        _AS_LABELS,
    )


def hard_masks(content: Content, options: Options, is_stack: bool) -> Reading:
    """The reading of masks that each have one value besides zero."""
    is_white = content.raster.family != "array" or content.census.high > 1
    return Reading(options, "probs", soft_mask=is_white and not is_stack, hard_masks=True)


def _labels(content: Content, options: Options) -> Reading:
    if content.raster.lossy:
        raise InputError(
            "it is a JPEG, whose compression turns each class's id or colour into many",
            "save the labels again from their source, as PNG",
            *[Fix("kind", "probs", "if it is a 0/255 mask")] * (not content.packed),
        )
    levels = content.levels
    if content.packed and len(levels) >= limit.FEW_LEVELS:
        steps = texture.measure_steps(content.census.sample, unpack)
        has_ramps = steps.ramps > limit.RAMP_SHARE
        if len(levels) > limit.MANY_LEVELS and (steps.sharp < limit.SHARP_SHARE or has_ramps):
            is_cut_out = not content.colours(levels)[:, 3].all()
            fix = Fix("kind", "probs", "if its transparency is the mask")
            raise _blended(len(levels), "colours", *[fix] * is_cut_out)
        if has_ramps and not options.value_kind:
            raise _blended(len(levels), "colours", _AS_LABELS)
    ignore = options.ignore
    if isinstance(ignore, str):
        ignore = VOID if has_plain_void(content) else None
    has_255 = VOID in levels and ignore != VOID and not content.packed
    return Reading(options, "labels", ignore, coloured=content.packed, has_255=has_255)


def has_plain_void(content: Content) -> bool:
    """Whether 255 is VOC's void: in its palette beside other objects, or an outline."""
    levels, ids, palette = content.levels, content.census.sample, content.palette
    if content.packed or levels[-1] != VOID:
        return False
    classes = common_levels(ids)
    if palette is not None and np.array_equal(palette[classes, :3], class_palette()[classes, :3]):
        return bool(np.any((classes > 0) & (classes < VOID)))
    # Evenly spread greys, such as 0, 128, 255 or 0, 85, 170, 255, were chosen to be seen.
    is_spread = np.allclose(classes, np.linspace(0, VOID, len(classes)), rtol=0, atol=1)
    return not is_spread and texture.is_outline(ids)


def is_blurred_mask(content: Content) -> bool:
    """Whether it is a grey 0/255 mask whose edges were smoothed."""
    if content.packed or content.palette is not None or content.levels[-1] != VOID:
        return False
    return _is_soft(content) and not _question_about_classes(content)


def _scores(content: Content, options: Options, has_classes: bool) -> Reading:
    """Fractions, or classes that don't sum to anything known."""
    low, high, levels, _, sample = content.census
    least, greatest = PROBABILITY_RANGE
    if options.scale or (low >= least and high <= greatest):
        # A resized map overshoots below 0 only beside sure points, and classes would sum to one.
        if not options.value_kind and low < -limit.FLAT_MARGIN and (has_classes or high < 0.5):
            raise Doubt(
                f"its values, {low:.3g} to {high:.3g}, may be probabilities or faint logits",
                Fix("kind", "probs"),
                _AS_LOGITS,
            )
        return Reading(options, "probs", scale=options.scale or 1)
    _refuse_near_probabilities(sample, low, high, has_classes)
    is_large = high > limit.GREATEST_LOGIT
    # Adding a constant to the logits of all classes changes nothing, so they may be positive.
    may_be_shifted = has_classes and levels is None and not (is_large or options.value_kind)
    if not may_be_shifted and low >= (least * high if is_large and not has_classes else 0):
        return Reading(options, "probs", scale=_scale(content, options, has_classes))
    return Reading(options, options.value_kind or "logits")


def _ask_about_disguised_ids(content: Content, reading: Reading) -> None:
    """One map of fractions may be ids that were rescaled or resampled."""
    sample, as_read = content.census.sample, Fix("kind", reading.kind, "if they are scores")
    if reading.kind == "probs" and reading.scale == 1:
        if _may_be_ids_over_255(sample):
            problem = "its values look like class ids divided by 255"
            raise Doubt(problem, "multiply them by 255 and round them", as_read)
        return
    plateaus = texture.whole_plateaus(sample)
    # A mask in percent is flat at both ends, and so are clipped logits, which never overshoot.
    overshoots = reading.kind == "logits" and np.all(plateaus < content.census.high)
    if len(plateaus) >= (2 if overshoots else 3) and plateaus[0] >= 0:
        raise Doubt(
            "it is flat at whole numbers and blends between them, as when labels are resized with "
            "smoothing",
            "make it again with nearest-neighbour resizing",
            as_read,
        )


def _refuse_near_probabilities(sample: Any, low: float, high: float, has_classes: bool) -> None:
    """Ask about values that only their extremes keep from being probabilities."""
    fixes = [Fix("scale", 1, "to clip them to 0..1"), _AS_LOGITS]
    is_lone = -np.inf < low < 0 <= sample.max() <= 1 and not np.any((low < sample) & (sample < 0))
    if is_lone:
        fixes.insert(0, Fix("nodata", low, "if that marks pixels without data"))
    elif not has_classes and -limit.STRAY_MARGIN < high <= 0:
        raise InputError("it looks like log-probabilities", "save their exponential", _AS_LOGITS)
    elif (
        high < 0.5
        or np.mean(sample > PROBABILITY_RANGE[1]) > limit.OUTLIER_SHARE
        or np.mean(np.abs(sample - 0.5) > 0.5 + limit.STRAY_MARGIN) > limit.STRAY_SHARE
    ):
        return
    raise InputError(f"it runs from {low:g} to {high:g}, but is nearly all in 0..1", *fixes)


def _may_be_ids_over_255(values: Any) -> bool:
    for part in values[:1], values:  # The first row turns most maps down at once.
        ids = np.rint(part * 255)
        if np.any(np.abs(part * 255 - ids) > np.finfo(np.float16).eps * ids):
            return False
    levels = distinct(ids)
    has_small = np.any((levels > 0) & (levels < limit.SMALL_IDS))  # People write fifths by hand.
    return bool(has_small) and not (is_faint(levels, ids) or texture.blends(ids, levels))


def _whole_plane(content: Content, options: Options) -> Reading:
    """Ids, or a soft mask."""
    levels, sample = content.levels, content.census.sample
    if not options.value_kind and not _is_soft(content):
        _ask_about_blends(content, options)
        reading = _labels(content, options)
        return replace(reading, is_binary=len(levels) < 3, could_be_soft=is_faint(levels, sample))
    if not options.value_kind and (question := _question_about_classes(content)):
        raise question
    scale = options.scale or _scale(content, options, False)
    is_mask = content.raster.family != "array" or options.value_kind is None or scale > 1
    return Reading(options, "probs", scale=scale, soft_mask=is_mask)


def _is_soft(content: Content) -> bool:
    sample, raster = content.census.sample, content.raster
    return raster.lossy or is_soft(content.levels, sample, raster.white)


def _ask_about_blends(content: Content, options: Options) -> None:
    """Levels that would be ids may be a soft mask, logits, or ids that were smoothed."""
    low, high, _, _, sample = content.census
    blends = texture.blends(sample, content.levels)
    if low < 0 and (blends or (low == high and sample.dtype.kind == "f")):
        problem = f"its whole numbers, {low:g} to {high:g}, do not look like classes"
        raise Doubt(problem, _AS_LOGITS, _AS_LABELS)
    if blends:
        raise _question_about_classes(content) or _open_scale(content, options, False)


def _question_about_classes(content: Content) -> InputError | None:
    """Levels that would be a soft mask's may be many ids, or ids that were smoothed."""
    (_, high, _, _, sample), levels, raster = content.census, content.levels, content.raster
    if not raster.lossy and texture.grey_steps(sample, levels).jumps > limit.SHARP_SHARE:
        problem = f"its {len(levels):,} grey levels are those of a soft mask, but they meet sharply"
        return Doubt(problem, _AS_SOFT_MASK, _AS_LABELS)
    if high > 100 and texture.has_class_regions(sample, white_of(high, raster.white)):
        fixes = _AS_SOFT_MASK, *[_AS_LABELS] * (not raster.lossy)
        return _blended(len(levels), "grey levels", *fixes)
    return None


def _scale(content: Content, options: Options, has_classes: bool) -> float:
    """The value that stands for certain."""
    _, high, levels, _, sample = content.census
    if high <= 1 and not content.raster.lossy:
        return 1
    scales = _scales(content)
    ones, greater = (int(np.count_nonzero(each)) for each in (sample == 1, sample > 1))
    if levels is not None and are_bits_with_strays(ones, greater):
        problem = f"it holds 0 and 1, and a few values up to {high:g}"
        white = Fix("scale", white_of(high, content.raster.white))
        raise Doubt(problem, Fix("scale", 1, "if 1 is certain"), white)
    is_percent_or_faint = sample.dtype == np.uint8 and len(scales) > 1
    if is_percent_or_faint and options.value_kind and not _levels_off(content):
        return 255
    is_only = len(scales) == 1 and (options.value_kind or not has_classes)
    if is_only or (not is_percent_or_faint and _levels_off(content)):
        return scales[0]
    raise _open_scale(content, options, has_classes)


def _scales(content: Content) -> list[int]:
    """Those that its values may be on."""
    _, high, levels, _, sample = content.census
    if content.raster.white:
        return [content.raster.white]
    top = high / (PROBABILITY_RANGE[1] if levels is None else 1)
    are_bytes = sample.dtype == np.uint8 or (sample.dtype.kind == "f" and 100 < top <= 255)
    return [scale for scale in SCALES[1:] if top <= scale <= (255 if are_bytes else scale)]


def _levels_off(content: Content) -> bool:
    """Whether the high values crowd just under the least scale, as a network's do under 1."""
    low, high, _, _, sample = content.census
    scale = min(_scales(content), default=np.inf)
    sure, likely = np.sum(sample > limit.NEAR_WHITE * scale), np.sum(sample > scale / 2)
    is_within = low < 0 or high <= (1 + limit.ROUNDING) * scale  # Only resizing overshoots.
    return bool(is_within and sure > limit.SURE_SHARE * likely)


def _open_scale(content: Content, options: Options, has_classes: bool) -> InputError:
    (low, high, levels, _, _), is_lossy = content.census, content.raster.lossy
    scales = [Fix("scale", scale) for scale in _scales(content)] or [Fix("scale")]
    problem = f"its values, {low:g} to {high:g}, may be probabilities on one of several scales"
    otherwise: Fix | str = _AS_LOGITS
    if levels is not None and not has_classes:
        problem += f", or ids that {'JPEG' if is_lossy else 'resizing'} has blurred"
        otherwise = "save such ids as PNG" if is_lossy else _AS_LABELS
    # One that levels off at 100 is no faint mask, whatever else its folder holds.
    error = InputError if high <= 100 and _levels_off(content) else Doubt
    return error(problem, *scales, *[otherwise] * (not options.value_kind))
