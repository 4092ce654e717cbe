"""Writing a lazy array to a file, which appears whole or not at all.

Every block goes to a file of its own, in a Zarr array, so workers on different machines never
write to the same file and a task can safely run twice. Other formats are then copied from that.
"""

import errno
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask
import zarr
from dask.callbacks import Callback
from numpy.typing import NDArray

from pydcrf._base.atomic import claiming, clear_claimed, naming_output, scratch_name
from pydcrf._base.lazy import Lazy, Shape, Window, windows
from pydcrf._base.progress import progress_bar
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
    # Blocks that an operation split by colour or class, or flipped, are stored as a plain grid.
    whole = {} if raster.band_axis is None else {raster.band_axis: -1}
    pixels = pixels.rechunk(dict(enumerate(pixels.chunksize)) | whole)
    blocks, done, sides = scratch / "blocks", scratch / "done", pixels.chunksize
    with naming_output(out, scratch), claiming(scratch):
        try:
            if not (resume and done.is_dir() and blocks.is_dir()):
                clear_claimed(scratch)
                stored = zarr.create_array(
                    blocks, shape=pixels.shape, chunks=sides, dtype=pixels.dtype.str
                )
                stored.attrs.update({} if raster.nodata is None else {"nodata": str(raster.nodata)})
                done.mkdir()
            finished = {path.name for path in done.iterdir()}
            work = zip(windows(pixels.shape, sides), pixels.to_delayed().flat, strict=True)
            tasks = [
                dask.delayed(partial(_store, blocks, window, done / str(number)))(block)
                for number, (window, block) in enumerate(work)
                if str(number) not in finished or not _are_stored(blocks, sides, window)
            ]
            with scheduling, _counting():
                dask.compute(tasks)
            if suffix_of(out) == ".zarr":
                _require_stored(blocks, sides, tuple(slice(0, size) for size in pixels.shape))
                _replace_folder(out.resolve(), blocks, scratch / "old")
            else:
                copied = Lazy(partial(_load, blocks, sides), pixels.shape, pixels.dtype, sides)
                write_raster(out, replace(raster, pixels=copied))
        except (ValueError, TypeError):  # The same recipe would fail again.
            clear_claimed(scratch)
            raise
        clear_claimed(scratch)


def _are_stored(blocks: Path, sides: Shape, window: Window) -> bool:
    met = (range(s.start // n, -(-s.stop // n)) for s, n in zip(window, sides, strict=True))
    return all(blocks.joinpath("c", *map(str, at)).is_file() for at in itertools.product(*met))


def _require_stored(blocks: Path, sides: Shape, window: Window) -> None:
    """Zarr reads a block that is gone as zeros."""
    if not _are_stored(blocks, sides, window):
        raise OSError(errno.ENOENT, "some of its tiles were deleted meanwhile; run again")


def _load(blocks: Path, sides: Shape, window: Window) -> Any:
    values = zarr.open_array(blocks, mode="r")[window]
    _require_stored(blocks, sides, window)
    return values


def _store(blocks: Path, window: Window, receipt: Path, block: NDArray[Any]) -> None:
    if not blocks.is_dir():
        raise FileNotFoundError(f"a worker cannot see {blocks}; write to shared storage")
    zarr.open_array(blocks, mode="r+").with_config({"write_empty_chunks": True})[window] = block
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


@contextmanager
def _counting() -> Iterator[None]:
    """A bar over Dask's local tasks. tqdm's own callback warns in a notebook without widgets."""

    def start(graph: Any, state: dict[str, Any]) -> None:
        bar.total = len(state["ready"]) + len(state["waiting"])

    with (
        progress_bar(None, "task", True) as bar,
        Callback(start_state=start, posttask=lambda *_: bar.update()),
    ):
        yield
