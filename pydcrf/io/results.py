"""From what `refine` returned to a file's pixels. Dask arrays stay lazy throughout."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pydcrf._base.lazy import inserted, without
from pydcrf.io.colours import class_palette, unpack
from pydcrf.io.formats import FilePath, family_of
from pydcrf.io.formats.raster import Raster

if TYPE_CHECKING:
    from pydcrf.io.pair import Pair


def check_holds_probabilities(path: FilePath) -> None:
    if family_of(path) == "picture":
        raise ValueError(f"cannot write probabilities to {path}; write .npy, .tif or .nii.gz")


def result_raster(pair: "Pair", result: Any, missing: Any, path: FilePath) -> Raster:
    """The content of the file at `path` that holds this result for the pair."""
    is_labels, shape = pair.reading.kind == "labels", pair.layout.image_shape
    is_probs = result.dtype.kind == "f" and not (is_labels and result.shape == shape)
    if is_probs:
        check_holds_probabilities(path)
    raster = marked(pair, result, missing, is_probs)
    if pair.reading.soft_mask and not is_probs:
        raster = replace(raster, pixels=np.where(raster.pixels == 1, np.uint8(255), raster.pixels))
    elif is_labels and not is_probs:
        raster = _in_own_colours(pair, raster)
    elif raster.pixels.dtype == np.uint8 and len(shape) == 2:
        raster = replace(raster, palette=class_palette())
    return _with_header(
        pair, raster, path, is_own_form=is_labels and not is_probs, is_probs=is_probs
    )


def marked(pair: "Pair", result: Any, missing: Any, is_probs: bool) -> Raster:
    """`result` with a value that is no class where there is no data."""
    axis = None
    if is_probs and result.ndim > len(pair.layout.image_shape):
        axis = pair.layout.class_position or 0
    if missing is None:
        return Raster(result, channel_axis=axis)
    if is_probs:
        everywhere = inserted((slice(None),) * missing.ndim, axis, None)
        return Raster(
            np.where(missing[everywhere], np.float32("nan"), result),
            channel_axis=axis,
            nodata=np.nan,
        )
    marker = _marker(pair, result.dtype)
    return Raster(np.where(missing, marker, result), channel_axis=None, nodata=marker.item())


def _marker(pair: "Pair", dtype: np.dtype[Any]) -> Any:
    """The labels' own no-data value, or else the greatest that is no class."""
    content, axis = pair.content, pair.layout.class_axis
    if pair.reading.kind != "labels":
        classes = 2 if axis is None else content.values.shape[axis]
        wide = np.min_scalar_type(classes)
        return wide.type(np.iinfo(wide).max - pair.reading.soft_mask)
    if dtype.kind == "f":
        return dtype.type(np.nan if content.nodata is None else content.nodata)
    limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
    if content.nodata is not None and limits.min <= content.nodata <= limits.max:
        return limits.dtype.type(content.nodata)
    top, step = int(limits.max), 1
    if content.packed:  # An opaque grey, so that one number names it.
        top = 2 ** (6 * dtype.itemsize) - 1
        step = top // (2 ** (2 * dtype.itemsize) - 1)
    free = np.setdiff1d(top - step * np.arange(256, dtype=limits.dtype), content.levels)
    return limits.dtype.type(free[-1]) if free.size else np.uint16(65_535)


def _in_own_colours(pair: "Pair", raster: Raster) -> Raster:
    content, ids = pair.content, raster.pixels
    given, axis = content.raster, content.raster.colour_axis
    raster = replace(
        raster, key=given.key, model=given.model if given.model == "inverted" else "bands"
    )
    if axis is None:
        return replace(raster, palette=content.palette if ids.dtype == np.uint8 else None)
    count, nodata = given.pixels.shape[axis], raster.nodata
    if not content.packed:
        ids = ids.astype(f"u{4 * given.pixels.dtype.itemsize}") * (
            0x010101 if given.pixels.dtype == np.uint8 else 0x000100010001
        )
    elif nodata is not None:
        nodata = int(nodata) % 256**given.pixels.dtype.itemsize
    return replace(
        raster, pixels=unpack(ids, count), channel_axis=ids.ndim, model="RGB", nodata=nodata
    )


def _with_header(
    pair: "Pair", raster: Raster, path: FilePath, is_own_form: bool, is_probs: bool
) -> Raster:
    """In the prediction's format it has that file's order of axes; in any other, the image's."""
    family, image, given, placing = family_of(path), pair.image, pair.content.raster, pair.placing
    pixels, axis, spacing = raster.pixels, raster.band_axis, pair.spacing
    sources = [image, given] if placing.on_the_points else [image]
    if spacing is not None:
        spacing = tuple(np.broadcast_to(spacing, len(placing.order)).tolist())
    if family == given.family and placing.order != tuple(sorted(placing.order)):
        back = np.argsort(placing.order).tolist()
        spatial = without(tuple(range(pixels.ndim)), axis)
        pixels = pixels.transpose(inserted(tuple(spatial[a] for a in back), axis, axis or 0))
        spacing, sources = spacing and tuple(spacing[a] for a in back), sources[1:]
    if family == "array" and is_own_form and axis is None:
        kept = without(placing.layout.axes, placing.layout.class_position)
        pixels = (
            pixels[tuple(slice(None) if a in kept else None for a in range(given.pixels.ndim))]
            if given.family == "array"
            else pixels
        )
    sources = [source for source in sources if source.family == family]
    header = next((source.header for source in sources[:: -1 if is_own_form else 1]), None)
    if family == "array":
        header = (is_own_form and given.family == family and given.header) or (
            "probs" if is_probs else "labels"
        )
    place = next((source.place for source in sources if source.place), None)
    return replace(
        raster, pixels=pixels, family=family, spacing=spacing, place=place, header=header
    )
