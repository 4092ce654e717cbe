"""The arrays and paths that `refine_tiled` takes, as things to read one window at a time."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from pydcrf._base.checks import real_array
from pydcrf.io.formats import read_raster
from pydcrf.io.formats.arrays import mapped


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def as_source(value: Any, name: str) -> Any:
    """`value` as a path, or as something with a shape, a real dtype and slicing, still unread."""
    if value is None or is_path(value):
        return value
    if isinstance(value, zarr.Array) and isinstance(value.store, zarr.storage.LocalStore):
        value = read_raster(value.store.root / value.path, "image", lazy=True).pixels
    elif _maps_whole_file(value):
        value = mapped(value)
    dtype = getattr(value, "dtype", None)
    if isinstance(value, np.ndarray) or not isinstance(dtype, np.dtype):
        return real_array(value, name)
    real_array(np.empty(0, dtype), name)
    return value


def _maps_whole_file(value: Any) -> bool:
    """A slice of a map misstates its offset, and a copy-on-write map may differ from its file."""
    return (
        isinstance(value, np.memmap)
        and isinstance(value.base, mmap.mmap)
        and value.mode != "c"
        and value.filename is not None
        and Path(value.filename).is_file()
    )
