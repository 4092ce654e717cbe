"""Georeferenced rasters, through rasterio."""

import errno
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.extras import import_extra
from pydcrf._base.lazy import Lazy, Shape, Window, inserted, read_window, windows, without
from pydcrf.io.formats.raster import Place, Raster, full_palette, not_whole
from pydcrf.io.formats.sidecars import POSITION

_TILE_SIDE = 256
_WRITTEN_AT_ONCE = (1024, 1024)
_CACHE_BYTES = 2**26  # GDAL's default grows with the machine.
_BLACK_AND_WHITE = {0: (0, 0, 0, 255), 1: (255, 255, 255, 255)}
_OPENING = threading.Lock()  # Warning filters are shared by all threads.


@contextmanager
def _opened(path: Path, mode: str = "r", **profile: Any) -> Iterator[Any]:
    rasterio = import_extra("rasterio", "geo", f"{path.name} is georeferenced or made for GDAL")
    with rasterio.Env(**({"GDAL_CACHEMAX": _CACHE_BYTES} if mode == "w" else {})):
        unplaced = rasterio.errors.NotGeoreferencedWarning
        with _OPENING, warnings.catch_warnings(action="ignore", category=unplaced):
            file = rasterio.open(path, mode, **profile)
        with file:
            try:
                yield file
            except rasterio.errors.RasterioIOError as error:  # Its cause has GDAL's reason.
                raise OSError(errno.EIO, str(error.__cause__ or error)) from error


def read(path: Path) -> Raster:
    """A GeoTIFF's bands. They are last if the file interleaves them, and otherwise first."""
    with _opened(path) as file:
        shown, bands = [colour.name for colour in file.colorinterp], list(file.indexes)
        is_rgb, dtype = shown[:3] == ["red", "green", "blue"], np.dtype(file.dtypes[0])
        # GDAL calls any fourth 8-bit band beside RGB alpha, near infrared included.
        has_alpha = shown[-1] == "alpha" and len(bands) > 1 and not (is_rgb and len(bands) == 4)
        valid = _lazy(path, "read", [bands.pop()], None, file.shape, dtype) if has_alpha else None
        structure = file.tags(ns="IMAGE_STRUCTURE") | file.tags(1, ns="IMAGE_STRUCTURE")
        axis = None if len(bands) == 1 else 2 if structure.get("INTERLEAVE") == "PIXEL" else 0
        table = file.colormap(1) if shown[0] == "palette" and axis is None else {}
        bits = int(structure.get("NBITS", 0)) if dtype.kind == "u" else 0
        if bits == 1 and table == _BLACK_AND_WHITE:
            table, bits, dtype = {}, 0, np.dtype(bool)
        colours = np.array(list(table.values()), np.uint8)
        raster = Raster(
            _lazy(path, "read", bands, axis, file.shape, dtype),
            "tiff",
            axis,
            palette=full_palette(colours, dtype) if table and dtype.kind == "u" else None,
            model="RGB" if is_rgb else "bands",
            white=2**bits - 1 if bits else None,
            lossy="JPEG" in structure.get("COMPRESSION", ""),
            valid=valid,
        )
        return _described(raster, path, file)


def described(raster: Raster, path: Path) -> Raster:
    """A raster that another library decoded, with what GDAL finds in its file and beside it."""
    with _opened(path) as file:
        return _described(raster, path, file)


