"""TIFF images, volumes and score stacks, through tifffile."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from pydcrf._base.lazy import Lazy, Shape, Window, pointwise, rearranged, windows
from pydcrf.inputs.axes import ChannelAxis
from pydcrf.io.formats import geo, sidecars
from pydcrf.io.formats.arrays import mapped
from pydcrf.io.formats.raster import Raster, full_palette
from pydcrf.io.formats.tiff_sizes import size_options, spacing_of

_MODELS: dict[int, Any] = {0: "inverted", 2: "RGB", 5: "CMYK", 6: "YCbCr", 8: "LAB"}
_NODATA = 42113
# Scale, tie points, transformation, coordinate system, GDAL's own metadata, and sensor model.
_FOR_GDAL = (33550, 33922, 34264, 34735, 42112, 50844)
_SLIDE_EXTRAS = re.compile("label|macro|thumbnail|overview", re.IGNORECASE)
# The names of a picture's axes and of a volume's, with no bands, bands first and bands last.
_AXES = {None: "YX", 0: "SYX", -1: "YXS"}, {None: "ZYX", 0: "CZYX", -1: "ZYXS"}
_SEGMENT_SIDE = 512
_SLAB_BYTES = 2**28
_BIG_TIFF_BYTES = 2**31


class TiffHeader(NamedTuple):
    """The tags that a result keeps."""

    resolution: dict[str, Any] = {}  # noqa: RUF012 (arguments of `imwrite`, never changed)
    pixel_size: tuple[float, ...] | None = None  # along y and x
    unit: str | None = None
    is_ome: bool = False
    description: str = ""  # ImageJ's or OME's; true only of an array of this shape and dtype
    described: tuple[Shape, np.dtype[Any]] | None = None


def read(path: Path) -> Raster:
    """The file's first series, or all its pages if each was saved as its own series."""
    with tifffile.TiffFile(path) as file:
        _require_whole(file)
        parts = _parts(file)
        if not (sidecars.describing(path) or _is_for_gdal(file)):
            return _raster(path, file, parts)
        if len(parts) == 1 and parts[0].shape == file.pages.first.shape:
            return geo.read(path)
        return geo.described(_raster(path, file, parts), path)  # GDAL sees only the first page.


def _require_whole(file: Any) -> None:
    """tifffile only logs a broken chain of pages, and goes on with those that it found."""
    last, handle = file.pages[len(file.pages) - 1], file.filehandle
    handle.seek(file.pages.next_page_offset)
    is_ended = handle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    promised = (file.imagej_metadata or {}).get("images", 1) * file.pages.first.size
    if not (is_ended and last.shape) or promised > sum(series.size for series in file.series):
        raise ValueError("it is cut short: some of its pages are missing")


def _is_for_gdal(file: Any) -> bool:
    """Whether it has a position, or marks its data or colours in a way that is GDAL's own."""
    page = file.pages.first
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    is_grey_picture = page.samplesperpixel == 2 and page.dtype.kind == "u"
    return (
        any(code in page.tags for code in _FOR_GDAL)
        or any(series.keyframe.is_mask for series in file.series)
        or (is_grey and any(page.extrasamples[-1:]) and not is_grey_picture)
        or (is_grey and page.colormap is not None and not file.is_imagej)
    )


def _raster(path: Path, file: Any, parts: list[Any]) -> Raster:
    page, pixels = file.pages.first, _pixels(path, parts)
    channel_axis, named_axis = _band_axes(file, parts[0].axes.rjust(pixels.ndim, "Z"))
    (sizes, unit), nodata = spacing_of(file), page.tags.valueof(_NODATA)
    model, is_jpeg = _MODELS.get(page.photometric, "bands"), page.compression == 7
    if (model == "bands" and any(page.extrasamples[-1:])) or (model == "YCbCr" and is_jpeg):
        model = "RGB"  # Grey with alpha, as in a PNG; or what the decoder converts.
    # A description that names files would point the result to the input's planes.
    keeps = (file.is_imagej or file.is_ome) and "FileName=" not in page.description
    is_packed = page.bitspersample % 8 and pixels.dtype != bool
    return Raster(
        pixels,
        "tiff",
        channel_axis,
        named_axis,
        _palette(page, pixels.dtype),
        model,
        white=2**page.bitspersample - 1 if is_packed else None,
        lossy=is_jpeg,
        orientation=int(page.tags.valueof("Orientation", 1)) if len(parts[0]) == 1 else 1,
        nodata=float(nodata.replace(",", ".")) if nodata else None,
        spacing=sizes if sizes and len(sizes) == 3 and pixels.ndim > 2 else None,
        header=TiffHeader(
            {"resolution": page.resolution, "resolutionunit": page.resolutionunit},
            sizes and sizes[-2:],
            unit,
            file.is_ome,
            page.description * keeps,
            (pixels.shape, pixels.dtype),
        ),
    )


def _band_axes(file: Any, axes: str) -> tuple[ChannelAxis, int | None]:
    """The channel axis if the file is sure of it, and the one that it may have named by default."""
    axis = next((axes.index(name) for name in "SC" if name in axes), None)
    if axis is None:
        return None if "Z" in axes and (file.is_imagej or file.is_ome) else "auto", None
    # tifffile names the first axis of any plain stack "C", and one of 3 or 4 planes "S".
    is_default = "C" in axes or (file.is_shaped and not axes.endswith("S"))
    return ("auto", axis) if is_default else (axis, None)


