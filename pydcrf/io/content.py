"""The numbers in a file of labels or scores: ids, grey levels or bands, whatever shows them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import pointwise
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.axes import SCALES, class_total
from pydcrf.inputs.runs import common_levels, distinct
from pydcrf.io import texture
from pydcrf.io import thresholds as limit
from pydcrf.io.census import blanked, pieces, take_census
from pydcrf.io.colours import Colour, matches, pack, unpack
from pydcrf.io.formats.raster import Raster
from pydcrf.utils import PROBABILITY_RANGE


class Content:
    """What a prediction, a truth or a mask holds. `kind` is what the user said of it.

    Attributes
    ----------
    values
        Palette indices, grey levels, alpha or bands; or, if `packed`, one number per colour.
    band_axis
        The axis of `values` that the file gives as its channels.
    palette
        The file's, if `values` are its indices.
    """

    def __init__(self, raster: Raster, kind: Kind | None) -> None:
        self.raster, self.band_axis, self.palette = raster, raster.band_axis, raster.palette
        self.packed, self.nodata, axis = False, raster.nodata, raster.colour_axis
        known = raster.pixels
        if axis is not None and raster.nodata:
            known = pointwise(partial(blanked, raster.nodata), (known, None))
        total = axis is not None and kind != "labels" and _sum_of_classes(raster, known, axis)
        # A few colours may have one sum, as pure red, green and blue do.
        are_colours = axis is not None and (not total or (raster.model == "RGB" and not kind))
        if axis is not None and are_colours and kind != "labels" and _hides_bands(raster, axis):
            if not (total or kind):
                raise Doubt(
                    "its fourth band is called alpha, but would hide values of the other three",
                    Fix("kind", "probs", "if the four bands are classes"),
                    Fix("kind", "labels", "if they are colours"),
                )
            are_colours = False
        if axis is not None and are_colours:
            self._take_colours(axis, kind)
            is_told = self.packed and kind in ("probs", "logits") and raster.family == "tiff"
            are_colours = not is_told and not (total and len(self.levels) > limit.PURE_COLOURS)
        if not are_colours:
            self.packed, self.band_axis, self.nodata = False, raster.band_axis, raster.nodata
            self._take(raster.pixels)
            if kind not in ("probs", "logits"):
                self._take_ids_if_near()
        if self.palette is not None and kind != "labels":
            channel = _only_channel(self.palette[self.levels])
            # PNG optimizers store soft masks with a palette, in any order.
            if channel is not None and (kind or self._is_graded(self.palette[:, channel])):
                self._take(pointwise(self.palette[:, channel].take, (self.values, None)))
                self.palette = None
        self.are_ids = kind == "labels" or self.packed or self.palette is not None
        if self.are_ids and kind in ("probs", "logits"):
            raise InputError("it holds colour labels, not scores", Fix("kind", "labels"))
        low, high, levels = self.census[:3]
        self.is_signed = low < PROBABILITY_RANGE[0] * max(high, 1) and levels is None

    def _take(self, values: Any) -> None:
        self.values, self.census = values, take_census(values, self.nodata)

    def _take_ids_if_near(self) -> None:
        """Floats that miss whole numbers by rounding alone are ids."""
        values, census = self.values, self.census
        if (
            census.levels is None
            and census.high > PROBABILITY_RANGE[1]
            and _is_near_whole(census.sample[:1]).all()
        ):
            self._take(pointwise(_snapped, (values, None)))
            if self.census.levels is None:
                self.values, self.census = values, census

    @property
    def levels(self) -> NDArray[Any]:
        if self.census.levels is None:
            raise ValueError("it holds fractions, where class ids must be whole numbers")
        return self.census.levels

    @property
    def shows_colours(self) -> bool:
        return self.palette is not None or self.raster.colour_axis is not None

    def _take_colours(self, axis: int, kind: Kind | None) -> None:
        pixels, nodata = self.raster.pixels, self.nodata
        self.band_axis = None
        if nodata is not None and 0 <= nodata <= np.iinfo(pixels.dtype).max:
            self.nodata = int(pack(0, np.full((pixels.shape[axis], 1), nodata, pixels.dtype))[0])
        self._take(pointwise(partial(pack, axis), (pixels, axis)))
        colours = unpack(self.levels)
        channel = _only_channel(colours)
        if channel == 3 and kind != "probs" and (kind or len(colours) <= limit.FEW_LEVELS):
            channel = None  # Strokes of one colour on a clear layer.
        elif kind == "probs" and self.raster.family == "picture" and np.ptp(colours[:, 3]):
            channel = 3  # A cut-out.
        elif channel is None and self._are_tinted_greys(colours, kind):
            channel = 0
        self.packed = channel is None
        if channel is not None:
            self.nodata = nodata
            self._take(
                pointwise(partial(np.take, indices=-(channel == 3), axis=axis), (pixels, axis))
            )

    def _are_tinted_greys(self, colours: NDArray[Any], kind: Kind | None) -> bool:
        """Whether it is a soft mask to which compression has given a little colour."""
        if np.ptp(colours[:, :3], axis=1).max() > 256 * (1 - limit.NEAR_WHITE):
            return False
        if kind or np.ptp(colours[:, 3]):
            return kind == "probs"
        greys = unpack(self.census.sample, 1)[..., 0]
        return are_soft_levels(np.unique(colours[:, 0]), greys, self.raster.white)

    def _is_graded(self, greys: NDArray[np.uint8]) -> bool:
        levels, sample = np.unique(greys[self.levels]), greys[self.census.sample]
        is_edge = texture.measure_steps(sample, levels).jumps < limit.SHARP_SHARE
        return (is_edge and are_soft_levels(levels, sample, None)) or texture.blends(sample, levels)

    def colours(self, ids: NDArray[Any]) -> NDArray[Any]:
        """The RGBA colours, (..., 4), in which the file shows these ids."""
        if self.palette is not None:
            return self.palette[ids]
        if not self.packed and ids.dtype not in (np.uint8, np.uint16):
            ids = (ids * 255 if ids.dtype == bool else np.clip(ids, 0, 255)).astype(np.uint8)
        colours = unpack(ids if self.packed else pack(0, ids[None]))
        if self.raster.key:
            colours[..., 3] *= (colours[..., :3] != self.raster.key).any(axis=-1)
        return colours

    def ids_of(self, label: int | Colour | None) -> NDArray[Any]:
        """The ids present that an id or a colour stands for. A palette may repeat a colour."""
        if label is None or (isinstance(label, int) and not self.packed):
            return self.levels[self.levels == label]
        colour = (label,) * 3 if isinstance(label, int) else label
        return self.levels[matches(self.colours(self.levels), colour)]


def white_of(high: float, stated: int | None) -> int:
    """The level that stands for certain in a soft mask of whole numbers that reaches `high`."""
    return stated or next((scale for scale in SCALES[2:] if high <= scale), int(high))


def are_soft_levels(levels: NDArray[Any], greys: NDArray[Any], stated_white: int | None) -> bool:
    """Whether a plane with these levels is a soft mask, and not ids."""
    if len(levels) <= limit.FEW_LEVELS or levels[0] < 0:
        return False
    high, is_many = levels[-1], len(levels) > limit.MANY_LEVELS
    # Ids count upwards, and may happen to end near a scale.
    is_count = high - levels[0] < len(levels)
    for white in [stated_white] if stated_white else [255] if is_count else SCALES[1:]:
        bright = limit.NEAR_WHITE * white
        if bright <= high <= white and levels[-2] > white / 2:
            if is_many:
                return True
            filled, common = texture.filled_levels(greys), common_levels(greys)
            has_greys = np.any((filled > white - bright) & (filled < bright))
            return not has_greys and len(common[common > white / 2]) > 1
    is_faint = high > 100 if greys.itemsize == 1 else len(levels) > 256 and not is_count
    return is_many and is_faint and len(distinct(texture.filled_levels(greys))) < len(levels)


def _hides_bands(raster: Raster, axis: int) -> bool:
    """Whether several colours lie where alpha is zero. GDAL calls any four 8-bit bands RGBA."""
    if raster.family != "tiff" or raster.pixels.shape[axis] != 4:
        return False
    hidden: set[int] = set()
    for piece in pieces(raster.pixels, axis):
        bands = np.moveaxis(piece, axis, -1)
        hidden.update(np.unique(pack(1, bands[bands[..., 3] == 0, :3]))[:2].tolist())
    return len(hidden) > 1


def _sum_of_classes(raster: Raster, values: Any, axis: int) -> int | None:
    """What the channels sum to at every point. Black and its alpha do so over most of a mask."""
    total = class_total(values, axis)
    if total is None:
        return None
    may_be_alpha = raster.model == "RGB" and values.shape[axis] in (2, 4)
    may_be_grey = raster.model == "RGB"
    for piece in pieces(values):
        sums = piece.sum(axis, dtype=np.float32)
        if np.any((sums > 0) & (np.abs(sums / total - 1) > -PROBABILITY_RANGE[0])):
            return None
        may_be_alpha = may_be_alpha and not np.any(piece.take(-1, axis) < total)
        may_be_grey = may_be_grey and not np.any(np.ptp(piece, axis) > 0)
    return None if may_be_alpha or may_be_grey else total


def _is_near_whole(values: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):  # Infinity is near nothing.
        return np.abs(values - np.rint(values)) < limit.ROUNDING


def _snapped(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(_is_near_whole(values), np.rint(values) + 0, values)  # Adding turns -0 to 0.


def _only_channel(colours: NDArray[Any]) -> int | None:
    """0 if these RGBA colours are opaque greys, 3 if they differ in alpha alone."""
    if not len(colours) or colours[:, 3].min() == np.iinfo(colours.dtype).max:
        return 0 if np.all(colours[:, :3] == colours[:, :1]) else None
    seen = colours[colours[:, 3] > 0, :3]
    return 3 if np.all(seen == seen[:1]) or np.all(seen == colours[colours[:, 3] > 0, 3:]) else None