def _described(raster: Raster, path: Path, file: Any) -> Raster:
    is_flat = without(raster.pixels.shape, raster.band_axis) == file.shape
    if is_flat and [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"]:
        mask = _lazy(path, "read_masks", [1], None, file.shape, np.dtype(np.uint8))
        raster = replace(raster, valid=mask)
    # GDAL reports a picture's transparent colour as no-data.
    if raster.family != "picture" or (raster.key is None and raster.palette is None):
        raster = replace(raster, nodata=file.nodata)
    count = 1 if raster.band_axis is None else raster.pixels.shape[raster.band_axis]
    slope = np.array([file.scales, file.offsets])[:, :count]
    is_plain = np.all(slope.T == (1, 0))
    return replace(raster, slope=None if is_plain else slope, place=_place(file))


def _place(file: Any) -> Place | None:
    stated = {"crs": file.crs, "gcps": file.gcps[0] and file.gcps, "rpcs": file.rpcs}
    affine = np.zeros((3, 3))
    if not file.transform.is_identity:
        stated["transform"] = file.transform
        # GDAL counts (column, row) from a pixel's corner.
        affine = np.reshape(file.transform, (3, 3)) @ [[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]]
    stated = {name: value for name, value in stated.items() if value}
    return Place((affine,), file.crs or None, stated) if stated else None


def _lazy(
    path: Path, method: str, bands: list[int], axis: int | None, shape: Shape, dtype: np.dtype[Any]
) -> Lazy:
    read = partial(_read_window, path, method, bands, axis, dtype)
    return Lazy(read, inserted(shape, axis, len(bands)), dtype)


def _read_window(
    path: Path, method: str, bands: list[int], axis: int | None, dtype: Any, window: Window
) -> NDArray[Any]:
    with _opened(path) as file:
        chosen = bands if axis is None else bands[window[axis]]
        planes = getattr(file, method)(chosen, window=_ranges(without(window, axis)))
    return (planes[0] if axis is None else np.moveaxis(planes, 0, axis)).astype(dtype, copy=False)


def _ranges(window: Window) -> tuple[tuple[int, int], ...]:
    return tuple((span.start, span.stop) for span in window)


def write(path: Path, raster: Raster, place: Place) -> None:
    """Save a 2-D result as a tiled, deflated GeoTIFF. Pixels need not be in memory."""
    pixels, axis = raster.pixels, raster.band_axis
    shape, count = without(pixels.shape, axis), 1 if axis is None else pixels.shape[axis]
    dtype = {"b1": "uint8", "f2": "float32"}.get(pixels.dtype.str[1:], pixels.dtype.name)
    profile = {"driver": "GTiff", "height": shape[0], "width": shape[1], "count": count}
    profile |= {"dtype": dtype, "nodata": raster.nodata, "interleave": "pixel" if axis else "band"}
    profile |= {"tiled": True, "blockxsize": _TILE_SIDE, "blockysize": _TILE_SIDE}
    profile |= {"compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
    photometric = "miniswhite" if raster.model == "inverted" else "minisblack"
    if raster.palette is not None:
        photometric = "palette"
    elif raster.model == "RGB":
        photometric, profile["alpha"] = (
            "rgb" if count > 2 else photometric,
            "no" if count == 3 else "yes",
        )
    if pixels.dtype == bool:
        profile["nbits"] = 1
    sums = []
    with _opened(path, "w", photometric=photometric, **profile) as file:
        _set_place(file, place)
        if raster.palette is not None:
            file.write_colormap(1, dict(enumerate(map(tuple, raster.palette.tolist()))))
        for window in windows(shape, _WRITTEN_AT_ONCE):
            block = read_window(pixels, inserted(window, axis, slice(None)))
            planes = block[None] if axis is None else np.moveaxis(block, axis, 0)
            planes = np.ascontiguousarray(planes, dtype)
            file.write(planes, window=_ranges(window))
            sums.append(zlib.crc32(planes.data))
    for window, written in zip(windows(shape, _WRITTEN_AT_ONCE), sums, strict=True):
        with _reading_back(path) as file:  # For each window, since closing empties the cache.
            _require(zlib.crc32(file.read(window=_ranges(window))) == written)
    with _reading_back(path) as file:
        _require_place(file, place)


def write_position(path: Path, place: Place) -> None:
    """Save the `.aux.xml` that places a file whose own format cannot hold a position."""
    carrier = path.with_name(f"{path.name}.png")  # GDAL writes one only beside a raster.
    position = carrier.with_name(carrier.name + POSITION)
    try:
        with _opened(carrier, "w", driver="PNG", height=1, width=1, count=1, dtype="uint8") as file:
            _set_place(file, place)
        with _reading_back(carrier) as file:
            _require_place(file, place)
        position.replace(path.with_name(path.name + POSITION))
    finally:
        carrier.unlink(missing_ok=True)
        position.unlink(missing_ok=True)


@contextmanager
def _reading_back(path: Path) -> Iterator[Any]:
    """GDAL only logs the writes that fail as it closes a file, so the file is the evidence."""
    try:
        with _opened(path) as file:
            yield file
    except OSError as error:
        raise not_whole() from error


def _set_place(file: Any, place: Place) -> None:
    for name, value in place.stated.items():
        setattr(file, name, value)


def _require_place(file: Any, place: Place) -> None:
    written = _place(file)
    _require(written is not None and written.stated.keys() >= place.stated.keys())


def _require(is_whole: bool) -> None:
    if not is_whole:
        raise OSError
