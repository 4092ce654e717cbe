"""The numbers in a file of labels or scores: ids, grey levels or bands, whatever shows them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import pointwise
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.clues import class_total
from pydcrf.io.census import blanked, pieces, take_census
from pydcrf.io.colours import Colour, matches, pack, unpack
from pydcrf.io.formats.raster import Raster
from pydcrf.io.texture import MANY_LEVELS, measure_steps

# More colours than this with one sum are probabilities.
_MOST_PURE_COLOURS = 16
# How far a resampler's rounding may leave a float from its id.
_ROUNDING = 1e-4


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
        if axis is not None and are_colours:
            self._take_colours(axis, kind)
            is_told = self.packed and kind in ("probs", "logits") and raster.family == "tiff"
            are_colours = not is_told and not (total and len(self.levels) > _MOST_PURE_COLOURS)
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
        self.is_signed = low < -0.25 * max(high, 1) and levels is None

    def _take(self, values: Any) -> None:
        self.values, self.census = values, take_census(values, self.nodata)

    def _take_ids_if_near(self) -> None:
        """Floats that miss whole numbers by rounding alone are ids."""
        values, census = self.values, self.census
        if census.levels is None and census.high > 1.5 and _is_near_whole(census.sample[:1]).all():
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
        if channel == 3 and kind != "probs" and (kind or len(colours) <= 4):
            channel = None  # Strokes of one colour on a clear layer.
        elif kind == "probs" and self.raster.family == "picture" and np.ptp(colours[:, 3]):
            channel = 3  # A cut-out.
        elif kind == "probs" and np.ptp(colours[:, :3], axis=1).max() <= 16:
            channel = 0  # Greys that compression has tinted.
        self.packed = channel is None
        if channel is not None:
            self.nodata = nodata
            self._take(
                pointwise(partial(np.take, indices=-(channel == 3), axis=axis), (pixels, axis))
            )

    def _is_graded(self, greys: NDArray[np.uint8]) -> bool:
        levels = np.unique(greys[self.levels])
        steps = measure_steps(greys[self.census.sample], levels)
        return steps.jumps < 0.3 and len(levels) > (8 if levels[-1] > 240 else MANY_LEVELS)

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


def _sum_of_classes(raster: Raster, values: Any, axis: int) -> int | None:
    """What the channels sum to at every point. Black and its alpha do so over most of a mask."""
    total = class_total(values, axis)
    if total is None:
        return None
    may_be_alpha = raster.model == "RGB" and values.shape[axis] in (2, 4)
    may_be_grey = raster.model == "RGB"
    for piece in pieces(values):
        sums = piece.sum(axis, dtype=np.float32)
        if np.any((sums > 0) & (np.abs(sums / total - 1) > 0.25)):
            return None
        may_be_alpha = may_be_alpha and not np.any(piece.take(-1, axis) < total)
        may_be_grey = may_be_grey and not np.any(np.ptp(piece, axis) > 0)
    return None if may_be_alpha or may_be_grey else total


def _is_near_whole(values: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):  # Infinity is near nothing.
        return np.abs(values - np.rint(values)) < _ROUNDING


def _snapped(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(_is_near_whole(values), np.rint(values) + 0, values)  # Adding turns -0 to 0.


def _only_channel(colours: NDArray[Any]) -> int | None:
    """0 if these RGBA colours are opaque greys, 3 if they differ in alpha alone."""
    if not len(colours) or colours[:, 3].min() == np.iinfo(colours.dtype).max:
        return 0 if np.all(colours[:, :3] == colours[:, :1]) else None
    seen = colours[colours[:, 3] > 0, :3]
    return 3 if np.all(seen == seen[:1]) or np.all(seen == colours[colours[:, 3] > 0, 3:]) else None