def _palette(page: Any, dtype: np.dtype[Any]) -> NDArray[np.uint8] | None:
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or dtype not in (np.uint8, np.uint16):
        return None
    colours = page.colormap.T[: 256**dtype.itemsize]
    return full_palette(colours >> (8 if colours.max() > 255 else 0), dtype)


def _parts(file: Any) -> list[Any]:
    """The series that make up the image, without masks and overviews."""
    found = [series for series in file.series if not series.keyframe.is_mask]
    if not file.is_ome:
        return found if all(each.shape == file.pages.first.shape for each in found) else found[:1]
    if others := [series for series in found[1:] if not _SLIDE_EXTRAS.search(series.name)]:
        raise ValueError(f"it holds {1 + len(others)} scenes; save each as a file of its own")
    return found[:1]


def _pixels(path: Path, parts: list[Any]) -> Lazy:
    first = parts[0]
    # By its size, since tifffile's 64-bit integers are `long long`, which Zarr does not know.
    dtype = np.dtype(first.dtype.str)
    if len(parts) == 1 and first.dataoffset is not None and not first.is_multifile:
        stored = dtype.newbyteorder(first.parent.byteorder)
        return mapped(np.memmap(path, stored, "r", first.dataoffset, first.shape))
    shape = first.shape if len(parts) == 1 else (len(parts), *first.shape)
    return Lazy(partial(_read_window, path, shape, dtype), shape, dtype)


def _read_window(path: Path, shape: Shape, dtype: np.dtype[Any], window: Window) -> NDArray[Any]:
    """Decode only the pages, and the strips or tiles of them, that the window meets."""
    with tifffile.TiffFile(path) as file:
        parts = _parts(file)
        pages = [page for series in parts for page in series]
        outer = next(n for n in range(len(shape), -1, -1) if math.prod(shape[:n]) == len(pages))
        result = np.empty([span.stop - span.start for span in window], dtype)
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
    """Save a result, deflated, with its spacing. Pixels need not be in memory."""
    (pixels, axis), header = _as_stored(raster), raster.header or TiffHeader()
    is_volume = pixels.ndim - (axis is not None) == 3
    options = _colour_options(raster, pixels.shape, axis, is_volume) | header.resolution
    is_ome = header.is_ome or path.stem.lower().endswith(".ome")
    if header.description and header.described == (pixels.shape, pixels.dtype):
        options.update(description=header.description.encode(), metadata=None)
    elif is_volume or header.pixel_size:
        is_ome |= axis is not None or pixels.dtype not in (np.uint8, np.uint16, np.float32)
        if pixels.dtype in (np.int64, np.uint64) and (raster.spacing or header.pixel_size):
            pixels = pointwise(_narrowed, (pixels, None))
        spacing = raster.spacing if is_volume else header.pixel_size
        options |= size_options(_AXES[is_volume][axis and -1], spacing, header.unit, is_ome)
    if raster.nodata is not None:
        options["extratags"] = [(_NODATA, "s", 0, f"{raster.nodata:.17g}", True)]
    if not isinstance(pixels, np.ndarray):
        size = math.prod(pixels.shape) * pixels.dtype.itemsize
        options.update(shape=pixels.shape, dtype=pixels.dtype, bigtiff=size > _BIG_TIFF_BYTES)
        options.update({} if is_volume else {"tile": (_SEGMENT_SIDE, _SEGMENT_SIDE)})
        pixels = _planes(pixels, axis == 0) if is_volume else _tiles(pixels, axis == 0)
    tifffile.imwrite(
        path, pixels, compression="zlib", compressionargs={"level": 1}, maxworkers=1, **options
    )


def _colour_options(
    raster: Raster, shape: Shape, axis: int | None, is_volume: bool
) -> dict[str, Any]:
    grey = "miniswhite" if raster.model == "inverted" else "minisblack"
    if axis is not None and shape[axis] > 1 and (axis or not is_volume):
        photometric = "rgb" if raster.model == "RGB" and shape[axis] > 2 else grey
        return {"photometric": photometric, "planarconfig": "contig" if axis else "separate"}
    if raster.palette is None:
        return {"photometric": grey}
    return {"photometric": "palette", "colormap": raster.palette[:, :3].T.astype("u2") * 257}


def _as_stored(raster: Raster) -> tuple[Any, int | None]:
    """The pixels with their bands first or last, and that axis."""
    pixels, axis = raster.pixels, raster.band_axis
    if pixels.ndim == 4 and axis and raster.model != "RGB":  # Viewers take planes for classes.
        return rearranged(pixels, [axis, *(a for a in range(4) if a != axis)]), 0
    return (rearranged(pixels, [0, 2, 1]), 2) if axis == 1 else (pixels, axis)


def _narrowed(ids: NDArray[Any]) -> NDArray[np.int32]:
    """OME has no 64-bit integers."""
    if np.any((narrow := ids.astype(np.int32)) != ids):
        raise ValueError("ids of more than 32 bits do not fit in OME-TIFF; write .npy")
    return narrow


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
