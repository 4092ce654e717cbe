"""`refine_tiled`: `refine` as a lazy Dask array."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from pydcrf._base.checks import whole_number
from pydcrf._base.threads import thread_count
from pydcrf.params import Params, as_params
from pydcrf.refinement.axes import ChannelAxis, Shape, find_channel_axis, possible_grids, without
from pydcrf.refinement.image import ImageReading, read_image
from pydcrf.refinement.prediction import Reading, only_prediction, read_prediction
from pydcrf.refinement.scores import ScoreReading
from pydcrf.refinement.solve import Output, check_output, settle_params
from pydcrf.tiled.blocks import Call, Part, compute, cut, inserted, lazy_array, scan_blocks
from pydcrf.tiled.job import BlockJob, Threads, default_overlap, scores_under
from pydcrf.tiled.scribbles import share_out
from pydcrf.tiled.sources import as_source
from pydcrf.utils import in_colour

Sides = int | Sequence[int] | None
Jobs = dict[Shape, tuple[BlockJob, list[Part]]]

# By the image's rank: one to two million points.
_DEFAULT_TILE = {2: 1024, 3: 128}
_MOST_BLOCKS = 1_000_000


def refine_tiled(
    image: Any,
    *,
    probs: Any = None,
    logits: Any = None,
    labels: Any = None,
    params: Params | str | None = None,
    tile: Sides = None,
    overlap: Sides = None,
    output: Output = "labels",
    class_axis: int | None = None,
    channel_axis: ChannelAxis = "auto",
    align_corners: bool = False,
    confidence: float = 0.7,
    ignore: int | None = None,
    num_labels: int | None = None,
    value_range: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    mask: Any = None,
    threads: int | None = None,
) -> da.Array:
    """Refine an image of any size on overlapping blocks.

    The arguments are those of `refine`, and the result is nearly the same. What the blocks must
    share (value range, classes, where scribbles reach) is found during this call, which may read
    the inputs block by block.

    Parameters
    ----------
    image, probs, logits, labels, mask
        NumPy, memory-mapped, Zarr or Dask arrays, or the paths of `.npy`, TIFF or Zarr files.
    tile
        A block's side, or one per spatial axis. By default 1024 in 2-D and 128 in 3-D.
    overlap
        The margin read around each block. By default 3 times the widest spatial width, or 6
        times if some labels are unknown.
    threads
        For each block. Dask runs several blocks at once, so by default a block takes one thread,
        or its share of the cores if there are fewer blocks than cores.

    Returns
    -------
    dask.array.Array
        With one chunk per block. Use `.compute()`, `.to_zarr(path)` or `dask.array.store`.
    """
    check_output(output)
    params = as_params(params)
    image = as_source(in_colour(image), "image")
    mask = None if mask is None else as_source(mask, "mask")
    kind, values = only_prediction(probs, logits, labels, as_source)
    grids = possible_grids(kind, values.shape, class_axis) if mask is None else [mask.shape]
    axis = find_channel_axis(image.shape, channel_axis, grids)
    sides = _tile_sides(tile, without(image.shape, axis))
    scan = partial(scan_blocks, sides)
    seen = read_image(image, axis, value_range, spacing, mask, scan)
    reading = read_prediction(
        kind,
        values,
        seen,
        mask,
        params,
        class_axis=class_axis,
        align_corners=align_corners,
        confidence=confidence,
        ignore=ignore,
        num_labels=num_labels,
        scan=scan,
    )
    params = settle_params(params, seen, reading)
    jobs = _plan((image, values, mask), seen, reading, params, sides, overlap, threads)
    return (_probs if output == "probs" else _labels)(jobs, seen, reading, sides)


def _per_axis(value: int | Sequence[int], rank: int, name: str, minimum: int) -> Shape:
    values = np.ravel(value).tolist()
    if len(values) not in (1, rank):
        raise ValueError(f"{name} must be one number or {rank} numbers, not {value!r}")
    return tuple(whole_number(side, name, minimum) for side in values) * (rank // len(values))


def _tile_sides(tile: Sides, shape: Shape) -> Shape:
    sides = _per_axis(_DEFAULT_TILE[len(shape)] if tile is None else tile, len(shape), "tile", 1)
    blocks = np.ceil(np.divide(shape, sides)).prod()
    if blocks > _MOST_BLOCKS:
        raise ValueError(
            f"tile={tile} cuts {shape} into {blocks:,.0f} blocks, more than {_MOST_BLOCKS:,}; "
            "use a larger tile"
        )
    return tuple(map(min, sides, shape))


def _plan(
    sources: tuple[Any, Any, Any],
    image: ImageReading,
    reading: Reading,
    params: Params,
    sides: Shape,
    overlap: Sides,
    threads: int | None,
) -> Jobs:
    """Each block's job, and the parts of the image, prediction and mask that it reads."""
    margins = default_overlap(image, reading, params)
    if overlap is not None:
        margins = _per_axis(overlap, len(sides), "overlap", 0)
    margins = tuple(max(margin, 1) for margin in margins)  # Scribbles look one point beyond.
    cores = dict(cut(image.shape, sides))
    if threads is None:
        share = Threads(local=max(1, thread_count() // len(cores)), on_cluster=1)
    else:
        share = Threads(thread_count(threads), thread_count(threads))
    pixels, values, mask = sources
    everywhere = reading.positions(image.shape)
    jobs = {}
    for index, core in cores.items():
        padded = core.grown(margins, image.shape)
        scores_box, positions = scores_under(padded, everywhere)
        scores = Part(values, scores_box, reading.class_axis)
        name = scores.called(reading.kind)
        job = BlockJob(image, reading, params, share, core, padded, scores_box, positions, name)
        jobs[index] = job, [Part(pixels, padded, image.channel_axis), scores, Part(mask, padded)]
    return jobs


def _probs(jobs: Jobs, image: ImageReading, reading: Reading, sides: Shape) -> da.Array:
    axis: int | None = 0
    classes = reading.num_labels
    if isinstance(reading, ScoreReading):
        axis, classes = reading.class_axis, 1 if reading.foreground else classes
    calls = {
        inserted(index, axis, 0): Call(partial(job.probs, axis), parts)
        for index, (job, parts) in jobs.items()
    }
    shape, chunk = inserted(image.shape, axis, classes), inserted(sides, axis, classes)
    return lazy_array(calls, shape, chunk, np.float32)


def _labels(jobs: Jobs, image: ImageReading, reading: Reading, sides: Shape) -> da.Array:
    if reading.unknown_share:
        # Every block is refined twice, since keeping the first results would take the memory.
        found = compute({index: Call(job.seeds, parts) for index, (job, parts) in jobs.items()})
        shares = share_out(found, [job.core for job, _ in jobs.values()], image.spacing)
        calls = {
            index: Call(partial(job.filled_labels, seeds), parts)
            for (index, (job, parts)), seeds in zip(jobs.items(), shares, strict=True)
        }
    else:
        calls = {index: Call(job.labels, parts) for index, (job, parts) in jobs.items()}
    return lazy_array(calls, image.shape, sides, reading.class_ids.dtype)
