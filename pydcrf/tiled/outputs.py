"""Writing a lazy array to a file, which appears whole or not at all.

Every block goes to a file of its own, in a Zarr array, so workers on different machines never
write to the same file and a task can safely run twice. Other formats are then copied from that.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from numpy.typing import NDArray
from tqdm.dask import TqdmCallback

from pydcrf._base.atomic import atomic_path, scratch_path
from pydcrf.io.formats import TIFF, check_writable, suffix_of, tiff, write_raster
from pydcrf.io.formats.raster import Raster
from pydcrf.tiled.blocks import cut
from pydcrf.tiled.inputs import stand_in
from pydcrf.tiled.sources import Window, is_zarr

_TIFF_TILE = 512
_SLAB_BYTES = 2**28
_BIG_TIFF_BYTES = 2**31


def check_output_path(out: Path) -> None:
    """Refuse a name that cannot be written, or a folder that is not an earlier result."""
    if suffix_of(out) != ".zarr":
        check_writable(out)
    if out.is_dir() and not (suffix_of(out) == ".zarr" and is_zarr(out)):
        raise ValueError(f"the output {out} is a folder that is not a Zarr array; name a new file")


@dataclass(frozen=True)
class _Blocks:
    """The Zarr array at `path`. Opening it for each block shows if a worker cannot see it."""

    path: Path

    def __setitem__(self, window: Window, block: NDArray[Any]) -> None:
        if not self.path.is_dir():
            raise FileNotFoundError(f"a worker cannot see {self.path}; write to shared storage")
        zarr.open_array(self.path, mode="r+")[window] = block


def write_array(
    out: Path, pixels: da.Array, form: Raster, scheduling: AbstractContextManager[Any]
) -> None:
    """Compute `pixels` into the file `out`. Leaving `scheduling` waits for running tasks."""
    with scratch_path(out) as scratch:
        blocks = scratch / "blocks"
        stored = zarr.create_array(
            blocks, shape=pixels.shape, chunks=pixels.chunksize, dtype=pixels.dtype
        )
        # `disable=None` shows the bar on a terminal only.
        with scheduling, TqdmCallback(disable=None, leave=False):
            da.store(pixels, _Blocks(blocks), lock=False)
        suffix = suffix_of(out)
        if suffix == ".zarr":
            _replace_folder(out.resolve(), blocks, scratch / "old")
        elif suffix == ".npy":
            with atomic_path(out) as path:
                _copy_to_npy(path, stored)
        elif suffix in TIFF:
            with atomic_path(out) as path:
                _copy_to_tiff(path, stored, form)
        else:
            write_raster(out, replace(form, pixels=np.asarray(stored)))


def _replace_folder(out: Path, new: Path, aside: Path) -> None:
    """No system call replaces a full folder, so the old one steps aside first."""
    try:
        if out.exists():
            out.rename(aside)
        new.rename(out)
    finally:
        if aside.exists() and not out.exists():
            aside.rename(out)


def _copy_to_npy(path: Path, stored: Any) -> None:
    shape, dtype = stored.shape, stored.dtype
    start = np.lib.format.open_memmap(path, "w+", dtype, shape).offset
    # A block lies in the file as runs along its last cut axis. Through a memory map, a full disk
    # would kill the process rather than raise an error.
    last_cut = max(np.flatnonzero(np.less(stored.chunks, shape)), default=0)
    strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    with path.open("r+b") as stream:
        for _, box in cut(shape, stored.chunks):
            block = np.ascontiguousarray(stored[box.window])
            places = np.indices(block.shape[:last_cut], sparse=True)
            offsets = sum(map(np.multiply, places, strides), start + np.dot(box.start, strides))
            runs = block.reshape(np.size(offsets), -1)
            for offset, run in zip(np.ravel(offsets).tolist(), runs, strict=True):
                stream.seek(offset)
                stream.write(run.data)


def _copy_to_tiff(path: Path, stored: Any, form: Raster) -> None:
    """An image as tiles, or a volume as one page per plane."""
    outline = stand_in(stored.shape, stored.dtype)
    layout: dict[str, Any] = {"data": _planes(stored)}
    if outline.ndim - (form.channel_axis is not None) == 2:
        layout = {"data": _tiles(stored), "tile": (_TIFF_TILE, _TIFF_TILE)}
    tiff.write(
        path,
        replace(form, pixels=outline),
        shape=stored.shape,
        dtype=stored.dtype,
        bigtiff=outline.nbytes > _BIG_TIFF_BYTES,
        **layout,
    )


def _tiles(stored: Any) -> Iterator[NDArray[Any]]:
    for top in range(0, stored.shape[0], _TIFF_TILE):
        band = stored[top : top + _TIFF_TILE]
        yield from np.split(band, range(_TIFF_TILE, band.shape[1], _TIFF_TILE), axis=1)


def _planes(stored: Any) -> Iterator[NDArray[Any]]:
    plane_bytes = stored.dtype.itemsize * math.prod(stored.shape[1:])
    depth = min(stored.chunks[0], max(_SLAB_BYTES // plane_bytes, 1))
    slabs = (stored[first : first + depth] for first in range(0, stored.shape[0], depth))
    return itertools.chain.from_iterable(slabs)
