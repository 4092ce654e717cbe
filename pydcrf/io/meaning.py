"""What a prediction's numbers stand for: ids, probabilities on some scale, or logits."""

from dataclasses import replace

import numpy as np

from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf.io import evidence
from pydcrf.io.colours import class_palette
from pydcrf.io.content import Content
from pydcrf.io.evidence import MANY_LEVELS, VOID
from pydcrf.io.reading import Options, Reading
from pydcrf.refinement.clues import SCALES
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
    census, kind = content.census, options.kind
    if census.low > census.high:
        raise ValueError("it holds nothing but no-data")
    if kind == "logits":
        return Reading(options, kind)
    if kind == "labels" or content.packed or content.palette is not None:
        return _labels(content, options)
    if total or (has_classes and options.scale):
        return Reading(options, "probs", scale=options.scale or total or 1)
    if has_classes or census.levels is None:
        return _scores(content, options, has_classes)
    return _whole_plane(content, options)


def _labels(content: Content, options: Options) -> Reading:
    if content.raster.lossy:
        raise InputError(
            "it is a JPEG, whose compression turns each class's id or colour into many",
            "save the labels again from their source, as PNG",
            *[Fix("kind", "probs", "if it is a 0/255 mask")] * (not content.packed),
        )
    levels = content.levels
    if content.packed and len(levels) > 3:
        steps = evidence.measure_steps(content.census.sample, levels, packed=True)
        if len(levels) > MANY_LEVELS and (steps.sharp < 0.3 or steps.ramps > 0.2):
            is_cut_out = content.colours(levels)[:, 3].min() == 0
            fix = Fix("kind", "probs", "if its transparency is the mask")
            raise _blended(len(levels), "colours", *[fix] * is_cut_out)
        if steps.ramps > 0.2 and not options.kind:
            raise _blended(len(levels), "colours", _AS_LABELS)
    ignore = options.ignore
    if isinstance(ignore, str):
        ignore = VOID if has_plain_void(content) else None
    has_255 = VOID in levels and ignore != VOID and not content.packed
    return Reading(options, "labels", ignore, coloured=content.packed, has_255=has_255)


def has_plain_void(content: Content) -> bool:
    """Whether 255 is VOC's void: in its palette beside other objects, or an outline."""
    levels, ids = content.levels, content.census.sample
    if content.packed or VOID not in levels or levels[-1] > VOID:
        return False
    if content.palette is not None and np.array_equal(
        content.palette[levels, :3], class_palette()[levels, :3]
    ):
        objects, void = np.count_nonzero((ids > 0) & (ids < VOID)), np.count_nonzero(ids == VOID)
        if objects > max(void // 50, 8):
            return True
    # Evenly spread greys, such as 0, 128, 255 or 0, 85, 170, 255, were chosen to be seen.
    spread = np.linspace(0, VOID, len(levels))
    return np.abs(levels - spread).max() > 1 and evidence.is_outline(ids)


def _scores(content: Content, options: Options, has_classes: bool) -> Reading:
    """Fractions, or classes that don't sum to anything known."""
    low, high, levels, _, sample = content.census
    least, greatest = PROBABILITY_RANGE
    if options.scale or (low >= least and high <= greatest):
        # A resized map overshoots below 0 only beside sure points, and classes would sum to one.
        if not options.kind and low < -0.01 and (has_classes or high < 0.5):
            raise Doubt(
                f"its values, {low:.3g} to {high:.3g}, may be probabilities or faint logits",
                Fix("kind", "probs"),
                _AS_LOGITS,
            )
        return Reading(options, "probs", scale=options.scale or 1)
    if low < -1 and not options.kind and not has_classes:
        others = sample[sample != low]
        if np.isfinite(low) and others.size and others.min() >= 0 and others.max() <= 1:
            marked = Fix("nodata", low, "if that marks points without data")
            raise InputError(f"it holds {low:g} beside probabilities", marked, _AS_LOGITS)
    is_scaled = low >= 0 or (low >= least * high and high > 50 and not has_classes)
    if has_classes and levels is None and high < 50:
        is_scaled = False  # Adding a constant to the logits of all classes changes nothing.
    if is_scaled or (options.kind and low >= 0):
        return Reading(options, "probs", scale=_scale(content, options, has_classes, _AS_LOGITS))
    return Reading(options, options.kind or "logits")


def _whole_plane(content: Content, options: Options) -> Reading:
    """Ids, or a soft mask."""
    low, high, _, _, sample = content.census
    levels, raster = content.levels, content.raster
    white = raster.white or next((top for top in (255, 65_535) if high <= top), int(high))
    count = len(levels)
    if not options.kind:
        if not raster.lossy and (count < 3 or sample.dtype == bool):
            return replace(
                _labels(content, options), could_be_soft=low == 0 and (count < 2 or high == white)
            )
        sample = evidence.before_enlarging(sample, count)
        steps = evidence.measure_steps(sample, levels)
        is_graded = steps.jumps < 0.3 and (
            count > MANY_LEVELS or (count > 8 and steps.size < count / 6)
        )
        is_ramp = is_graded and (count > MANY_LEVELS or steps.sharp < 0.5 or high >= 2 * count)
        if not (raster.lossy or is_ramp or evidence.is_blurred_mask(sample, levels, steps, white)):
            # A nearly empty soft mask rises level by level, and so do nested classes.
            is_faint = high - low < count and (is_graded or steps.size < 1.02) and count < high + 9
            return replace(_labels(content, options), could_be_soft=is_faint)
        if low < 0:
            raise Doubt(
                f"it holds {count:,} whole numbers that vary smoothly", _AS_LOGITS, _AS_LABELS
            )
        if evidence.has_class_regions(sample, white):
            raise _blended(count, "grey levels", _AS_SOFT_MASK, *[_AS_LABELS] * (not raster.lossy))
    scale = options.scale or _scale(content, options, False, _AS_LABELS)
    return Reading(
        options, "probs", scale=scale, soft_mask=raster.family != "array" or not options.kind
    )


def _scale(content: Content, options: Options, has_classes: bool, otherwise: Fix) -> float:
    """The value that stands for certain."""
    raster, (low, high, levels, _, sample) = content.raster, content.census
    if high <= 1 and not raster.lossy:
        return 1
    is_byte = sample.dtype == np.uint8
    scales = [
        s for s in SCALES[1:] if high <= s * (1 if levels is not None else PROBABILITY_RANGE[1])
    ]
    if raster.white:
        scales = [raster.white]
    elif is_byte or (125 < high <= 255 * PROBABILITY_RANGE[1] and sample.dtype != np.uint16):
        scales = [scale for scale in scales if scale <= 255] or scales
    is_percent = scales[:1] == [100] and evidence.levels_off_at(sample, 100)
    if options.kind and is_byte and not is_percent:
        return scales[-1]
    may_be_logits = has_classes and not options.kind
    if len(scales) == 1 and not may_be_logits and (high > 100 or options.kind or raster.white):
        return scales[0]
    if scales and not (is_byte and is_percent) and evidence.levels_off_at(sample, scales[0]):
        return scales[0]
    cause = ", like class ids that JPEG has blurred" if raster.lossy else ""
    raise Doubt(
        f"its values run from {low:g} to {high:g}{cause}, which does not show what stands for certain",
        *(
            [Fix("scale", scale) for scale in dict.fromkeys([*scales[:2], *scales[-1:]])]
            or [Fix("scale")]
        ),
        *[otherwise] * (not options.kind and not raster.lossy),
    )
