"""An image file and its prediction file, read into the arguments of `refine`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Doubt, Fix, InputError, naming
from pydcrf._base.lazy import pointwise, resampled, without
from pydcrf.io.content import Content, find_missing
from pydcrf.io.evidence import is_nodata, pieces
from pydcrf.io.formats import FilePath, read_raster, write_raster
from pydcrf.io.formats.arrays import Role
from pydcrf.io.formats.raster import Raster
from pydcrf.io.images import open_image, upright
from pydcrf.io.meaning import decide
from pydcrf.io.placing import Placing, place
from pydcrf.io.reading import KIND_NAMES, Options, Reading
from pydcrf.io.results import result_raster
from pydcrf.refinement import placement
from pydcrf.refinement.axes import Known, find_layout
from pydcrf.refinement.clues import class_total

ImageFiles = FilePath | Sequence[FilePath]


class LabelFile(NamedTuple):
    content: Content
    ids: Any  # on the image's points
    missing: Any


class Pair:
    """An image and its prediction, read from disk.

    Parameters
    ----------
    image, prediction
        Paths. The image may be several, one for each band.
    options
        What is known about the files, or the `Reading` that `survey` took of their folder, which
        settles only what these files leave open.
    lazy
        Whether to leave large arrays on disk, for `refine_tiled` to read block by block.

    Attributes
    ----------
    sample : dict
        The arguments for `pydcrf.refine`.
    reading : Reading
        How the prediction was read.
    missing : array or None
        The points for which either file has no data.

    Examples
    --------
    >>> pair = Pair("photo.jpg", "mask.png", Options(ignore="black"))  # doctest: +SKIP
    >>> pair.write("refined.png", pydcrf.refine(**pair.sample))  # doctest: +SKIP
    """

    def __init__(
        self,
        image: ImageFiles | Raster,
        prediction: FilePath | Raster,
        options: Options | Reading | None = None,
        lazy: bool = False,
    ) -> None:
        usual = options if isinstance(options, Reading) else None
        given = options.options if isinstance(options, Reading) else options or Options()
        self._lazy = lazy
        stored = image if isinstance(image, Raster) else open_image(image, lazy)
        self.image = stored if given.exif == "ignore" else upright(stored)
        self._turn = 1 if self.image is stored else stored.orientation
        if not isinstance(prediction, Raster):
            prediction = read_raster(prediction, "prediction", given.key, lazy)
        raster = upright(prediction)
        if given.nodata != "auto" or given.ignore == raster.nodata:
            raster = replace(raster, nodata=None if given.nodata == "auto" else given.nodata)
        if given.channel_axis is None:  # Then three planes are slices, whatever they are called.
            raster = (
                replace(raster, named_axis=None, model="bands")
                if raster.named_axis == 0
                else raster
            )
        options = given
        while True:
            try:
                self._settle(raster, options)
            except Doubt as doubt:
                if usual is None:
                    raise
                options = usual.settling(doubt, options)
                continue
            if not (usual and usual.soft_mask and self.reading.could_be_soft):
                break
            options = replace(options, scale=max(usual.scale, self.content.census.high))
        self.reading = replace(self.reading, options=given)
        self._assemble(given)

    def _place(self, content: Content, options: Options, is_ids: bool) -> tuple[Placing, Any]:
        """Where a file lies, and its values with NaN for no-data."""
        image, values, census = self.image, content.values, content.census
        if content.nodata and not is_ids:
            values = pointwise(partial(_blanked, content.nodata), (values, None))
        is_firm = isinstance(content.raster.channel_axis, int) and content.band_axis is not None
        are_arrays = image.family == content.raster.family == "array"
        known = Known(
            image.channel_axis if options.channel_axis == "auto" else options.channel_axis,
            content.band_axis if options.class_axis is None and is_firm else options.class_axis,
            None if isinstance(options.extent, str) else options.extent,
            is_volume=not are_arrays or options.spacing is not None or options.channel_axis is None,
            from_files=True,
            whole_numbers=census.levels is not None,
            named_channel_axis=image.named_axis,
            named_class_axis=content.band_axis,
        )
        is_signed = census.low < -0.25 * max(census.high, 1) and census.levels is None
        kind = "labels" if is_ids else options.kind or ("logits" if is_signed else "probs")
        layout = find_layout(image.pixels, values, kind, known)
        return place(image, content.raster, layout, options, self._turn), values

    def _settle(self, raster: Raster, options: Options) -> None:
        self.content = content = Content(raster, options.kind)
        is_ids = options.kind == "labels" or content.packed or content.palette is not None
        if is_ids and options.kind in ("probs", "logits"):
            raise InputError(
                f"it holds colour labels, not {KIND_NAMES[options.kind]}", Fix("kind", "labels")
            )
        self.placing, values = self._place(content, options, is_ids)
        self.layout = layout = self.placing.layout
        axis = layout.class_axis
        has_classes = axis is not None and values.shape[axis] > 1
        total = class_total(values, axis or 0) if has_classes and options.kind != "logits" else None
        self.reading = replace(
            decide(content, options, has_classes, total),
            class_axis=(-1 if axis == layout.axes[-1] else axis) if has_classes else None,
            axis_order=placement.spell_order(self.placing.order),
            channel_axis=layout.channel_axis and -1,
            volume=len(layout.image_shape) == 3,
        )

    def _assemble(self, options: Options) -> None:
        image, placing, shape = self.image, self.placing, self.layout.image_shape
        spacings = (
            options.spacing,
            image.spacing,
            placing.on_the_points and self.content.raster.spacing,
        )
        self.spacing = next(
            (s for s in spacings if s and (s is spacings[0] or len(s) == len(shape))), None
        )
        self.unknown: int | None = None
        self.missing = self.content.missing(self.layout.class_axis)
        if self.missing is not None:
            self.missing = placing.arranged(self.missing, with_classes=False)
        prediction = self._labels() if self.reading.kind == "labels" else self._scores()
        if self.missing is not None and not placing.on_the_points:
            places = placement.positions(shape, placing.grid, placing.extent, options.align_corners)
            self.missing = resampled(
                self.missing, [np.rint(p).astype(np.intp) for p in places or ()]
            )
        is_float = image.pixels.dtype.kind == "f" and image.nodata is None
        has_nan = is_float and any(np.isnan(piece.min()) for piece in pieces(image.pixels))
        blank = find_missing(
            image.pixels, self.layout.channel_axis, image.nodata, has_nan, image.valid
        )
        self.missing = _either(self.missing, blank)
        left_out = self.missing
        if options.mask is not None:
            mask, ids, missing = self.read_beside(options.mask, "mask")
            is_zero = partial(np.isin, test_elements=[0, *mask.ids_of((0, 0, 0, 0))])
            left_out = _either(_either(left_out, missing), pointwise(is_zero, (ids, None)))
        self.reading = replace(self.reading, notes=self._notes())
        self.sample = {
            "image": image.pixels,
            "channel_axis": self.layout.channel_axis,
            "value_range": options.value_range,
            # A spacing also says that three axes are a volume's.
            "spacing": self.spacing or (1.0,) * len(shape),
            "mask": None if left_out is None else pointwise(np.logical_not, (left_out, None)),
            "confidence": options.confidence,
            **prediction,
        }

    def _labels(self) -> dict[str, Any]:
        if not self.placing.on_the_points:
            placement.require_shape(self.placing.grid, self.layout.image_shape, "the prediction")
            raise ValueError("the labels cover more than the image; crop them to it")
        ids = self._ids(self.content, self.placing, self.missing)
        ignored = self.content.ids_of(self.reading.ignore)
        self.unknown = int(ignored[0]) if len(ignored) else None
        if len(ignored) > 1:
            ids = pointwise(partial(_merged, ignored), (ids, None))
        return {"labels": ids, "ignore": self.unknown}

    @staticmethod
    def _ids(content: Content, placing: Placing, missing: Any) -> Any:
        """The ids, with one that is there anyway in place of no-data, which is no class."""
        axes = without(placing.layout.axes, placing.layout.class_position)
        ids = placing._replace(layout=placing.layout._replace(axes=axes, class_axis=None)).arranged(
            content.values
        )
        if missing is None:
            return ids
        return pointwise(partial(_filled, content.levels[:1], None), (ids, None), (missing, None))

    def _scores(self) -> dict[str, Any]:
        options, kind, axis = self.reading.options, self.reading.kind, self.layout.class_position
        values = self.placing.arranged(self.content.values)
        if self.reading.scale != 1:
            values = pointwise(partial(_divided, self.reading.scale), (values, axis), axis=axis)
        if self.missing is not None:  # Even odds don't change which class leads next to them.
            even = 0 if kind == "logits" else 1 / max(1 if axis is None else values.shape[axis], 2)
            fill = partial(_filled, np.float32(even), axis)
            values = pointwise(fill, (values, axis), (self.missing, None), axis=axis)
        extent = self.placing.extent
        if (
            extent is None
            and self.placing.grid == self.layout.image_shape[::-1] != self.layout.image_shape
        ):
            extent = tuple((0.0, size) for size in self.layout.image_shape)  # Meant as it is.
        return {
            kind: values,
            "class_axis": axis,
            "extent": extent,
            "align_corners": options.align_corners,
        }

    def _notes(self) -> tuple[str, ...]:
        placing, order = self.placing, self.reading.axis_order
        span = placement.covered_shape(placing.extent, self.layout.image_shape)
        notes = {
            "with the axes "
            + ("reversed" if order == "reversed" else f"in the order {order}"): order != "same",
            "placed by the headers": placing.extent and not self.reading.options.extent,
            "stretched to the image's proportions": not placement.keeps_proportions(
                placing.grid, span
            ),
            "leaving out the points without data": self.missing is not None,
        }
        return tuple(note for note, applies in notes.items() if applies)

    def read_beside(self, path: FilePath | Raster, role: Role) -> LabelFile:
        """Another label file for this image: its content, its ids on the image, and its no-data."""
        raster = (
            path if isinstance(path, Raster) else upright(read_raster(path, role, lazy=self._lazy))
        )
        given = self.reading.options
        is_like_prediction = raster.family == self.content.raster.family != self.image.family
        options = Options(
            channel_axis=self.layout.channel_axis,
            spacing=(1.0,),
            extent="image" if given.extent == "image" else None,
            axis_order=self.placing.order if is_like_prediction and given.axis_order else None,
            exif=given.exif,
        )
        with naming(role if path is raster else path):
            content = Content(raster, "labels")
            decide(content, replace(options, kind="labels"), False, None)
            try:
                placing, _ = self._place(content, options, is_ids=True)
            except Doubt:
                placement.require_shape(
                    content.values.shape, self.layout.image_shape, f"the {role}"
                )
                if given.axis_order is None:
                    raise
                placing, _ = self._place(
                    content, replace(options, axis_order=given.axis_order), True
                )
            placement.require_shape(placing.grid, self.layout.image_shape, f"the {role}")
            if placing.extent:
                raise ValueError("its header puts it elsewhere; resample it onto the image")
        missing = content.missing(None)
        missing = None if missing is None else placing.arranged(missing)
        return LabelFile(content, self._ids(content, placing, missing), missing)

    def write(self, path: FilePath, result: NDArray[Any]) -> None:
        """Save what `refine` returned for this pair, in the prediction's own form.

        Labels from scores get a palette, and those from a soft mask are 0 and 255.
        """
        write_raster(path, result_raster(self, result, self.missing, path))


def _either(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return pointwise(np.logical_or, (first, None), (second, None))


def _blanked(nodata: float, values: NDArray[Any]) -> NDArray[Any]:
    return np.where(is_nodata(values, nodata), np.float32(np.nan), values)


def _filled(filler: Any, axis: int | None, values: NDArray[Any], missing: NDArray[Any]) -> Any:
    return np.where(missing if axis is None else np.expand_dims(missing, axis), filler, values)


def _merged(same: NDArray[Any], ids: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isin(ids, same), same[0], ids)


def _divided(scale: float, values: NDArray[Any]) -> NDArray[np.float32]:
    return np.divide(values, scale, dtype=np.float32)


def read_sample(
    image: ImageFiles, prediction: FilePath, options: Options | Reading | None = None
) -> dict[str, Any]:
    """The arguments of `pydcrf.refine` for an image file and its prediction file."""
    return Pair(image, prediction, options).sample
