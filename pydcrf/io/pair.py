"""An image file and its prediction file, read into the arguments of `refine`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import widths
from pydcrf._base.errors import Doubt, Fix, InputError, naming
from pydcrf._base.lazy import pointwise, without
from pydcrf.inputs.lookalikes import ask_about_objects
from pydcrf.inputs.placement import covered_shape, keeps_proportions, require_placed
from pydcrf.io.axis_order import spell_order
from pydcrf.io.census import find_missing, is_nodata, pieces, scan_pieces, with_slope_applied
from pydcrf.io.colours import TRANSPARENT
from pydcrf.io.content import Content
from pydcrf.io.formats import FilePath, read_raster, write_raster
from pydcrf.io.formats.arrays import Role
from pydcrf.io.formats.raster import Raster
from pydcrf.io.images import open_image, upright
from pydcrf.io.meaning import decide, hard_masks, refuse_ids_as_masks
from pydcrf.io.nnunet import turned_back
from pydcrf.io.overlay import Overlay
from pydcrf.io.reading import Options, Reading, given_options
from pydcrf.io.results import Source, result_raster
from pydcrf.objects.instances import background_among

ImageFiles = FilePath | Sequence[FilePath]
# The no-data values that are also the usual ids of a mask.
_CLASS_LIKE = (0, 1, 255)


class Pair(Source):
    """An image and its prediction, read from disk.

    Parameters
    ----------
    image, prediction
        Paths. The image may be several, one for each band.
    options
        What is known about the files, or the `Reading` that `survey` took of their folder, which
        settles only what these files leave open.
    lazy
        Whether to leave large arrays on disk, for `refine_tiled` to read tile by tile.

    Attributes
    ----------
    sample : dict
        The arguments for `pydcrf.refine`, for `pydcrf.refine_masks` or, with the ids
        as `labels`, for `pydcrf.refine_instances`.
    reading : Reading
        How the prediction was read.
    missing : array or None
        The pixels for which either file has no data.

    Examples
    --------
    >>> np.save("image.npy", np.repeat([[0, 0, 0, 255, 255, 255, 255, 255]], 8, axis=0))
    >>> np.save("scores.npy", [[-1.5, 1.5]] * 2)
    >>> pair = pydcrf.io.Pair("image.npy", "scores.npy")
    >>> pair.write("refined.png", pydcrf.refine(**pair.sample))
    """

    def __init__(
        self,
        image: ImageFiles | Raster,
        prediction: FilePath | Raster,
        options: Options | Reading | None = None,
        lazy: bool = False,
    ) -> None:
        usual = options if isinstance(options, Reading) else None
        given = given_options(options)
        self._lazy = lazy
        stored = image if isinstance(image, Raster) else open_image(image, lazy)
        self.image: Raster = upright(stored, given.exif)
        self._stored, self._exif, self._kind = stored, given.exif, given.kind
        if isinstance(prediction, Raster):
            raster = prediction
        else:
            raster = read_raster(prediction, "prediction", given.key, lazy)
            if given.axis_order in (None, "ras"):
                raster = turned_back(raster, prediction, self.image, given.axis_order == "ras")
        if given.channel_axis is None and raster.named_axis == 0:  # Three slices are no colours.
            raster = replace(raster, model="bands")
        overlay, reading = self._settle(raster, _of_values(given, raster), usual)
        rank = len(overlay.layout.image_shape)
        stated = self.image.spacing, raster.spacing if overlay.on_the_points else None
        spacing = next((s for s in stated if s and len(s) == rank), None)
        if given.spacing is not None:
            spacing = widths(given.spacing, rank, "spacing")
        super().__init__(overlay, reading, spacing)
        self.missing = _either(overlay.missing, _blank_in_image(overlay))
        self.reading = replace(reading, options=given, notes=self._notes(given))
        self.sample = {
            "image": self.image.pixels,
            "channel_axis": self.layout.channel_axis,
            "value_range": given.value_range,
            "spacing": self.spacing or (1.0,) * rank,  # It also says that this is no batch.
            "mask": self._taking_part(given.mask),
            "confidence": given.confidence,
            **(
                self._labels()
                if reading.kind == "labels" and given.kind != "masks"
                else self._scores()
            ),
        }

    def _settle(
        self, raster: Raster, options: Options, usual: Reading | None
    ) -> tuple[Overlay, Reading]:
        """Read the prediction as it would be alone. Its folder answers what that leaves open."""
        try:
            overlay = self._overlay(_as_told(raster, options), options)
            layout, axis = overlay.layout, overlay.layout.class_axis
            reading = _reading_of(overlay, options, are_masks=self._kind == "masks")
            _check_labels(overlay, reading, self.image)
            if reading.kind == "logits" and not options.kind and options.class_axis is None:
                ask_about_objects(overlay.known_values, layout, scan_pieces, Fix("kind", "logits"))
            if reading.kind == "labels" and options.nodata == "auto":
                _ask_about_lost_class(overlay)
        except Doubt as doubt:
            if usual is None:
                raise
            return self._settle(raster, usual.settling(doubt, options), usual)
        if usual and usual.soft_mask and reading.could_be_soft:
            scale = max(usual.scale, overlay.content.census.high)
            return self._settle(raster, replace(options, scale=scale), usual)
        return overlay, replace(
            reading,
            class_axis=-1 if axis == layout.axes[-1] else axis,
            axis_order=spell_order(overlay.order),
            channel_axis=layout.channel_axis and -1,
            volume=len(layout.image_shape) == 3,
            nnunet=raster.is_nnunets,
            nodata=raster.nodata if raster.nodata in _CLASS_LIKE else None,
        )

    def _overlay(self, raster: Raster, options: Options) -> Overlay:
        turn = self._stored.orientation
        if raster.orientation != turn or self._exif != "ignore":  # With one tag, both turn alike.
            raster, turn = upright(raster), 1 if raster.orientation == turn else turn
        return Overlay(self.image, turn, Content(raster, options.value_kind), options)

    def _taking_part(self, path: FilePath | None) -> Any:
        left_out = self.missing
        if path is not None:
            mask = self.read_beside(path, "mask")
            zeros = _zeros_of(mask.content)
            is_zero = pointwise(partial(np.isin, test_elements=zeros), (mask.ids("the mask"), None))
            left_out = _either(_either(left_out, mask.missing), is_zero)
        return None if left_out is None else pointwise(np.logical_not, (left_out, None))

    def _labels(self) -> dict[str, Any]:
        given = self.reading.options
        ids, ignored = self.overlay.placed_ids(given), self.content.ids_of(self.reading.ignore)
        if len(ignored) > 1:
            ids = pointwise(partial(_merged, ignored), (ids, None))
        sample = {"labels": ids, "ignore": int(ignored[0]) if len(ignored) else None}
        if given.kind == "instances":
            sample["background"] = background_among(self.content.levels, given.background)
        return sample

    def _scores(self) -> dict[str, Any]:
        values, axis = self.overlay.scores(self.reading), self.layout.class_position
        return {
            "masks" if self.reading.hard_masks else self.reading.kind: values,
            "class_axis": axis,
            "extent": self.overlay.extent or tuple((0, size) for size in self.layout.image_shape),
            "align_corners": self.reading.options.align_corners,
        }

    def _notes(self, given: Options) -> tuple[str, ...]:
        order, extent, grid = self.overlay.order, self.overlay.extent, self.overlay.grid
        is_stretched = not keeps_proportions(grid, covered_shape(extent, self.layout.image_shape))
        notes = {
            f"with its axes in the order {order}": spell_order(order) != "same",
            "placed by the headers": extent and not given.extent,
            "stretched to the image's proportions": is_stretched,
            "leaving out the pixels without data": self.missing is not None,
        }
        return tuple(note for note, applies in notes.items() if applies)

    def read_beside(self, path: FilePath | Raster, role: Role) -> Overlay:
        """More labels for this image. Their axes run as the image's or the prediction's do."""
        raster = path if isinstance(path, Raster) else read_raster(path, role, lazy=self._lazy)
        given = self.reading.options
        order = self.overlay.order if raster.family == self.content.raster.family else None
        if raster is path or raster.family == self.image.family or self.content.raster.turned:
            order = None
        options = Options(
            "labels",
            None,
            channel_axis=self.layout.channel_axis,
            spacing=(1.0,),
            extent="image" if given.extent == "image" else None,
            axis_order="same" if raster is path else order,
            exif=given.exif,
        )
        with naming(f"the {role}" if raster is path else path):
            if role == "mask" and raster.pixels.dtype.kind == "f":
                raster = replace(raster, pixels=pointwise(np.sign, (raster.pixels, None)))
            try:
                overlay = self._overlay(raster, options)
                decide(overlay.content, options, False, None)
            except InputError as error:  # The flags that it names are the prediction's.
                raise InputError(
                    error.problem, "save it as plain ids on the image's pixels"
                ) from None
        return overlay

    def write(self, path: FilePath, result: NDArray[Any]) -> None:
        """Save what `refine` returned for this pair, in the prediction's own form.

        Labels from scores get a palette, and those from a soft mask are 0 and 255.
        """
        write_raster(path, result_raster(self, result, self.missing, path))


def _as_told(raster: Raster, options: Options) -> Raster:
    """The prediction with its own no-data value and scale, unless the options override them."""
    if options.nodata != "auto" or options.ignore == raster.nodata:
        raster = replace(raster, nodata=None if options.nodata == "auto" else options.nodata)
    is_as_stored = options.scale is not None or options.value_kind == "labels"
    return raster if is_as_stored else with_slope_applied(raster)


def _blank_in_image(overlay: Overlay) -> Any:
    image, pixels, axis = overlay.image, overlay.image.pixels, overlay.layout.channel_axis
    has_nan = pixels.dtype.kind == "f" and any(np.isnan(p.min()) for p in pieces(pixels))
    missing = find_missing(pixels, axis, image.nodata, has_nan, image.valid)
    if missing is not None and axis is not None and all(p.all() for p in pieces(missing)):
        _refuse_empty_bands(pixels, axis, image.nodata)
    return missing


def _ask_about_lost_class(overlay: Overlay) -> None:
    """A mask often inherits its image's no-data value, which then hides one of its two classes."""
    nodata = overlay.content.raster.nodata
    if len(overlay.content.levels) > 1 or nodata is None or nodata not in _CLASS_LIKE:
        return
    hidden = overlay.missing
    if (blank := _blank_in_image(overlay)) is not None:
        hidden = pointwise(np.greater, (hidden, None), (blank, None))
    if any(piece.any() for piece in pieces(hidden)):
        raise Doubt(
            f"its no-data value, {nodata:g}, leaves only one class",
            Fix("nodata", None, f"if {nodata:g} is a class"),
            Fix("nodata", int(nodata), "if those pixels have no data"),
        )


