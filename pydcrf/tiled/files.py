"""Refining a huge image from files to a file."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import dask

from pydcrf._base.recipes import recipe
from pydcrf._engine.threads import thread_count
from pydcrf.io.formats import EmptyArray, FilePath
from pydcrf.io.pair import ImageFiles, Pair
from pydcrf.io.reading import FileKind, Options, Reading
from pydcrf.io.refining import check_outputs, chosen_output, input_files, write_no_masks
from pydcrf.io.results import result_raster
from pydcrf.params import ParamsLike, as_params
from pydcrf.refinement.solve import Output
from pydcrf.tiled.arrays import Sides, missing_points, refine_tiled
from pydcrf.tiled.objects import tiled_instances, tiled_masks
from pydcrf.tiled.outputs import check_replaceable, write_blocks

# Further cores go to the engine, so that memory does not grow with the machine.
_MOST_BLOCKS_AT_ONCE = 4


def refine_files(
    image_path: ImageFiles,
    prediction_path: FilePath,
    out_path: FilePath,
    *,
    tile: Sides = None,
    params: ParamsLike = None,
    kind: FileKind | None = None,
    reading: Reading | Options | None = None,
    output: Output | None = None,
    resume: bool = False,
    threads: int | None = None,
    **options: Any,
) -> Reading:
    """Refine a prediction file tile by tile, as `pydcrf refine --tile` does.

    It runs on the current Dask cluster, if there is one.

    Parameters
    ----------
    image_path, prediction_path
        `.npy`, TIFF and Zarr are read in parts; other formats are read whole.
    out_path
        `.npy`, TIFF and `.zarr` are written in parts. It appears whole or not at all.
    tile, params
        As in `refine_tiled`.
    kind, **options
        What is known about the files: the fields of `pydcrf.io.Options`.
    reading
        In place of those, the reading that was taken of their folder.
    output
        As in `pydcrf.io.refine_file`.
    resume
        Whether to keep the tiles that an interrupted call with the same arguments finished.
    threads
        How many of this machine's cores to use.

    Returns
    -------
    pydcrf.io.Reading
        How the prediction was read.
    """
    params, known = as_params(params), reading or Options(kind, **options)
    inputs, out = input_files(image_path, prediction_path, known), Path(out_path).absolute()
    check_outputs(out, output, None, inputs)
    check_replaceable(out)
    made_by = recipe(inputs, astuple(params), known, output, tile)
    cores = thread_count(threads)
    at_once = max(n for n in range(1, _MOST_BLOCKS_AT_ONCE + 1) if n <= cores and cores % n <= 1)
    each = cores // at_once if dask.base.get_scheduler() is None else None
    with _blocks_at_once(at_once):
        try:
            pair = Pair(image_path, prediction_path, known, lazy=True)
        except EmptyArray as error:
            return write_no_masks(error, image_path, out, known, output)
        pair.reading.check_ignore()
        output = chosen_output(output, pair, out)
        run: Any = {"masks": tiled_masks, "instances": tiled_instances}.get(
            pair.reading.options.kind or "", refine_tiled
        )
        result = run(**pair.sample, params=params, tile=tile, output=output, threads=each)
    raster = result_raster(pair, result, missing_points(pair, tile), out)
    write_blocks(out, raster, made_by, resume, _blocks_at_once(at_once))
    return pair.reading


@contextmanager
def _blocks_at_once(count: int) -> Iterator[None]:
    """Run Dask's local tasks on `count` threads, none of which outlives this block."""
    with ThreadPoolExecutor(count) as pool, dask.config.set(pool=pool):
        yield
