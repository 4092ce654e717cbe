"""From what `refine` returned to a file's pixels. Dask arrays stay lazy throughout."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pydcrf._base.lazy import inserted, without
from pydcrf.io.colours import class_palette, unpack
from pydcrf.io.content import Content
from pydcrf.io.formats import FilePath, family_of
from pydcrf.io.formats.raster import Family, Raster
from pydcrf.io.overlay import Overlay
from pydcrf.io.reading import Reading


@dataclass(eq=False, repr=False)
class Source:
    """A prediction as it was read and laid over its image, which gives a result its form."""

    overlay: Overlay
    reading: Reading
    spacing: tuple[float, ...] | None

    def __post_init__(self) -> None:
        self.image, self.content = self.overlay.image, self.overlay.content
        self.layout = self.overlay.layout


def check_holds_probabilities(path: FilePath) -> None:
    if family_of(path) == "picture":
        raise ValueError(f"cannot write probabilities to {path}; write .npy, .tif or .nii.gz")


def result_raster(source: Source, result: Any, missing: Any, path: FilePath) -> Raster:
    """The content of the file at `path` that holds this result for the source."""
    is_labels, shape = source.reading.kind == "labels", source.layout.image_shape
    is_probs = result.dtype.kind == "f" and not (is_labels and result.shape == shape)
    if is_probs:
        check_holds_probabilities(path)
    raster = marked(source, result, missing, is_probs)
    if source.reading.options.kind == "masks":
        if result.ndim > len(shape) and family_of(path) == "picture":
            raise ValueError(
                f"cannot write a stack of masks to {path}; write .npy, .tif or .nii.gz"
            )
        is_labels = False
    if source.reading.soft_mask and not is_probs:
        raster = replace(raster, pixels=np.where(raster.pixels == 1, np.uint8(255), raster.pixels))
    elif is_labels and not is_probs:
        raster = _in_own_colours(source.content, raster)
    elif raster.pixels.dtype == np.uint8 and result.ndim == 2 and not source.reading.nnunet:
        raster = replace(raster, palette=class_palette())
    return _with_header(source, raster, family_of(path), is_labels and not is_probs)


def marked(source: Source, result: Any, missing: Any, is_probs: bool) -> Raster:
    """`result` with a value that is no class where there is no data."""
    axis = None
    if result.ndim > len(source.layout.image_shape):
        axis = source.layout.class_position or 0
    if missing is None:
        return Raster(result, channel_axis=axis)
    marker = np.float32("nan") if is_probs else _marker(source, result.dtype)
    everywhere = missing[inserted((slice(None),) * missing.ndim, axis, None)]
    return Raster(np.where(everywhere, marker, result), channel_axis=axis, nodata=marker.item())


def _marker(source: Source, dtype: np.dtype[Any]) -> Any:
    """The labels' own no-data value, or else the greatest that is no class."""
    content, axis = source.content, source.layout.class_axis
    if source.reading.kind != "labels":
        classes = 2 if axis is None else content.values.shape[axis]
        wide = np.min_scalar_type(classes)
        return wide.type(np.iinfo(wide).max - source.reading.soft_mask)
    if content.nodata is not None or content.census.has_nan:
        own = np.array(np.nan if content.nodata is None else content.nodata)
        with np.errstate(invalid="ignore"):
            if np.array_equal(own.astype(dtype), own, equal_nan=True) or dtype.kind == "f":
                return own.astype(dtype)[()]
    # Pictures and GIS tools take small values best.
    top, step = next((n for n in (255, 65_535) if n >= content.levels[-1]), 2**31 - 1), 1
    if content.packed:  # An opaque grey, so that one number names it.
        top = 2 ** (6 * dtype.itemsize) - 1
        step = top // (2 ** (2 * dtype.itemsize) - 1)
    marker = max(np.setdiff1d(top - step * np.arange(256), content.levels), default=65_535)
    return np.promote_types(dtype, np.min_scalar_type(marker)).type(marker)


def _in_own_colours(content: Content, raster: Raster) -> Raster:
    given, ids, nodata = content.raster, raster.pixels, raster.nodata
    if given.colour_axis is None:
        palette = content.palette if ids.dtype == given.pixels.dtype else None
        model = given.model if given.model == "inverted" else "bands"
        return replace(raster, palette=palette, model=model, key=given.key)
    levels = 256**given.pixels.dtype.itemsize
    if not content.packed:  # Greys that were stored as colours.
        ids = ids.astype(f"u{4 * given.pixels.dtype.itemsize}") * (1 + levels + levels**2)
    colours = unpack(ids, given.pixels.shape[given.colour_axis])
    nodata = nodata and int(nodata) % levels
    return Raster(colours, channel_axis=ids.ndim, model="RGB", key=given.key, nodata=nodata)


def _with_header(source: Source, raster: Raster, family: Family, is_like_given: bool) -> Raster:
    raster, files = _in_stored_order(source, raster, family)
    given, pixels = source.content.raster, raster.pixels
    header: Any = "probs" if pixels.dtype.kind == "f" else "labels"
    if family != "array":
        header = _header_among(files[::-1] if is_like_given else files, family)
    elif given.family == "array" and (is_like_given or (given.is_nnunets and header == "probs")):
        kept = (slice(None) if a in source.layout.axes else None for a in range(given.pixels.ndim))
        pixels, header = pixels[*kept], given.header or "labels"  # With its axes of length 1.
    places = (each.place for each in files if each.place)
    place = next((each for each in places if each.is_on_map == (family != "scan")), None)
    return replace(raster, pixels=pixels, place=place, header=header)


def _in_stored_order(source: Source, raster: Raster, family: Family) -> tuple[Raster, list[Raster]]:
    """The axes in the prediction's order if in its format, and the files that still lie alike."""
    given, order = source.content.raster, source.overlay.order
    pixels, axis, spacing = raster.pixels, raster.band_axis, source.spacing
    files = [source.image, given] if source.overlay.on_the_points else [source.image]
    if family == given.family and list(order) != sorted(order):
        back, spatial = np.argsort(order), without(tuple(range(pixels.ndim)), axis)
        pixels = pixels.transpose(inserted(tuple(spatial[a] for a in back), axis, axis or 0))
        spacing, files = spacing and tuple(spacing[a] for a in back), files[1:]
    if family == given.family and given.turned:
        pixels = np.flip(pixels, given.turned.flipped)
    return replace(raster, pixels=pixels, spacing=spacing), files


def _header_among(files: list[Raster], family: Family) -> Any:
    headers = [each.header for each in files if each.family == family and each.header]
    if family == "tiff":  # Whichever file knows the size of a pixel passes it on.
        headers.sort(key=lambda header: header.pixel_size is None)
    return next(iter(headers), None)
