"""Where a prediction's grid lies on its image: how its shape fits, and what it covers."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of, real_array
from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import Shape, resampled, without
from pydcrf._engine import sample_positions

Extent = tuple[tuple[float, float], ...]
ExtentName = Literal["image", "pad", "letterbox"]
Placement = Extent | ExtentName | None
Positions = Sequence[NDArray[np.float64]] | None

OVER_THE_IMAGE = Fix("extent", "image", "if its pixels lie on the image's all the same")
_PIXEL_TOLERANCE = 0.1


class Fit(IntEnum):
    """How well a grid's shape suits an image's."""

    NONE = 0
    USUAL = 1  # scaled, square as from a network that takes square crops, or scaled slice by slice
    EXACT_TRANSPOSED = 2
    EXACT = 3


def is_scaled(grid: Shape, shape: Shape) -> bool:
    """Whether one factor takes every axis of `shape` to that of `grid`, up to rounding."""
    pairs = list(zip(grid, shape, strict=True))
    return max((n - 1) / size for n, size in pairs) < min((n + 1) / size for n, size in pairs)


def keeps_proportions(grid: Shape, shape: Shape) -> bool:
    """Whether `grid` is `shape` scaled, or a volume's with every slice scaled."""
    if is_scaled(grid, shape):
        return True
    return len(shape) == 3 and any(
        grid[axis] == shape[axis] and is_scaled(without(grid, axis), without(shape, axis))
        for axis in (0, 2)
    )


@lru_cache(64)
def grid_fit(grid: Shape, shape: Shape) -> Fit:
    if sorted(grid) == sorted(shape):
        return Fit.EXACT if grid == shape else Fit.EXACT_TRANSPOSED
    return Fit.USUAL if len(set(grid)) == 1 or keeps_proportions(grid, shape) else Fit.NONE


def as_extent(extent: Any) -> Placement:
    """`extent` as a name, or as one (start, stop) for each axis."""
    if extent is None:
        return None
    if isinstance(extent, str):
        return cast(ExtentName, one_of(extent, get_args(ExtentName), "extent"))
    ends = real_array(extent, "extent").astype(float)
    if ends.shape[1:] != (2,) or not np.all(np.isfinite(ends) & (ends[:, :1] < ends[:, 1:])):
        raise InputError(
            f"must be a finite (start, stop) for each axis, such as ((0, 640), (0, 640)), not "
            f"{extent!r}",
            about="extent",
        )
    return tuple((start, stop) for start, stop in ends.tolist())


def covered_shape(extent: Placement, shape: Shape) -> Shape:
    """How many of the image's pixels the scores span along each axis."""
    if not isinstance(extent, tuple) or len(extent) != len(shape):
        return shape
    return tuple(max(round(stop - start), 1) for start, stop in extent)


def covers(extent: Extent, shape: Shape) -> bool:
    """Whether the centre of every pixel lies within `extent`."""
    return len(extent) == len(shape) and all(
        start <= 0.501 and stop >= size - 0.501
        for (start, stop), size in zip(extent, shape, strict=True)
    )


def _padded(grid: Shape, shape: Shape, share_before: float) -> Extent:
    """What a grid covers if the image was scaled to fit inside it."""
    # A volume that has the grid's slices was padded slice by slice.
    across = next((axis for axis in (0, 2) if len(shape) == 3 and grid[axis] == shape[axis]), None)
    scale = max(without(tuple(np.divide(shape, grid).tolist()), across))
    spare = [0 if axis == across else n * scale - shape[axis] for axis, n in enumerate(grid)]
    return tuple(
        (-share_before * more, size + (1 - share_before) * more)
        for size, more in zip(shape, spare, strict=True)
    )


def checked_extent(extent: Placement, grid: Shape, shape: Shape) -> Extent | None:
    """What `grid` covers, which must be all of an image of `shape`; None if it is just that."""
    if isinstance(extent, str):
        if extent == "image":
            return None
        extent = _padded(grid, shape, 0.5 if extent == "letterbox" else 0)
    if extent is not None and not covers(extent, shape):
        raise InputError(
            f"is {extent}, which does not cover the image, {shape}",
            "give each axis, in array order, a start of at most 0 and a stop of at least its size",
            "crop the image",
            about="extent",
        )
    is_image = extent is None or np.allclose(extent, [(0, n) for n in shape], rtol=0, atol=0.01)
    return None if is_image else extent


