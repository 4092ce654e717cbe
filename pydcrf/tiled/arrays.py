"""`refine_tiled`: `refine` as a lazy Dask array."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import dask
import dask.array as da
import numpy as np

from pydcrf._base.checks import whole_number
from pydcrf._base.errors import InputError
from pydcrf._base.lazy import Shape, inserted
from pydcrf._engine.threads import thread_count
from pydcrf.inputs.arguments import Kind, sorted_arguments
from pydcrf.inputs.axes import find_layout
from pydcrf.inputs.image import ImageForm, WholeImage, describe_image
from pydcrf.inputs.prediction import (
    Description,
    PredictionForm,
    describe_prediction,
    only_prediction,
)
from pydcrf.inputs.scores import ScoreForm
from pydcrf.io import Options, Pair
from pydcrf.io.formats.raster import Raster
from pydcrf.io.results import marked
from pydcrf.params import FIELDS, ParamsLike, as_params
from pydcrf.refinement.boxes import scores_under
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.planner import Planner
from pydcrf.refinement.solve import Output, check_output
from pydcrf.tiled.blocks import Part, call, cut, in_blocks, lazy_array, scan_blocks
from pydcrf.tiled.inputs import as_source, is_path
from pydcrf.tiled.job import BlockJob, Threads, default_overlap
from pydcrf.tiled.scribbles import share_out
from pydcrf.utils import in_colour

Sides = int | Sequence[int] | None
Jobs = list[tuple[BlockJob, list[Part]]]

# By the image's rank: one to two million points.
_DEFAULT_TILE = {2: 1024, 3: 128}
_MOST_BLOCKS = 100_000
_FILE_OPTIONS = ("key", "axis_order", "scale", "nodata", "exif")


def refine_tiled(
    image: Any,
    *,
    params: ParamsLike = None,
    tile: Sides = None,
    overlap: Sides = None,
    output: Output = "labels",
    threads: int | None = None,
    **inputs: Any,
) -> da.Array:
    """Refine an image of any size on overlapping tiles.

    It takes every argument of `refine`, and the result is nearly the same. What the tiles must
    share (value range, classes, where scribbles reach) is found during this call, which may read
    the inputs tile by tile.

    Parameters
    ----------
    image, probs, logits, labels, mask
        NumPy, memory-mapped, Zarr or Dask arrays, or paths. For files it also takes the fields
        of `pydcrf.io.Options`. Pixels without data get NaN or a value that is no class.
    tile : int or sequence of int, optional
        A tile's side, or one per spatial axis. By default 1024 in 2-D and 128 in 3-D.
    overlap : int or sequence of int, optional
        The margin read around each tile. By default 3 times the widest spatial width, or 6
        times if some labels are unknown.
    threads : int, optional
        For each tile. Dask runs several tiles at once, so by default a tile takes one thread,
        or its share of the cores if there are fewer tiles than cores.

    Returns
    -------
    dask.array.Array
        With one chunk per tile. Use `.compute()`, `.to_zarr(path)` or `dask.array.store`.

    Examples
    --------
    >>> image = np.repeat([[0] * 30 + [255] * 34], 64, axis=0)
    >>> labels = pydcrf.refine_tiled(image, probs=[[0.2, 0.8]], tile=32)
    >>> labels.chunks
    ((32, 32), (32, 32))
    >>> int(labels.compute()[0].argmax())
    30
    """
    check_output(output)
    params = as_params(params, **{key: inputs.pop(key) for key in FIELDS if key in inputs})
    of_files = {key: inputs.pop(key) for key in _FILE_OPTIONS if key in inputs}
    _, of_image, said = sorted_arguments({"image": image, **inputs})
    image = as_source(in_colour(image), "image")
    mask = as_source(of_image.pop("mask", None), "mask")
    kind, values = only_prediction({k: said.pop(k, None) for k in get_args(Kind)}, as_source)
    if of_files or any(map(is_path, (image, values, mask))):
        files: Any = [x if x is None or is_path(x) else Raster(x) for x in (image, values, mask)]
        rest = {"num_labels": said.pop("num_labels", None), "params": params}
        options = Options(kind, mask=files[2], **{"ignore": None, **of_image, **said, **of_files})
        pair = Pair(files[0], files[1], options, lazy=True)
        return _refine_pair(pair, output, tile, overlap=overlap, threads=threads, **rest)
    given, channel_axis = Description(**said), of_image.get("channel_axis", "auto")
    value_range, spacing = of_image.get("value_range"), of_image.get("spacing")
    layout = find_layout(image, values, kind, given.known(channel_axis, spacing))
    sides = _block_sides(tile, layout.image_shape)
    scan = partial(scan_blocks, sides)
    seen = describe_image(image, layout.channel_axis, value_range, spacing, mask, scan)
    values, form = describe_prediction(kind, values, layout, mask, params, given, scan)
    plan = Planner(WholeImage(image, seen, mask), values, form).plan(params)
    jobs = _jobs((image, values, mask), seen, form, plan, sides, overlap, threads)
    return (_probs if output == "probs" else _labels)(jobs, seen, form, sides)


def _refine_pair(pair: Pair, output: Output, tile: Sides, **settings: Any) -> da.Array:
    """The result for files, in the shape that their arrays would give."""
    pair.reading.check_ignore()
    result = refine_tiled(**pair.sample, **settings, output=output, tile=tile)
    result = marked(pair, result, missing_points(pair, tile), output == "probs").pixels
    is_one_class = output == "probs" and pair.content.values.shape == (1, *pair.layout.grid)
    return result[None] if is_one_class and "labels" not in pair.sample else result


def missing_points(pair: Pair, tile: Sides) -> da.Array | None:
    """The pair's points without data, in the blocks of its result."""
    if pair.missing is None:
        return None
    return in_blocks(pair.missing, _block_sides(tile, pair.layout.image_shape))


