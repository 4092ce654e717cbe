"""TIFF images, volumes and score stacks, through tifffile."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from pydcrf._base.lazy import Lazy, Shape, Window, pointwise, rearranged, windows
from pydcrf.io.formats.arrays import mapped
from pydcrf.io.formats.raster import Raster, full_palette
from pydcrf.io.formats.tiff_tags import NODATA, place_of, spacing_of, volume_options

_MODELS: dict[int, Any] = {0: "inverted", 2: "RGB", 5: "CMYK", 6: "YCbCr", 8: "LAB"}
_SEGMENT_SIDE = 512
_SLAB_BYTES = 2**28
_BIG_TIFF_BYTES = 2**31


class TiffHeader(NamedTuple):
    """The tags that a result keeps."""

    resolution: dict[str, Any] = {}  # noqa: RUF012 (arguments of `imwrite`, never changed)
    unit: str | None = None
    is_ome: bool = False
    description: str = ""  # ImageJ's or OME's; true only of an array of this shape and dtype
    described: tuple[Shape, np.dtype[Any]] | None = None


def read(path: Path) -> Raster:
    """The file's first series, or all its pages if each was saved as its own series."""
    with tifffile.TiffFile(path) as file:
        parts, page = _parts(file, masks=False), file.pages.first
        pixels = _pixels(path, parts, masks=False)
        axes = parts[0].axes.rjust(pixels.ndim, "Z")
        axis = next((axes.index(name) for name in "SC" if name in axes), None)
        # tifffile names the first axis of any plain stack "C", and one of 3 or 4 planes "S".
        is_default = "C" in axes or (file.is_shaped and not axes.endswith("S"))
        is_stack = "Z" in axes and (file.is_imagej or file.is_ome)
        spacing, unit = spacing_of(file) if pixels.ndim > 2 else (None, None)
        model, is_jpeg = _MODELS.get(page.photometric, "bands"), page.compression == 7
        masks, nodata = _parts(file, masks=True), page.tags.valueof(NODATA)
        valid, place = _pixels(path, masks, masks=True) if masks else None, place_of(page)
        if model == "bands" and axis is not None and any(page.extrasamples[-1:]):
            if page.samplesperpixel == 2 and pixels.dtype.kind == "u" and not place:
                model = "RGB"  # Grey with alpha, as in a PNG.
            else:  # As GDAL marks the points that have data.
                pixels, valid, axis = _without_alpha(pixels, axis)
                is_default = is_default and axis is not None
        palette = None
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and pixels.dtype == np.uint8:
            colours = page.colormap.T[:256]
            palette = full_palette(colours >> (8 if colours.max() > 255 else 0))
        # A description that names files would point the result to the input's planes.
        keeps = (file.is_imagej or file.is_ome) and "FileName=" not in page.description
        resolution = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
        return Raster(
            pixels,
            "tiff",
            "auto" if (is_default if axis is not None else not is_stack) else axis,
            axis if is_default else None,
            palette,
            "RGB" if model == "YCbCr" and is_jpeg else model,  # The decoder converts it.
            white=2**page.bitspersample - 1
            if page.bitspersample % 8 and pixels.dtype != bool
            else None,
            lossy=is_jpeg,
            orientation=int(page.tags.valueof("Orientation", 1)) if len(parts[0]) == 1 else 1,
            nodata=float(nodata.replace(",", ".")) if nodata else None,
            valid=valid,
            spacing=spacing,
            place=place,
            header=TiffHeader(
                resolution,
                unit,
                file.is_ome,
                page.description * keeps,
                (pixels.shape, pixels.dtype),
            ),
        )


def _without_alpha(pixels: Lazy, axis: int) -> tuple[Lazy, Lazy, int | None]:
    """The other bands, the last one, and the axis of the others if there are several."""
    count = pixels.shape[axis] - 1
    own_axis, others = (axis, np.arange(count)) if count > 1 else (None, np.intp(0))
    bands = pointwise(partial(np.take, indices=others, axis=axis), (pixels, axis), axis=own_axis)
    return bands, pointwise(partial(np.take, indices=-1, axis=axis), (pixels, axis)), own_axis


def _parts(file: Any, masks: bool) -> list[Any]:
    """The series that make up the image, or its mask, without overviews."""
    found = [s for s in file.series if bool(s.keyframe.is_mask) == masks]
    if masks:
        return [s for s in found if not s.keyframe.is_reduced][:1]
    return found if all(series.shape == file.pages.first.shape for series in found) else found[:1]


def _pixels(path: Path, parts: list[Any], masks: bool) -> Lazy:
    first = parts[0]
    if len(parts) == 1 and first.dataoffset is not None and not first.is_multifile:
        dtype = first.dtype.newbyteorder(first.parent.byteorder)
        return mapped(np.memmap(path, dtype, "r", first.dataoffset, first.shape))
    shape = first.shape if len(parts) == 1 else (len(parts), *first.shape)
    return Lazy(partial(_read_window, path, masks, shape), shape, np.dtype(first.dtype))


