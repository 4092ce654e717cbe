"""The numbers in a file of labels or scores: ids, grey levels or bands, whatever shows them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import pointwise
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.axes import class_total
from pydcrf.io import thresholds as limit
from pydcrf.io.census import blanked, pieces, take_census
from pydcrf.io.colours import Colour, matches, pack, unpack
from pydcrf.io.formats.raster import Raster
from pydcrf.io.soft import is_soft
from pydcrf.io.texture import blends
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
        self.raster, self.palette, self.packed = raster, raster.palette, False
        if raster.colour_axis is None or not self._take_colours(raster.colour_axis, kind):
            self.packed, self.band_axis = False, raster.band_axis
            self._take(raster.pixels, raster.nodata)
        if kind not in ("probs", "logits"):
            self._take_ids_if_near()
        if self.palette is not None and kind != "labels":
            self._take_palettes_greys(self.palette, kind)
        self.are_ids = kind == "labels" or self.packed or self.palette is not None
        if self.are_ids and kind in ("probs", "logits"):
            raise InputError("it holds colour labels, not scores", Fix("kind", "labels"))

    def _take(self, values: Any, nodata: float | None) -> None:
        self.values, self.nodata, self.census = values, nodata, take_census(values, nodata)

    def _take_ids_if_near(self) -> None:
        """Floats that miss whole numbers by rounding alone are ids."""
        _, high, levels, _, sample = self.census
        if levels is None and high > PROBABILITY_RANGE[1] and _is_near_whole(sample[:1]).all():
            snapped = pointwise(_snapped, (self.values, None))
            if (census := take_census(snapped, self.nodata)).levels is not None:
                self.values, self.census = snapped, census

    def _take_palettes_greys(self, palette: NDArray[np.uint8], kind: Kind | None) -> None:
        """PNG optimizers store soft masks with a palette, in any order."""
        if (channel := _only_channel(palette[self.levels])) is not None:
            greys = palette[:, channel]
            levels, sample = np.unique(greys[self.levels]), greys[self.census.sample]
            # Other greys that blend go on to the question about their scale.
            if kind or is_soft(levels, sample, None) or blends(sample, levels):
                self._take(pointwise(greys.take, (self.values, None)), self.nodata)
                self.palette = None

    def _take_colours(self, axis: int, kind: Kind | None) -> bool:
        """Take the colours, or the one channel in which they differ. False if they are classes."""
        raster, pixels, nodata = self.raster, self.raster.pixels, self.raster.nodata
        total = kind != "labels" and _sum_of_classes(raster, axis)
        if total and (kind or raster.model != "RGB"):
            return False
        if kind != "labels" and _hides_bands(raster, axis):
            if total or kind:
                return False
            raise Doubt(
                "its fourth band is called alpha, but would hide values of the other three",
                Fix("kind", "probs", "if the four bands are classes"),
                Fix("kind", "labels", "if they are colours"),
            )
        blank = nodata
        if nodata is not None and 0 <= nodata <= np.iinfo(pixels.dtype).max:
            blank = int(pack(0, np.full((pixels.shape[axis], 1), nodata, pixels.dtype))[0])
        self._take(pointwise(partial(pack, axis), (pixels, axis)), blank)
        # A few colours may have one sum, as pure red, green and blue do.
        if total and len(self.levels) > limit.FEW_CLASSES:
            return False
        channel = self._shown_channel(unpack(self.levels), kind)
        self.packed, self.band_axis = channel is None, None
        if channel is not None:
            take = partial(np.take, indices=-(channel == 3), axis=axis)
            self._take(pointwise(take, (pixels, axis)), nodata)
        return not (self.packed and kind in ("probs", "logits") and raster.family == "tiff")

    def _shown_channel(self, colours: NDArray[Any], kind: Kind | None) -> int | None:
        channel, has_alpha = _only_channel(colours), len(np.unique(colours[:, 3])) > 1
        if channel == 3 and kind != "probs" and (kind or len(colours) <= limit.FEW_LEVELS):
            return None  # Strokes of one colour on a clear layer.
        if kind == "probs" and self.raster.family == "picture" and has_alpha:
            return 3  # A cut-out.
        if channel is not None or np.ptp(colours[:, :3], axis=1).max() > limit.TINT:
            return channel
        if kind or has_alpha:  # Compression gives a soft mask a little colour.
            return 0 if kind == "probs" else None
        greys = unpack(self.census.sample, 1)[..., 0]
        return 0 if is_soft(np.unique(colours[:, 0]), greys, self.raster.white) else None

    @property
    def levels(self) -> NDArray[Any]:
        if self.census.levels is None:
            raise ValueError("it holds fractions, where class ids must be whole numbers")
        return self.census.levels

    @property
    def shows_colours(self) -> bool:
        return self.palette is not None or self.raster.colour_axis is not None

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


def _hides_bands(raster: Raster, axis: int) -> bool:
    """Whether several colours lie where alpha is zero. GDAL calls any four 8-bit bands RGBA."""
    if raster.family != "tiff" or raster.pixels.shape[axis] != 4:
        return False
    hidden: set[int] = set()
    for piece in pieces(raster.pixels, axis):
        bands = np.moveaxis(piece, axis, -1)
        hidden.update(np.unique(pack(1, bands[bands[..., 3] == 0, :3]))[:2].tolist())
    return len(hidden) > 1


def _sum_of_classes(raster: Raster, axis: int) -> int | None:
    """What the channels sum to at every point. Black and its alpha do so over most of a mask."""
    values = blanked(raster.pixels, raster.nodata)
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