def _of_values(options: Options, raster: Raster) -> Options:
    """`options` with what masks and instances imply about the numbers."""
    if options.kind == "masks" and raster.pixels.dtype.kind != "f":
        return replace(options, kind="probs")
    return replace(options, ignore=None) if options.kind == "instances" else options


def _reading_of(overlay: Overlay, options: Options, are_masks: bool) -> Reading:
    content, has_classes = overlay.content, overlay.layout.class_axis is not None
    if are_masks and not options.scale:
        if overlay.holds_hard_masks():
            return hard_masks(content, options, has_classes)
        refuse_ids_as_masks(content, has_classes)
    return decide(content, options, has_classes, overlay.total)


def _check_labels(overlay: Overlay, reading: Reading, image: Raster) -> None:
    content, shape = overlay.content, overlay.layout.image_shape
    is_hard = reading.kind == "labels" or reading.hard_masks
    if is_hard and not (overlay.extent or reading.options.extent):
        try:
            require_placed(overlay.grid, shape, "it")
        except Doubt as doubt:
            as_soft = [Fix("kind", "probs", "if it is a soft mask")] * (not content.are_ids)
            raise Doubt(*doubt.args, *([] if reading.hard_masks else as_soft)) from None
    are_planes = content.raster.named_axis == image.named_axis == 0 and content.packed
    if are_planes and reading.options.channel_axis == "auto":
        raise Doubt(
            "both files have a few planes, which may be colours or slices",
            Fix("channel_axis", None, "for slices"),
            Fix("channel_axis", 0, "for colours"),
        )