def _per_axis(value: int | Sequence[int], rank: int, name: str, minimum: int) -> Shape:
    values = np.ravel(value).tolist()
    if len(values) not in (1, rank):
        raise ValueError(f"{name} must be one number or {rank} numbers, not {value!r}")
    return tuple(whole_number(side, name, minimum) for side in values) * (rank // len(values))


def _block_sides(tile: Sides, shape: Shape) -> Shape:
    sides = _per_axis(_DEFAULT_TILE[len(shape)] if tile is None else tile, len(shape), "tile", 1)
    blocks = np.ceil(np.divide(shape, sides)).prod()
    if blocks > _MOST_BLOCKS:
        raise InputError(
            f"of {tile} cuts {shape} into {blocks:,.0f} tiles, more than {_MOST_BLOCKS:,}",
            "use a larger tile",
            about="tile",
        )
    return tuple(map(min, sides, shape))


def _jobs(
    sources: tuple[Any, Any, Any],
    image: ImageForm,
    form: PredictionForm,
    plan: Plan,
    sides: Shape,
    overlap: Sides,
    threads: int | None,
) -> Jobs:
    """Each block's job, and the parts of the image, prediction and mask that it reads."""
    margins = default_overlap(image, form, plan)
    if overlap is not None:
        margins = _per_axis(overlap, len(sides), "overlap", 0)
    margins = tuple(max(margin, 1) for margin in margins)  # Scribbles look one point beyond.
    cores = cut(image.shape, sides)
    if threads is None:
        share = Threads(local=max(1, thread_count() // len(cores)), on_cluster=1)
    else:
        share = Threads(thread_count(threads), thread_count(threads))
    pixels, values, mask = sources
    everywhere = form.positions(image.shape)
    jobs = []
    for core in cores:
        padded = core.grown(margins, image.shape, plan.steps)
        scores_box, positions = scores_under(padded, everywhere)
        scores = Part(values, scores_box, form.class_axis)
        name = scores.called(form.kind)
        job = BlockJob(image, form, plan, share, core, padded, scores_box, positions, name)
        jobs.append((job, [Part(pixels, padded, image.channel_axis), scores, Part(mask, padded)]))
    return jobs


def _probs(jobs: Jobs, image: ImageForm, form: PredictionForm, sides: Shape) -> da.Array:
    axis: int | None = 0
    classes = form.num_labels
    if isinstance(form, ScoreForm):
        axis, classes = form.class_axis, 1 if form.foreground else classes
    calls = [call(partial(job.probs, axis), parts) for job, parts in jobs]
    shape, chunk = inserted(image.shape, axis, classes), inserted(sides, axis, classes)
    return lazy_array(calls, shape, chunk, np.float32)


def _labels(jobs: Jobs, image: ImageForm, form: PredictionForm, sides: Shape) -> da.Array:
    if form.unknown_share:
        # Every block is refined twice, since keeping the first results would take the memory.
        found = dask.compute(*(call(job.seeds, parts) for job, parts in jobs))
        shares = share_out(found, [job.core for job, _ in jobs], image.spacing)
        calls = [
            call(partial(job.filled_labels, seeds), parts)
            for (job, parts), seeds in zip(jobs, shares, strict=True)
        ]
    else:
        calls = [call(job.labels, parts) for job, parts in jobs]
    return lazy_array(calls, image.shape, sides, form.class_ids.dtype)
