"""A file of labels or scores, laid over its image."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import InputError
from pydcrf._base.lazy import Shape, inserted, pointwise, rearranged, resampled, without
from pydcrf.inputs import placement
from pydcrf.inputs.axes import Known, class_total, find_layout
from pydcrf.inputs.placement import OVER_THE_IMAGE, Extent
from pydcrf.io import axis_order
from pydcrf.io.census import blanked, filled, find_missing, pieces
from pydcrf.io.content import Content
from pydcrf.io.formats.raster import Raster
from pydcrf.io.reading import Options, Reading
from pydcrf.utils import PROBABILITY_RANGE


class Overlay:
    """Where `content` lies on an image, which got the EXIF orientation `turn`.

    Attributes
    ----------
    order
        The axis of the file's grid that runs along each axis of the image.
    grid, values
        The file's spatial shape and its values, in the image's order.
    known_values
        Its values in the file's order, with NaN for scores without data.
    total
        What its classes sum to, if they do.
    missing
        The image's points for which it has no data; None if it marks none.
    """

    def __init__(self, image: Raster, turn: int, content: Content, options: Options) -> None:
        self.image, self.content = image, content
        low, high, levels = content.census[:3]
        self.known_values = values = blanked(content.values, not content.are_ids and content.nodata)
        is_signed = low < PROBABILITY_RANGE[0] * max(high, 1) and levels is None
        kind = options.value_kind or ("logits" if is_signed else "probs")
        kind = "labels" if content.are_ids else kind
        layout = find_layout(image.pixels, values, kind, _known(image, content, options))
        if layout.class_axis is not None and values.shape[layout.class_axis] == 1:
            layout = layout._replace(
                axes=without(layout.axes, layout.class_position), class_axis=None
            )
        self.layout, axis = layout, layout.class_position
        self.total = None if layout.class_axis is None else class_total(values, layout.class_axis)
        self.order, self.extent = _place(
            image, turn, content.raster, layout.grid, layout.image_shape, options
        )
        self.grid = tuple(layout.grid[a] for a in self.order)
        self.on_the_points = self.grid == layout.image_shape and self.extent is None
        spatial = tuple(without(layout.axes, axis)[a] for a in self.order)
        self.values = rearranged(content.values, inserted(spatial, axis, layout.class_axis or 0))
        valid = (
            None if content.raster.valid is None else rearranged(content.raster.valid, self.order)
        )
        self.missing = self._blank = find_missing(
            self.values, axis, content.nodata, content.census.has_nan, valid
        )
        places = placement.positions(
            layout.image_shape, self.grid, self.extent, options.align_corners
        )
        if self.missing is not None and places:
            self.missing = resampled(self.missing, placement.nearest(places))

    def ids(self, name: str) -> Any:
        """An id for each point of the image. No-data is no class, so it gets one that is there."""
        if self.extent:
            problem = f"{name} covers more than the image, by the headers or the extent"
            raise InputError(problem, "resample it onto the image", OVER_THE_IMAGE)
        placement.require_shape(self.grid, self.layout.image_shape, name)
        return self._filled(self.values, self.content.levels[:1])

    def placed_ids(self, options: Options) -> Any:
        """`ids`, from any resolution."""
        ids, shape = self._filled(self.values, self.content.levels[:1]), self.layout.image_shape
        extent = self.extent or options.extent
        return placement.on_the_image(ids, shape, extent, options.align_corners, "the prediction")

    def holds_hard_masks(self) -> bool:
        """Whether each map has one whole value besides zero, such as 1, 255 or its own id."""
        census, axis = self.content.census, self.layout.class_position
        if census.levels is None or census.low < 0 or self.content.raster.lossy:
            return False
        ids: Any = 0
        for piece in pieces(
            self._filled(self.values, census.levels.dtype.type(0)), whole_axis=axis
        ):
            maps = piece[None] if axis is None else np.moveaxis(piece, axis, 0)
            maps = maps.reshape(len(maps), -1)
            ids = np.where(ids, ids, maps.max(axis=1, keepdims=True))
            if np.any((maps != 0) & (maps != ids)):
                return False
        return True

    def scores(self, reading: Reading) -> Any:
        """Logits, or probabilities up to 1. No-data gets even odds, which favour no class."""
        values, axis = self.values, self.layout.class_position
        if reading.scale != 1 or reading.options.scale or reading.hard_masks:
            values = pointwise(partial(_divided, reading.scale), (values, axis), axis=axis)
        classes = 2 if axis is None else values.shape[axis]
        filler = 0 if reading.kind == "logits" or reading.hard_masks else 1 / classes
        return self._filled(values, np.float32(filler))

    def _filled(self, values: Any, filler: Any) -> Any:
        axis = self.layout.class_position
        if self._blank is None:
            return values
        return pointwise(
            partial(filled, filler, axis), (values, axis), (self._blank, None), axis=axis
        )


def _known(image: Raster, content: Content, options: Options) -> Known:
    is_stated = options.class_axis is None and isinstance(content.raster.channel_axis, int)
    are_arrays = image.family == content.raster.family == "array"
    return Known(
        options.channel_axis_of(image),
        content.band_axis if is_stated else options.class_axis,
        options.extent,
        is_volume=not are_arrays or options.spacing is not None or options.channel_axis is None,
        are_channels_said=options.channel_axis != "auto",
        from_files=True,
        is_one_map=content.census.levels is not None or content.raster.channel_axis is None,
        are_whole=content.census.levels is not None,
        named_channel_axis=image.named_axis,
        named_class_axis=content.band_axis,
    )


def _place(
    image: Raster, turn: int, other: Raster, grid: Shape, shape: Shape, options: Options
) -> tuple[Shape, Extent | None]:
    """The order of the axes and the extent: as given, as stated, or as the shapes prove."""
    order = tuple(range(len(shape)))
    extent = options.extent
    span, families = placement.covered_shape(extent, shape), {image.family, other.family}
    is_nnunet = image.family == "scan" and other.is_nnunets
    if other.turned is not None:
        order = other.turned.order
    elif options.axis_order is not None:
        order = axis_order.checked_order(options.axis_order, len(shape))
    elif turn in range(2, 9) and not options.exif:
        axis_order.require_upright(grid, shape, turn)
    elif options.extent is None and _are_placed(image, other, len(shape)):
        return order, header_extent(image, other, shape, grid)
    elif is_nnunet and (grid != span or grid == span[::-1]):
        order = order[::-1]
    else:
        order = axis_order.find_order(grid, span, "scan" in families and len(families) == 2)
    turned = tuple(grid[axis] for axis in order)
    is_stretched = not placement.keeps_proportions(turned, shape)
    if is_stretched and options.extent is None and (is_nnunet or families == {"scan"}):
        problem = f"its grid, {grid}, may be a crop of the image, {shape}, and nothing places it"
        raise InputError(problem, "resample it onto the image", OVER_THE_IMAGE)
    return order, placement.checked_extent(extent, turned, shape)


def _are_placed(image: Raster, other: Raster, rank: int) -> bool:
    if not (image.place and other.place) or image.place.is_on_map != other.place.is_on_map:
        return False
    is_usable = np.linalg.det(image.place.affines[0]) and np.linalg.det(other.place.affines[0])
    return bool(is_usable) and not other.place.is_default and rank < len(image.place.affines[0])


def header_extent(image: Raster, other: Raster, shape: Shape, grid: Shape) -> Extent | None:
    """What `other` covers by the two headers; None if that is the image, or they don't say."""
    if not (image.place and other.place and _are_placed(image, other, len(shape))):
        return None
    ours, theirs = image.place.system, other.place.system
    if ours and theirs and ours != theirs:
        names = [":".join(each.to_authority() or ["a custom system"]) for each in (theirs, ours)]
        problem = f"it is in {names[0]}, and the image in {names[1]}"
        raise InputError(problem, "resample it onto the image", OVER_THE_IMAGE)
    # A program that made the prediction used one of the image's affines, and wrote that one.
    extents, errors = [], []
    for affines in product(image.place.affines, other.place.affines):
        try:
            extents.append(placement.extent_between(*affines, shape, grid))
        except (InputError, np.linalg.LinAlgError) as error:
            errors.append(error)
    if not extents:
        raise errors[0]
    return None if None in extents else extents[0]


def _divided(scale: float, values: NDArray[Any]) -> NDArray[np.float32]:
    return np.divide(values, scale, dtype=np.float32).clip(0, 1)
