"""Image and prediction files as lazy arguments of `refine_tiled`, read as `pydcrf.io` does."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import real_array
from pydcrf.io.colours import has_colour_channels, split_alpha
from pydcrf.io.evidence import Evidence, examine
from pydcrf.io.folders import Match
from pydcrf.io.formats import ARRAY, TIFF, naming_damage, read_raster, suffix_of, tiff
from pydcrf.io.formats.nifti import check_same_orientation
from pydcrf.io.formats.raster import Raster
from pydcrf.io.images import read_guide
from pydcrf.io.labels import LabelMap, paint_classes
from pydcrf.io.layout import find_layout, plane_shape
from pydcrf.io.pair import placed, score_values
from pydcrf.io.reading import Options, Reading, decide
from pydcrf.refinement.axes import Shape, without
from pydcrf.refinement.survey import Piece
from pydcrf.tiled.blocks import inserted, scan_blocks
from pydcrf.tiled.sources import Window, as_source

T = TypeVar("T")

_SURVEYED_VALUES = 2**22
_MOST_COLOURS = 4


@dataclass(frozen=True)
class Stored:
    """A file: its pixels, which may be unread, and its form, which has no pixels."""

    source: Any
    form: Raster

    @classmethod
    def open(cls, path: Path, read_whole: Callable[[Path], Raster]) -> "Stored":
        """Formats that cannot be read in blocks go to `read_whole`."""
        if path.is_dir() or suffix_of(path) == ".npy":
            raster, source = Raster(np.empty(0), bare=True), as_source(path, str(path))
        elif suffix_of(path) in TIFF and (described := _describe_tiff(path)):
            raster, source = described, as_source(path, str(path))
        else:
            raster = read_whole(path)
            source = raster.pixels
        return cls(source, replace(raster, pixels=np.empty(0)))

    @property
    def outline(self) -> Raster:
        """The raster, with pixels of the right shape and dtype that take no memory."""
        return replace(self.form, pixels=stand_in(self.source.shape, self.source.dtype))

    def _piece(self) -> Shape:
        """A block's shape. Long axes are cut first, so those of classes and colours stay whole."""
        sides = list(self.source.shape)
        while math.prod(sides) > _SURVEYED_VALUES:
            sides[np.argmax(sides)] = -(-max(sides) // 2)
        return tuple(sides)

    def corner(self) -> Raster:
        pixels = self.source[tuple(map(slice, self._piece()))]
        return replace(self.form, pixels=real_array(pixels, "its content"))

    def survey(self, function: Callable[[Raster], T]) -> list[T]:
        """`function` of each block."""
        survey = partial(_on_piece, function, self.form)
        return scan_blocks(self._piece(), survey, self.source, "", None, None)

    def converted(self, function: Callable[[Raster], NDArray[Any]], shape: Shape) -> Any:
        """The array of `shape` that `function` makes of the raster, block by block."""
        lazy = _Converted(self, function, shape)
        return lazy[(slice(None),) * len(shape)] if isinstance(self.source, np.ndarray) else lazy


def _describe_tiff(path: Path) -> Raster | None:
    with naming_damage(path):
        return tiff.describe(path)


def stand_in(shape: Shape, dtype: Any, value: int = 0) -> NDArray[Any]:
    return np.broadcast_to(np.dtype(dtype).type(value), shape)


def _on_piece(function: Callable[[Raster], T], form: Raster, piece: Piece) -> T:
    return function(replace(form, pixels=piece.values))


class _Converted:
    """A view of a file. Axes of length 1 may have gone, and an axis of colours is never cut."""

    def __init__(
        self, stored: Stored, function: Callable[[Raster], NDArray[Any]], shape: Shape
    ) -> None:
        self._stored, self._function, self.shape = stored, function, shape
        self.dtype = self[tuple(slice(_MOST_COLOURS) for _ in shape)].dtype

    def __getitem__(self, window: Window) -> NDArray[Any]:
        stored = self._stored
        axis = _colour_axis(stored.outline)
        spans = (span for span, size in zip(window, self.shape, strict=True) if size > 1)
        sizes = without(stored.source.shape, axis)
        own = tuple(next(spans) if size > 1 else slice(None) for size in sizes)
        pixels = real_array(stored.source[inserted(own, axis, slice(None))], "its content")
        values = self._function(replace(stored.form, pixels=pixels))
        return values.reshape(stand_in(self.shape, bool)[window].shape)


def _colour_axis(raster: Raster) -> int | None:
    if raster.channel_axis is None or not has_colour_channels(raster):
        return None
    return raster.channel_axis % raster.pixels.ndim


class LazyPair:
    """An image file and its prediction file, as `pydcrf.io.Pair` but with their pixels unread."""

    def __init__(self, image: Path, prediction: Path, known: Options | Reading) -> None:
        self._image = _as_displayed(Stored.open(image, read_guide))
        self._prediction = _open_prediction(prediction)
        check_same_orientation(self._image.form, self._prediction.form)
        reading = _settle(self._prediction, known)
        options = reading.options
        layout = find_layout(self._image.outline, plane_shape(self._prediction.outline), reading)
        self._layout = layout
        volume = len(layout.image_shape) == 3
        self.reading = replace(reading, class_axis=layout.class_axis, volume=volume)
        self.sample = {
            "image": self._image.source,
            "channel_axis": layout.channel_axis,
            "value_range": options.value_range,
            "spacing": self._image.form.spacing,
            "class_axis": layout.class_axis,
            "align_corners": options.align_corners,
            **({} if options.confidence is None else {"confidence": options.confidence}),
        }
        convert = partial(score_values, reading=reading)
        if reading.kind == "labels":
            self.sample["ignore"] = unknown = self._unknown_id()
            convert = partial(_label_ids, reading, unknown)
        self.sample[reading.kind] = self._prediction.converted(convert, layout.shape)

    def _unknown_id(self) -> int | None:
        if self.reading.ignore is None:
            return None
        found = self._prediction.survey(partial(_unknown_in, self.reading))
        return next((value for value in found if value is not None), None)

    def painted(self, labels: da.Array, suffix: str) -> tuple[da.Array, Raster]:
        """The pixels of a file with this suffix that holds `labels`, and its form."""
        pixels, form = self._paint(labels)
        if suffix not in (*ARRAY, ".zarr"):
            return pixels, placed(form, self._image.form, self._prediction.form, self._layout)
        if self.reading.kind == "labels" and self._prediction.form.bare:
            pixels = pixels.reshape(self._prediction.source.shape)  # with its axes of length 1
        return pixels, form

    def _paint(self, labels: da.Array) -> tuple[da.Array, Raster]:
        paint = partial(paint_classes, image=self._image.form, soft_mask=self.reading.soft_mask)
        if self.reading.kind == "labels":
            outline = self._prediction.outline
            axis = _colour_axis(outline)
            if axis is None:
                return labels, replace(self._prediction.form, channel_axis=None)
            colour = stand_in(outline.pixels.shape[axis : axis + 1], outline.pixels.dtype)
            form = replace(outline, pixels=colour, channel_axis=-1)
            paint = partial(_paint_colours, form, self.reading.coloured)
        form = paint(np.zeros((1,) * labels.ndim, labels.dtype))
        colours = form.pixels.shape[labels.ndim :]
        pixels = labels.map_blocks(
            partial(_pixels_of, paint),
            new_axis=range(labels.ndim, form.pixels.ndim),
            chunks=(*labels.chunks, *colours),
            meta=form.pixels[:0],
        )
        return pixels, form


def _as_displayed(image: Stored) -> Stored:
    """The image without a batch axis, a palette or an alpha channel that hides nothing."""
    shape, form = image.source.shape, image.form
    if form.bare and len(shape) == 4 and shape[0] == 1:
        return Stored(image.converted(_own_pixels, shape[1:]), form)
    if form.inverted:
        return Stored(image.converted(_inverted_pixels, shape), replace(form, inverted=False))
    axis = _colour_axis(image.outline)
    has_alpha = axis is not None and shape[axis] in (2, 4) and not form.spacing
    if form.palette is None and not (has_alpha and all(image.survey(_is_opaque))):
        return image
    count = 3 if axis is None else shape[axis] - 1
    colours = image.converted(_visible_colours, (*without(shape, axis), count))
    return Stored(colours, replace(form, palette=None, channel_axis=-1))


def _open_prediction(path: Path) -> Stored:
    return Stored.open(path, partial(read_raster, role="prediction"))


def _evidence(prediction: Stored, options: Options) -> list[Evidence]:
    """That of each block, or of one if it is clearly of scores."""
    first = examine(prediction.corner())
    are_scores = prediction.source.dtype.kind == "f" and (
        options.kind in ("probs", "logits") or first.kinds in (("probs",), ("logits",))
    )
    return [first] if are_scores else prediction.survey(examine)


def _settle(prediction: Stored, known: Options | Reading) -> Reading:
    """One reading for all the blocks, which vote as the files of a folder do."""
    options = known.options if isinstance(known, Reading) else known
    evidence = _evidence(prediction, options)
    reading = known if isinstance(known, Reading) else decide(evidence, options)
    reading.check_label_options()
    # Alone, a block may well look like another kind.
    kinds = tuple(dict.fromkeys(kind for found in evidence for kind in found.kinds))
    for found in evidence:
        reading.check_fits(found._replace(kinds=kinds))
    return reading


def survey_blocks(matches: Sequence[Match], options: Options) -> Reading:
    """`pydcrf.io.survey` for files too large to read whole."""

    def gather() -> Iterator[Evidence]:
        for match in matches:
            with suppress(ValueError, OSError, MemoryError):
                yield from _evidence(_open_prediction(Path(match.paths[1])), options)

    reading = decide(gather(), options)
    for match in matches if reading.kind != "labels" else ():
        with suppress(ValueError, OSError, MemoryError):
            return LazyPair(Path(match.paths[0]), Path(match.paths[1]), reading).reading
    return reading


def _inverted_pixels(raster: Raster) -> NDArray[Any]:
    return ~raster.pixels


def _own_pixels(raster: Raster) -> NDArray[Any]:
    return raster.pixels


def _visible_colours(raster: Raster) -> NDArray[Any]:
    return split_alpha(raster)[0] if raster.palette is None else raster.palette[raster.pixels, :3]


def _pixels_of(paint: Callable[[NDArray[Any]], Raster], ids: NDArray[Any]) -> NDArray[Any]:
    return paint(ids).pixels


def _is_opaque(raster: Raster) -> bool:
    return split_alpha(raster)[1] is None


def _unknown_in(reading: Reading, raster: Raster) -> int | None:
    return LabelMap(raster, reading.ignore, reading.coloured).unknown


def _label_ids(reading: Reading, unknown: int | None, raster: Raster) -> NDArray[Any]:
    labels = LabelMap(raster, reading.ignore, reading.coloured)
    if labels.unknown is None or unknown is None or labels.unknown == unknown:
        return labels.ids
    return np.where(labels.ids == labels.unknown, unknown, labels.ids)  # A colour of two ids.


def _paint_colours(form: Raster, coloured: bool, ids: NDArray[Any]) -> Raster:
    colour = form.pixels
    white = stand_in((*ids.shape, *colour.shape), colour.dtype, np.iinfo(colour.dtype).max)
    return LabelMap(replace(form, pixels=white), None, coloured).painted(ids)