def _refuse_empty_bands(pixels: Any, axis: int, nodata: float | None) -> None:
    """Such a band would leave every point out. An image with no data at all is just empty."""
    others = without(tuple(range(pixels.ndim)), axis)
    is_empty = np.all(
        [is_nodata(piece, nodata).all(others) for piece in pieces(pixels, axis)], axis=0
    )
    if is_empty.any() and not is_empty.all():
        raise InputError(
            f"band {is_empty.argmax() + 1} of the image has no data at any pixel",
            "save the image without it",
        )


def _zeros_of(mask: Content) -> list[Any]:
    """The ids that a mask leaves out: what is clear, and black too unless that is all it shows."""
    clear = mask.ids_of(TRANSPARENT).tolist()
    if not clear:
        return [0]
    black = mask.ids_of((0, 0, 0)).tolist()
    return clear if len({*clear, *black}) == len(mask.levels) else clear + black


def _either(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return pointwise(np.logical_or, (first, None), (second, None))


def _merged(same: NDArray[Any], ids: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isin(ids, same), same[0], ids)


def read_sample(
    image: ImageFiles, prediction: FilePath, options: Options | Reading | None = None
) -> dict[str, Any]:
    """The arguments of `pydcrf.refine` for an image file and its prediction file.

    Parameters
    ----------
    image, prediction : str or path
        The files. The image may be several, one for each band.
    options : Options or Reading, optional
        What is known about the files.

    Examples
    --------
    >>> np.save("image.npy", np.repeat([[0, 0, 0, 255, 255, 255, 255, 255]], 8, axis=0))
    >>> np.save("scores.npy", [[-1.5, 1.5]] * 2)
    >>> pydcrf.refine(**pydcrf.io.read_sample("image.npy", "scores.npy")).shape
    (8, 8)
    """
    return Pair(image, prediction, options).sample
