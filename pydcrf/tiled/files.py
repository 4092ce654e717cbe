"""Refining a huge image from files to a file."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import numpy as np

from pydcrf._base.threads import thread_count
from pydcrf.io.formats import ARRAY, FilePath, suffix_of
from pydcrf.io.formats.raster import Raster
from pydcrf.io.reading import Options, Reading
from pydcrf.io.refining import refuse_overwriting
from pydcrf.params import Params, as_params
from pydcrf.refinement.summary import Kind
from pydcrf.tiled.arrays import Sides, refine_tiled
from pydcrf.tiled.inputs import LazyPair
from pydcrf.tiled.outputs import check_output_path, write_array

# Further cores go to the engine, so that memory does not grow with the machine.
_MOST_BLOCKS_AT_ONCE = 4


def refine_files(
    image_path: FilePath,
    prediction_path: FilePath,
    out_path: FilePath,
    *,
    tile: Sides = None,
    params: Params | str | None = None,
    kind: Kind | None = None,
    reading: Reading | None = None,
    threads: int | None = None,
    **options: Any,
) -> Reading:
    """Refine a prediction file block by block, as `pydcrf refine --tile` does.

    It runs on the current Dask cluster, if there is one.

    Parameters
    ----------
    image_path, prediction_path
        `.npy`, TIFF and Zarr are read in blocks; other formats are read whole.
    out_path
        `.npy`, TIFF and `.zarr` are written in blocks. Scores give labels, or probabilities if it
        is a NumPy file. It appears whole or not at all.
    tile, params
        As in `refine_tiled`.
    kind, **options
        What is known about the files: the fields of `pydcrf.io.Options`.
    reading
        In place of those, the reading that was taken of their folder.
    threads
        How many of this machine's cores to use.

    Returns
    -------
    pydcrf.io.Reading
        How the prediction was read.
    """
    params, known = as_params(params), reading or Options(kind, **options)
    inputs, out = (Path(image_path), Path(prediction_path)), Path(out_path).absolute()
    check_output_path(out)
    refuse_overwriting([out], inputs)
    cores = thread_count(threads)
    at_once = max(n for n in range(1, _MOST_BLOCKS_AT_ONCE + 1) if n <= cores and cores % n <= 1)
    each = cores // at_once if dask.base.get_scheduler() is None else None
    with _blocks_at_once(at_once):
        pair = LazyPair(*inputs, known)
        gives_probs = pair.reading.kind != "labels" and suffix_of(out) in ARRAY
        result = refine_tiled(
            **pair.sample,
            params=params,
            tile=tile,
            output="probs" if gives_probs else "labels",
            threads=each,
        )
    form = Raster(np.empty(0), header="probs")
    pixels, form = (result, form) if gives_probs else pair.painted(result, suffix_of(out))
    write_array(out, pixels, form, _blocks_at_once(at_once))
    return pair.reading


@contextmanager
def _blocks_at_once(count: int) -> Iterator[None]:
    """Run Dask's local tasks on `count` threads, none of which outlives this block."""
    with ThreadPoolExecutor(count) as pool, dask.config.set(pool=pool):
        yield
