"""NumPy's `.npy` and `.npz` files, and Zarr arrays. Nothing is ever unpickled."""

import base64
import math
import struct
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Lazy, Shape, Window, read_window, windows
from pydcrf.io.formats.raster import NNUNET_KEYS, Raster

Role = Literal["image", "prediction", "truth", "mask"]

_PREDICTION_KEYS = ("logits", "probs", *NNUNET_KEYS, "scores", "prediction", "labels")
_SLAB_BYTES = 2**25


def read(path: Path, role: Role, key: str | None) -> Raster:
    """The file's array, or the array of an archive that has this key or role."""
    if path.is_dir():
        return _zarr_raster(path)
    try:
        content = np.load(path, "r", allow_pickle=False)
        if isinstance(content, np.memmap):
            return Raster(mapped(content))
        with content:
            key = _choose_key(content.files, role, key)
            return Raster(content[key], header=key)
    except InputError:
        raise
    except ValueError as error:  # NumPy's advice is to allow pickles.
        raise ValueError(
            "it is damaged or a pickle, and pickles are never loaded; save the numbers with np.save"
        ) from error


def _zarr_raster(path: Path) -> Raster:
    """The array, with the no-data value and the scale that xarray or pydcrf stored."""
    import zarr

    array = zarr.open(path, mode="r")
    if isinstance(array, zarr.Group):
        inside = ", ".join(str(path / name) for name in sorted(array.keys())[:5]) or "none"
        raise ValueError(f"it is a group, so name one array in it; it has {inside}")
    stated = array.attrs.asdict()
    # In Zarr 2, xarray keeps it as the array's own fill value. In Zarr 3, a float's is Base64.
    fill = stated.get("_FillValue", array.fill_value if "_ARRAY_DIMENSIONS" in stated else None)
    if isinstance(fill, str):
        fill = struct.unpack("<d", base64.b64decode(fill))[0] if fill.endswith("=") else float(fill)
    nodata = stated.get("nodata", stated.get("missing_value") if fill is None else fill)
    slope = stated.get("scale_factor", 1), stated.get("add_offset", 0)
    return Raster(
        Lazy(partial(_read_zarr, path), array.shape, array.dtype),
        nodata=None if nodata is None else float(nodata),
        slope=None if slope == (1, 0) else np.array(slope, float)[:, None],
    )


def _read_zarr(path: Path, window: Window) -> Any:
    import zarr

    # Opened for each window, since an open array reads zeros if its folder is out of sight.
    return zarr.open_array(path, mode="r")[window]


def mapped(array: np.memmap[Any, Any]) -> Lazy:
    """The array that `array` maps. It pickles as a path rather than as data."""
    stored = str(array.filename), array.shape, array.dtype, array.offset
    read = partial(_read_mapped, *stored, 1 if array.flags.c_contiguous else -1)
    return Lazy(read, array.shape, array.dtype.newbyteorder("="))


def _read_mapped(
    path: str, shape: Shape, dtype: np.dtype[Any], offset: int, order: int, window: Window
) -> NDArray[Any]:
    # Pages that a map has touched count as memory until it is closed, so each slab gets its own.
    shape, (first, *rest) = shape[::order], window[::order]
    result = np.empty([span.stop - span.start for span in (first, *rest)], dtype.newbyteorder("="))
    step = max(1, _SLAB_BYTES // (dtype.itemsize * math.prod(shape[1:])))
    for low in range(0, len(result), step):
        stored = np.memmap(path, dtype, "r", offset, shape)
        result[low : low + step] = stored[first][low : low + step, *rest]
    return result if order > 0 else result.T


def _choose_key(keys: list[str], role: Role, given: str | None) -> str:
    named = [key for key in keys if key in (_PREDICTION_KEYS if role == "prediction" else [role])]
    others = [key for key in keys if key not in ("image", "truth", "mask")]
    for candidates in [[given] * (given in keys)] if given else [keys, named, others]:
        if len(candidates) == 1:
            return str(candidates[0])
    fix = Fix("key", when="to pick one") if role == "prediction" else f"name the {role} {role!r}"
    raise InputError(f"it holds the arrays {keys}", fix)


def write(path: Path, raster: Raster, suffix: str) -> None:
    """Save the pixels; in an archive, under the name in `header`."""
    pixels = raster.pixels
    with path.open("wb") as stream:  # Given a name, NumPy would add a suffix to `.NPY`.
        if suffix == ".npz":
            named: dict[str, Any] = {raster.header: read_window(pixels)}
            np.savez_compressed(stream, **named)
            return
        described = {"descr": pixels.dtype.str, "fortran_order": False, "shape": pixels.shape}
        np.lib.format.write_array_header_1_0(stream, described)
        if 0 not in pixels.shape:
            _write_blocks(stream, pixels, getattr(pixels, "blocks", None) or pixels.shape)


def _write_blocks(stream: Any, pixels: Any, sides: Shape) -> None:
    """A block lies in the file as runs along its last cut axis."""
    # Through a memory map, a full disk would kill the process rather than raise an error.
    start, shape = stream.tell(), pixels.shape
    last_cut = max(np.flatnonzero(np.less(sides, shape)), default=0)
    strides = [pixels.dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for window in windows(shape, sides):
        block = np.ascontiguousarray(pixels[window])
        first = start + sum(s.start * stride for s, stride in zip(window, strides, strict=True))
        for index in np.ndindex(block.shape[:last_cut]):
            stream.seek(first + sum(i * stride for i, stride in zip(index, strides, strict=False)))
            stream.write(block[index].data)
