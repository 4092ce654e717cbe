"""Writing a lazy array to a file, which appears whole or not at all.

Every block goes to a file of its own, in a Zarr array, so workers on different machines never
write to the same file and a task can safely run twice. Other formats are then copied from that.
"""

import shutil
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask
import zarr
from numpy.typing import NDArray
from tqdm.dask import TqdmCallback

from pydcrf._base.atomic import naming_output, scratch_name
from pydcrf._base.lazy import Window, windows
from pydcrf.io.formats import suffix_of, write_raster
from pydcrf.io.formats.raster import Raster


def check_replaceable(out: Path) -> None:
    """Refuse a folder that is not an earlier result."""
    try:
        if out.is_dir():
            zarr.open_array(out, mode="r")
    except (FileNotFoundError, ValueError):
        raise ValueError(
            f"the output {out} is a folder that is not a Zarr array; name a new file"
        ) from None


def write_blocks(
    out: Path, raster: Raster, recipe: str, resume: bool, scheduling: AbstractContextManager[Any]
) -> None:
    """Compute the raster's Dask array into `out`. Leaving `scheduling` waits for running tasks.

    The blocks of an interrupted run stay, for one with the same `recipe` to `resume`.
    """
    pixels, scratch = raster.pixels, scratch_name(out, recipe)
    # Blocks that an operation split by colour or class are stored as one again.
    pixels = pixels.rechunk({} if raster.band_axis is None else {raster.band_axis: -1})
    blocks, done = scratch / "blocks", scratch / "done"
    try:
        with naming_output(out, scratch):
            if not (resume and done.is_dir() and blocks.is_dir()):
                shutil.rmtree(scratch, ignore_errors=True)
                stored = zarr.create_array(
                    blocks, shape=pixels.shape, chunks=pixels.chunksize, dtype=pixels.dtype
                )
                stored.attrs.update({} if raster.nodata is None else {"nodata": str(raster.nodata)})
                done.mkdir()
            finished = {path.name for path in done.iterdir()}
            work = zip(
                windows(pixels.shape, pixels.chunksize), pixels.to_delayed().flat, strict=True
            )
            tasks = [
                dask.delayed(partial(_store, blocks, window, done / str(number)))(block)
                for number, (window, block) in enumerate(work)
                if str(number) not in finished
            ]
            # `disable=None` shows the bar on a terminal only.
            with scheduling, TqdmCallback(disable=None, leave=False):
                dask.compute(tasks)
        if suffix_of(out) == ".zarr":
            _replace_folder(out.resolve(), blocks, scratch / "old")
        else:
            write_raster(out, replace(raster, pixels=zarr.open_array(blocks, mode="r")))
    except (ValueError, TypeError):  # The same recipe would fail again.
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    shutil.rmtree(scratch)


def _store(blocks: Path, window: Window, receipt: Path, block: NDArray[Any]) -> None:
    if not blocks.is_dir():
        raise FileNotFoundError(f"a worker cannot see {blocks}; write to shared storage")
    zarr.open_array(blocks, mode="r+")[window] = block
    receipt.touch()


def _replace_folder(out: Path, new: Path, aside: Path) -> None:
    """No system call replaces a full folder, so the old one steps aside first."""
    try:
        if out.exists():
            out.rename(aside)
        new.rename(out)
    finally:
        if aside.exists() and not out.exists():
            aside.rename(out)
