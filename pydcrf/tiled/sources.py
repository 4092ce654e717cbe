"""Arrays that are read one window at a time, and that pickle as a path rather than as data."""

import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
import zarr
from numpy.typing import NDArray

from pydcrf._base.checks import real_array
from pydcrf.io.formats import TIFF, naming_damage, suffix_of

Window = tuple[slice, ...]

_MAPPED_BYTES = 2**25


@dataclass(frozen=True)
class MappedArray:
    """An uncompressed array in a file.

    Pages that a memory map has touched count as the process's memory until it is closed, so a
    window is copied out slab by slab, each through a map of its own.
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    fortran: bool

    @classmethod
    def like(cls, array: np.memmap[Any, Any]) -> Self:
        fortran = not array.flags.c_contiguous
        return cls(str(array.filename), array.shape, array.dtype, array.offset, fortran)

    def __getitem__(self, window: Window) -> NDArray[Any]:
        order = -1 if self.fortran else 1
        shape, (first, *rest) = self.shape[::order], window[::order]
        result = np.empty_like(np.broadcast_to(self.dtype.type(0), shape)[first, *rest], order="C")
        start, stop, _ = first.indices(shape[0])
        step = max(1, _MAPPED_BYTES // (result.itemsize * int(np.prod(shape[1:]))))
        for low in range(start, stop, step):
            high = min(low + step, stop)
            mapped = np.memmap(self.path, self.dtype, "r", self.offset, shape)
            result[low - start : high - start] = mapped[low:high, *rest]
        return result.T if self.fortran else result


@dataclass(frozen=True)
class TiffArray:
    """The full-resolution image of a TIFF file. A window decodes only the tiles that it meets."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, window: Window) -> NDArray[Any]:
        with naming_damage(self.path), tifffile.imread(self.path, aszarr=True, level=0) as store:
            return zarr.open_array(store, mode="r")[window]


@dataclass(frozen=True)
class ZarrArray:
    """A Zarr folder, opened for each window: an open array reads zeros if its folder is missing."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, window: Window) -> NDArray[Any]:
        with naming_damage(self.path):
            return zarr.open_array(self.path, mode="r")[window]


def is_zarr(path: Path) -> bool:
    """Whether `path` is a folder that holds one Zarr array. A group of them does not count."""
    try:
        return path.is_dir() and zarr.open_array(path, mode="r") is not None
    except (FileNotFoundError, ValueError):
        return False


def open_array(path: str | os.PathLike[str]) -> Any:
    """The array in a `.npy` file, a TIFF file or a Zarr folder, none of which is read yet."""
    path = Path(path).absolute()  # Workers have other working directories.
    with naming_damage(path):
        if path.is_dir():
            array = zarr.open_array(path, mode="r")
            return ZarrArray(str(path), array.shape, array.dtype)
        if suffix_of(path) == ".npy":
            return MappedArray.like(np.lib.format.open_memmap(path, "r"))
        if suffix_of(path) not in TIFF:
            raise ValueError("only .npy files, TIFF files and Zarr arrays are read in blocks")
        return _open_tiff(path)


def _open_tiff(path: Path) -> MappedArray | TiffArray:
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.dataoffset is None:
            return TiffArray(str(path), series.shape, series.dtype)
    return MappedArray.like(tifffile.memmap(path, mode="r"))


def as_source(value: Any, name: str) -> Any:
    """`value` as something with a shape, a real dtype and slicing. Lazy arrays stay unread."""
    if isinstance(value, str | os.PathLike):
        value = open_array(value)
    elif isinstance(value, zarr.Array) and isinstance(value.store, zarr.storage.LocalStore):
        value = open_array(value.store.root / value.path)
    elif _maps_whole_file(value):
        value = MappedArray.like(value)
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