def _read_window(path: Path, masks: bool, shape: Shape, window: Window) -> NDArray[Any]:
    """Decode only the pages, and the strips or tiles of them, that the window meets."""
    with tifffile.TiffFile(path) as file:
        parts = _parts(file, masks)
        pages = [page for series in parts for page in series]
        outer = next(n for n in range(len(shape), -1, -1) if math.prod(shape[:n]) == len(pages))
        result = np.empty([span.stop - span.start for span in window], parts[0].dtype)
        numbers = np.arange(len(pages)).reshape(shape[:outer])[window[:outer]]
        # A page's own axes are (plane, depth, row, column, sample), most of them of length 1.
        spans = (span for span, n in zip(window[outer:], shape[outer:], strict=True) if n > 1)
        inner = [next(spans) if n > 1 else slice(0, 1) for n in parts[0].keyframe.shaped]
        targets = result.reshape(numbers.size, *(span.stop - span.start for span in inner))
        for number, target in zip(numbers.ravel(), targets, strict=True):
            if pages[number] is None:
                raise ValueError("some of its planes lie in files that are missing")
            _read_page(pages[number], inner, target)
    return result


def _read_page(page: Any, window: list[slice], target: NDArray[Any]) -> None:
    key, source = page.keyframe, page.parent.filehandle
    tile = key.tiledepth, key.tilelength, key.tilewidth
    sides = (1, *(tile if key.is_tiled else (1, key.rowsperstrip, key.imagewidth)))
    counts = [-(-size // side) for size, side in zip(key.shaped, sides, strict=False)]
    met = [range(s.start // n, -(-s.stop // n)) for s, n in zip(window, sides, strict=False)]
    with Path(source.path).open("rb") as stream:
        for cell in itertools.product(*met):
            index = int(np.ravel_multi_index(cell, counts))
            corner = [i * side for i, side in zip(cell, sides, strict=True)]
            inside, outside = [], []
            for low, side, span in zip(corner, sides, window, strict=False):
                start, stop = max(low, span.start), min(low + side, span.stop)
                inside.append(slice(start - low, stop - low))
                outside.append(slice(start - span.start, stop - span.start))
            stream.seek(page.dataoffsets[index])
            data = stream.read(page.databytecounts[index])
            if len(data) < page.databytecounts[index]:
                raise ValueError("it is cut short")
            tables = {"jpegtables": key.jpegtables, "jpegheader": key.jpegheader}
            if data and key.compression == 7 and key.shaped[0] > 1:  # tifffile expects colours.
                segment = imagecodecs.jpeg_decode(data, tables=key.jpegtables)[None, ..., None]
            else:
                segment = key.decode(data or None, index, **tables)[0]
            # GDAL leaves out the segments that hold only no-data.
            target[*outside] = key.nodata if segment is None else segment[None][*inside, window[4]]


def write(path: Path, raster: Raster) -> None:
    """Save a result, deflated, with its place and spacing. Pixels need not be in memory."""
    pixels, axis, header = raster.pixels, raster.band_axis, raster.header or TiffHeader()
    is_volume = pixels.ndim - (axis is not None) == 3
    if is_volume and axis and raster.model != "RGB":  # Viewers take whole planes for classes.
        pixels, axis = rearranged(pixels, [axis, *(a for a in range(4) if a != axis)]), 0
    elif axis == 1:
        pixels, axis = rearranged(pixels, [0, 2, 1]), 2
    photometric = "miniswhite" if raster.model == "inverted" else "minisblack"
    options = {"photometric": photometric, **header.resolution}
    if axis is not None and pixels.shape[axis] > 1 and (axis or not is_volume):
        options["planarconfig"] = "contig" if axis else "separate"
        if raster.model == "RGB" and pixels.shape[axis] > 2:
            options["photometric"] = "rgb"
    elif raster.palette is not None:
        options.update(photometric="palette", colormap=raster.palette[:, :3].T.astype("u2") * 257)
    is_ome = header.is_ome or path.stem.lower().endswith(".ome")
    if header.description and header.described == (pixels.shape, pixels.dtype):
        options.update(description=header.description.encode(), metadata=None)
    elif is_volume:
        axes = "ZYX" if axis is None else "ZYXS" if axis else "CZYX"
        is_ome |= axis is not None or pixels.dtype not in (np.uint8, np.uint16, np.float32)
        options |= volume_options(axes, raster.spacing, header.unit, is_ome)
    tags = [*raster.place.tags] if raster.place else []
    if raster.nodata is not None:
        tags.append((NODATA, "s", 0, f"{raster.nodata:.17g}", True))
    if not isinstance(pixels, np.ndarray):
        size = math.prod(pixels.shape) * pixels.dtype.itemsize
        options.update(shape=pixels.shape, dtype=pixels.dtype, bigtiff=size > _BIG_TIFF_BYTES)
        options.update({} if is_volume else {"tile": (_SEGMENT_SIDE, _SEGMENT_SIDE)})
        pixels = _planes(pixels, axis == 0) if is_volume else _tiles(pixels, axis == 0)
    compression = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}
    tifffile.imwrite(path, pixels, extratags=tags, **compression, **options)


def _tiles(pixels: Any, class_first: bool) -> Iterator[NDArray[Any]]:
    sides = (1,) * class_first + (_SEGMENT_SIDE, *pixels.shape[1 + class_first :])
    for window in windows(pixels.shape, sides):
        band = pixels[window][0] if class_first else pixels[window]
        yield from np.split(band, range(_SEGMENT_SIDE, band.shape[1], _SEGMENT_SIDE), axis=1)


def _planes(pixels: Any, class_first: bool) -> Iterator[NDArray[Any]]:
    plane = pixels.shape[1 + class_first :]
    depth = max(_SLAB_BYTES // (pixels.dtype.itemsize * math.prod(plane)), 1)
    for window in windows(pixels.shape, (1,) * class_first + (depth, *plane)):
        yield from pixels[window].reshape(-1, *plane)
