"""How a file lies on its image: its axes, and the place that the headers give it."""

from typing import Any, NamedTuple

import numpy as np

from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import Shape, inserted, rearranged, without
from pydcrf.io.formats.arrays import NNUNET_KEYS
from pydcrf.io.formats.raster import Raster
from pydcrf.io.reading import Options
from pydcrf.refinement import placement
from pydcrf.refinement.axes import Layout
from pydcrf.refinement.placement import Extent, is_scaled, keeps_proportions

_OVER_THE_IMAGE = Fix("extent", "image", "if it covers just the image all the same")
_PIXEL_TOLERANCE = 0.1


class Placing(NamedTuple):
    """A file's `layout`, the axis of its grid along each of the image's, and what it covers."""

    layout: Layout
    order: Shape
    extent: Extent | None

    @property
    def grid(self) -> Shape:
        return tuple(self.layout.grid[axis] for axis in self.order)

    @property
    def on_the_points(self) -> bool:
        return self.grid == self.layout.image_shape and self.extent is None

    def arranged(self, array: Any, with_classes: bool = True) -> Any:
        """The file's array in the image's order, or one like it that lacks the class axis."""
        layout = self.layout
        spatial = without(layout.axes, layout.class_position)
        axes = tuple(spatial[axis] for axis in self.order)
        if layout.class_axis is None:
            return rearranged(array, axes)
        if with_classes:
            return rearranged(array, inserted(axes, layout.class_position, layout.class_axis))
        return rearranged(array, [axis - (axis > layout.class_axis) for axis in axes])


def place(image: Raster, other: Raster, layout: Layout, options: Options, turn: int) -> Placing:
    """Settle the order and the extent. `turn` is the EXIF orientation that the image got."""
    grid, shape = layout.grid, layout.image_shape
    given = None if isinstance(options.extent, str) else options.extent
    are_placed = options.extent is None and _are_placed(image, other, len(shape))
    span = placement.covered_shape(given, shape)
    is_nnunet = other.family == "array" and other.header in NNUNET_KEYS and image.family == "nifti"
    if options.axis_order is not None:
        order = placement.checked_order(options.axis_order, len(shape))
    elif turn != 1 and not options.exif:
        order = _check_exif(grid, shape, turn)
    elif are_placed:
        order = tuple(range(len(shape)))
    elif is_nnunet and (grid != span or grid == span[::-1]):
        order = tuple(reversed(range(len(shape))))
    else:
        may_be_reversed = (image.family == "nifti") != (other.family == "nifti") and len(shape) == 3
        order = placement.find_order(grid, span, may_be_reversed)
    placing = Placing(layout, order, placement.checked_extent(given, shape))
    if are_placed and options.axis_order is None:
        return placing._replace(extent=_extent_of(image, other, grid, shape))
    is_volume_pair = is_nnunet or image.family == other.family == "nifti"
    if is_volume_pair and options.extent is None and not keeps_proportions(placing.grid, shape):
        raise InputError(
            f"its grid, {placing.grid}, is not the image's, {shape}, and nothing tells where it lies",
            "resample it onto the image",
            _OVER_THE_IMAGE,
        )
    return placing


def _check_exif(grid: Shape, shape: Shape, turn: int) -> Shape:
    as_displayed, as_stored = (
        is_scaled(grid, shape),
        is_scaled(grid, shape[::-1] if turn > 4 else shape),
    )
    if as_displayed and not as_stored:
        return 0, 1
    fits = "only its unrotated pixels" if as_stored and not as_displayed else "it either way"
    raise Doubt(
        f"the photograph's EXIF orientation turns it, and the prediction fits {fits}",
        Fix(
            "exif", "ignore", "if it was made on the pixels as stored, as PIL.Image.open gives them"
        ),
        *[Fix("exif", "apply", "if on the photograph as displayed")]
        * (as_displayed or not as_stored),
    )


def _are_placed(image: Raster, other: Raster, rank: int) -> bool:
    if image.place is None or other.place is None or image.family != other.family:
        return False
    ours, theirs = image.place.affine, other.place.affine
    # Scripts often save a mask with a placeholder affine.
    if ours is None or theirs is None or np.array_equal(theirs, np.eye(4)):
        return False
    return rank < len(ours) and bool(np.linalg.det(ours))


def _extent_of(image: Raster, other: Raster, grid: Shape, shape: Shape) -> Extent | None:
    """What `other` covers, in the image's pixels, by their headers."""
    ours: Any = image.place
    theirs: Any = other.place
    relative = np.linalg.solve(ours.affine, theirs.affine)[: len(shape)]
    steps = relative.diagonal()
    starts = relative[:, -1] + (1 - steps) / 2
    ends = np.stack([starts, starts + steps * grid], axis=1)
    extent = tuple((start, stop) for start, stop in ends.round(3).tolist())
    skew = np.abs((relative[:, : len(shape)] - np.diag(steps)) * grid).max()
    if None not in (ours.system, theirs.system) and ours.system != theirs.system:
        problem = f"use the coordinate systems EPSG:{ours.system} and EPSG:{theirs.system}"
    elif skew > _PIXEL_TOLERANCE or steps.min() <= 0:
        problem = "give it axes that are flipped or turned against the image's"
    elif np.abs(ends - [(0, size) for size in shape]).max() <= _PIXEL_TOLERANCE:
        return None
    elif placement.covers(extent, shape):
        return extent
    else:
        problem = f"put it at the pixels {extent}, which do not cover the image, {shape}"
    raise InputError(f"the headers {problem}", "resample it onto the image", _OVER_THE_IMAGE)


def require_same_points(image: Raster, other: Raster, name: str) -> None:
    """Refuse a file that does not have the image's shape and place."""
    placement.require_shape(other.pixels.shape, image.pixels.shape, name)
    shape = without(image.pixels.shape, image.band_axis)
    if _are_placed(image, other, len(shape)) and _extent_of(image, other, shape, shape):
        raise ValueError(f"{name} lies elsewhere by its header; resample it onto the image")
