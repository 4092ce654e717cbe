"""Which values an array holds. It is cut in one way, whether or not it fits in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import pointwise, read_window
from pydcrf._engine.grid import without_halves
from pydcrf.inputs.runs import distinct
from pydcrf.inputs.survey import Piece, T
from pydcrf.io.formats.raster import Raster
from pydcrf.refinement.boxes import Box

VOID = 255
_PIECE_VALUES = 2**22


def pieces(array: Any, whole_axis: int | None = None) -> Iterator[NDArray[Any]]:
    """Blocks that cover `array`. Long axes are cut first, so that those of classes stay whole."""
    weights = [axis != whole_axis for axis in range(array.ndim)]
    boxes = Box((0,) * array.ndim, array.shape).halved(_PIECE_VALUES, weights)
    return (read_window(array, box.window) for box in boxes)


def scan_pieces(
    survey: Callable[[Piece], T], array: Any, name: str, axis: int | None, mask: None
) -> list[T]:
    """The `Scan` of a file, for surveys that need no mask and no coordinates."""
    return [survey(Piece(piece, name, mask, ())) for piece in pieces(array, axis)]


def is_nodata(values: NDArray[Any], nodata: float | None) -> NDArray[np.bool_]:
    if values.dtype.kind != "f":
        return values == nodata if nodata is not None else np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        if nodata is not None and 1e38 < abs(nodata) < math.inf and values.itemsize > 2:
            # It stands for the end of the dtype's range, which tags give to only a few digits.
            return np.isnan(values) | (np.abs(values / np.float64(nodata) - 1) < 1e-3)
        return np.isnan(values) | (
            values == values.dtype.type(np.nan if nodata is None else nodata)
        )


def find_missing(
    values: Any, axis: int | None, nodata: float | None, has_nan: bool, valid: Any
) -> Any:
    """The points that a no-data value, NaN or a mask page leaves out; None if nothing could."""
    if nodata is None and not has_nan and valid is None:
        return None
    sources = [(values, axis), *[(valid, None)] * (valid is not None)]
    return pointwise(partial(_missing, axis, nodata), *sources)


def _missing(axis: int | None, nodata: float | None, values: Any, valid: Any = True) -> Any:
    missing: Any = is_nodata(values, nodata)
    if axis is not None:  # One band may well be at an end of its range, as in pure red.
        is_ordinary = nodata == 0 or values.dtype == np.uint8
        missing = missing.all(axis) if is_ordinary else missing.any(axis)
        missing |= values.dtype.kind == "f" and np.isnan(values).any(axis)
    return missing | (valid == 0)


def blanked(values: Any, nodata: float | None) -> Any:
    """Scores with NaN for no-data. Zero may as well be a score."""
    return pointwise(partial(_blanked, nodata), (values, None)) if nodata else values


def _blanked(nodata: float, values: NDArray[Any]) -> NDArray[Any]:
    return np.where(is_nodata(values, nodata), np.float32(np.nan), values)


def with_slope_applied(raster: Raster) -> Raster:
    """The values that the file's scale and offset stand for. No-data is a stored value."""
    if raster.slope is None:
        return raster
    pixels, axis = raster.pixels, raster.band_axis
    values = pointwise(partial(_rescaled, raster.slope, axis), (pixels, axis), axis=axis)
    if (missing := find_missing(pixels, axis, raster.nodata, False, raster.valid)) is not None:
        blank = partial(filled, np.float32("nan"), axis)
        values = pointwise(blank, (values, axis), (missing, None), axis=axis)
    return replace(raster, pixels=values, valid=None, nodata=None, slope=None, palette=None)


def filled(filler: Any, axis: int | None, values: NDArray[Any], missing: NDArray[Any]) -> Any:
    return np.where(missing if axis is None else np.expand_dims(missing, axis), filler, values)


def _rescaled(slope: NDArray[Any], axis: int | None, stored: NDArray[Any]) -> NDArray[np.float32]:
    scale, offset = slope[:, 0] if axis is None else slope
    values = np.moveaxis(stored, axis or 0, -1) * scale + offset
    return np.moveaxis(values, -1, axis or 0).astype(np.float32)


class Census(NamedTuple):
    """The values of a whole file, apart from no-data."""

    low: float
    high: float
    levels: NDArray[Any] | None  # the distinct values, if all are whole numbers
    has_nan: bool
    sample: NDArray[Any]  # the piece with the most to show


def take_census(array: Any, nodata: float | None) -> Census:
    low, high, has_nan, most = math.inf, -math.inf, False, (False, -1.0)
    levels: NDArray[Any] | None = np.empty(0, array.dtype)
    sample = np.zeros((1,) * array.ndim, array.dtype)
    if nodata is not None and array.dtype == np.float16:
        nodata = float(np.float16(np.clip(nodata, -65_504, 65_504)))
    for piece in map(without_halves, pieces(array)):
        least = piece.min()
        has_nan |= bool(np.isnan(least))
        if nodata is not None or np.isnan(least):
            missing = is_nodata(piece, nodata)
            if missing.all():
                continue
            least = piece[~missing].min()
            piece = np.where(missing, least, piece)
        greatest = piece.max()
        low, high = min(low, float(least)), max(high, float(greatest))
        if levels is not None and _is_whole(np.array([least, greatest])) and _is_whole(piece):
            own = distinct(piece)
            levels, interest = np.union1d(levels, own), (VOID in own, float(len(own)))
        else:
            levels, interest = None, (True, float(greatest) - float(least) + 2**32)
        if interest > most:
            most, sample = interest, piece
    return Census(low, high, levels, has_nan, np.atleast_2d(sample.squeeze()))


def _is_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or bool(
        np.all(np.isfinite(values) & (values == np.rint(values)))
    )