def extent_between(
    image: NDArray[np.float64], other: NDArray[np.float64], shape: Shape, grid: Shape
) -> Extent | None:
    """What a grid covers of an image, by their affines from an index to that pixel's centre."""
    relative = np.linalg.solve(image, other)[: len(shape)]
    steps = relative.diagonal()
    starts = relative[:, -1] + (1 - steps) / 2
    ends = np.stack([starts, starts + steps * grid], axis=1)
    extent = tuple((start, stop) for start, stop in ends.round(3).tolist())
    skew = np.abs((relative[:, : len(shape)] - np.diag(steps)) * grid).max()
    if skew > _PIXEL_TOLERANCE or steps.min() <= 0:
        raise InputError(
            "the headers give it axes that are flipped or turned against the image's",
            "resample it onto the image",
            OVER_THE_IMAGE._replace(when="if a header is wrong"),
        )
    if np.abs(ends - [(0, size) for size in shape]).max() <= _PIXEL_TOLERANCE:
        return None
    if covers(extent, shape):
        return extent
    problem = f"the headers put it at the pixels {extent}, which do not cover the image, {shape}"
    raise InputError(problem, "resample it onto the image", OVER_THE_IMAGE)


def positions(shape: Shape, grid: Shape, extent: Extent | None, align_corners: bool) -> Positions:
    """Where the points of an image of `shape` fall on the scores; None if right on them."""
    if extent is None:
        pairs = zip(shape, grid, strict=True)
        return None if shape == grid else [sample_positions(*p, align_corners) for p in pairs]
    along = []
    for size, cells, (start, stop) in zip(shape, grid, extent, strict=True):
        offsets = np.arange(size) - start
        if align_corners:
            places = offsets * ((cells - 1) / max(stop - start - 1, 1))
        else:
            places = (offsets + 0.5) * (cells / (stop - start)) - 0.5
        along.append(places.clip(0, cells - 1))
    return along


def nearest(places: Sequence[NDArray[np.float64]]) -> list[NDArray[np.intp]]:
    """The indices at these positions. Ties go down, as a letterbox's odd row of padding is last."""
    return [np.ceil(along - 0.5 - 1e-9).astype(np.intp) for along in places]


def require_placed(grid: Shape, shape: Shape, name: str) -> None:
    """Ask where hard labels lie if their grid is no plain resizing of the image."""
    if grid == shape:
        return
    if sorted(grid) == sorted(shape):
        require_shape(grid, shape, name)
    is_filled_up = set(grid) == {max(shape)} and not is_scaled(grid, shape)
    if is_filled_up or grid_fit(grid, shape) is Fit.NONE:
        raise Doubt(
            f"{name} has the shape {grid}, which lacks the proportions of the image, {shape}",
            Fix("extent", "image", "if that was stretched"),
            Fix("extent", "letterbox", "if it was padded on both sides"),
            Fix("extent", "pad", "if at the right or bottom"),
        )


def on_the_image(labels: Any, shape: Shape, extent: Any, align_corners: bool, name: str) -> Any:
    """Hard labels of any resolution at the image's points, by nearest neighbour."""
    if extent is None:
        require_placed(labels.shape, shape, name)
    covered = checked_extent(as_extent(extent), labels.shape, shape)
    places = positions(shape, labels.shape, covered, align_corners)
    return labels if places is None else resampled(labels, nearest(places))


def require_shape(shape: Shape, image: Shape, name: str) -> None:
    """Refuse an array that does not have one value for each of the image's points."""
    if shape == image:
        return
    if shape in (image[::-1], (*image[:-2], image[-1], image[-2])):
        fix = "width and height look swapped, so transpose it"
    elif len(shape) > len(image):
        fix = "give one value per pixel, without a batch, class or colour axis"
        fix += ", or use pydcrf.refine_masks for a stack" * (name == "instance_ids")
    else:
        fix = "resize it to the image with nearest-neighbour sampling"
    raise ValueError(f"{name} has the shape {shape}, but the image has {image}; {fix}")
