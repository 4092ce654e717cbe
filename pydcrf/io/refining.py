"""Refining from files to a file."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.atomic import refuse_overwriting, refuse_read_only
from pydcrf._base.errors import InputError
from pydcrf._base.lazy import without
from pydcrf.inputs.axes import channel_axis_for
from pydcrf.inputs.runs import distinct
from pydcrf.io.formats import (
    ARRAY,
    EmptyArray,
    FilePath,
    check_writable,
    sidecars,
    suffix_of,
    write_raster,
)
from pydcrf.io.formats.raster import Raster
from pydcrf.io.images import open_image, upright
from pydcrf.io.names import check_names
from pydcrf.io.nnunet import plans_beside
from pydcrf.io.pair import ImageFiles, Pair
from pydcrf.io.reading import Options, Reading, given_options
from pydcrf.io.results import check_holds_probabilities
from pydcrf.objects import refine_instances, refine_masks
from pydcrf.objects.masks import on_top
from pydcrf.params import Params, ParamsLike
from pydcrf.refinement import Refiner
from pydcrf.refinement.solve import Output, check_output

_NO_CRF = Params(iterations=0, gaussian_weight=0, bilateral_weight=0)
# What is written, the labels before and after, and those that have vanished.
Results = tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]


class Outcome(NamedTuple):
    """What refining a file did."""

    points: int
    changed: int  # points whose label is not the prediction's
    unknown: int  # points that the prediction left unknown; they count as changed
    reading: Reading
    vanished: tuple[str, ...] = ()  # the classes or masks that have no point left


def refine_file(
    image: ImageFiles,
    prediction: FilePath,
    out: FilePath,
    params: ParamsLike = None,
    *,
    options: Options | Reading | None = None,
    output: Output | None = None,
    preview: FilePath | None = None,
    classes: Sequence[str] = (),
    threads: int | None = None,
) -> Outcome:
    """Refine a prediction file along the edges of its image, as `pydcrf refine` does.

    Parameters
    ----------
    image, prediction
        The files to read. The image may be several, one for each band.
    out
        The file to write, in the prediction's own form. It appears whole or not at all.
    params, threads
        As in `pydcrf.refine`.
    options
        What is known about the files, or the `Reading` that `survey` took of their folder.
    output
        "labels" or "probs". By default scores give probabilities if `out` ends in `.npy` or
        `.npz`, and anything else gives labels.
    preview
        A PNG or JPEG file for a picture of the image, before, after and what changed.
    classes
        The classes' names, from id 0 on, for the preview and the outcome.

    Examples
    --------
    >>> np.save("image.npy", np.repeat([[0, 0, 0, 255, 255, 255, 255, 255]], 8, axis=0))
    >>> np.save("scores.npy", [[-1.5, 1.5]] * 2)
    >>> outcome = pydcrf.io.refine_file("image.npy", "scores.npy", "refined.png")
    >>> pydcrf.io.read_image("refined.png").shape[:2]
    (8, 8)
    """
    check_writable(out)
    check_outputs(out, output, preview, input_files(image, prediction, options))
    try:
        pair = Pair(image, prediction, options)
    except EmptyArray as error:
        return Outcome(0, 0, 0, write_no_masks(error, image, out, options, output))
    pair.reading.check_ignore()
    output, kind = chosen_output(output, pair, out), pair.reading.options.kind
    run = {"masks": _masks, "instances": _instances}.get(kind or "", _classes)
    if len(classes):
        _check_names(classes, pair)
    result, before, after, lost = run(pair, params, output, threads)
    pair.write(out, result)
    if preview is not None:
        save_preview(preview, pair, before, after, classes)
    ignore = pair.sample.get("ignore")
    unknown = 0 if ignore is None else int(np.count_nonzero(before == ignore))
    vanished = tuple(_described(pair, classes, int(n))[0] for n in lost if n != ignore)
    changed = int(np.count_nonzero(before != after))
    return Outcome(after.size, changed, unknown, pair.reading, vanished)


def _check_names(names: Sequence[str], pair: Pair) -> None:
    if isinstance(names, str):
        raise TypeError(f"classes must be a list of names, not {names!r}")
    axis, count = pair.layout.class_axis, None
    if pair.reading.kind != "labels":
        alone = 1 if pair.reading.options.kind == "masks" else 2
        count = alone if axis is None else pair.content.values.shape[axis]
    check_names(names, "the list of classes", pair.content.packed, count)


def write_no_masks(
    empty: EmptyArray,
    image: ImageFiles,
    out: FilePath,
    options: Options | Reading | None,
    output: Output | None,
) -> Reading:
    """Give a stack of no masks its result, or raise `empty` if the file is no such stack."""
    given = given_options(options)
    if given.kind != "masks" or not empty.shape:
        raise empty
    if suffix_of(out) not in ARRAY:
        raise ValueError(f"cannot write a stack of no masks to {out}; write .npy")
    shown = open_image(image, lazy=True)
    sides = upright(shown, given.exif).pixels.shape
    rank, is_last = max(sum(n > 1 for n in empty.shape), 2), empty.shape[0] > 1
    shape = without(sides, channel_axis_for(rank, sides, given.channel_axis_of(shown)))
    dtype, header = (np.float32, "probs") if output == "probs" else (np.uint8, "labels")
    stack = np.zeros((*shape, 0) if is_last else (0, *shape), dtype)
    write_raster(out, Raster(stack, header=header))
    return Reading(given, "probs", notes=("of which there are none",))


def _classes(pair: Pair, params: ParamsLike, output: Output, threads: int | None) -> Results:
    refiner, prepared = Refiner.from_sample(pair.sample, params, threads)
    is_labels, axis = pair.reading.kind == "labels", pair.layout.class_position
    after = result = refiner.run(prepared, output=output)
    if output == "probs" and is_labels:
        after = prepared.class_ids[result.argmax(0)]
    elif output == "probs":
        after = (result > 0.5).view(np.uint8) if axis is None else result.argmax(axis)
    before = pair.sample["labels"] if is_labels else refiner.run(prepared, _NO_CRF)
    return result, before, after, np.setdiff1d(distinct(before), distinct(after))


def _instances(pair: Pair, params: ParamsLike, output: Output, threads: int | None) -> Results:
    sample = {key: value for key, value in pair.sample.items() if key != "ignore"}
    ids = sample.pop("labels")
    result = refine_instances(instance_ids=ids, **sample, params=params, threads=threads)
    return result, ids, result, np.setdiff1d(distinct(ids), distinct(result))


def _masks(pair: Pair, params: ParamsLike, output: Output, threads: int | None) -> Results:
    axis, sample = pair.layout.class_position, {**pair.sample, "threads": threads}
    if axis is None:
        sample |= {key: sample[key][None] for key in ("logits", "probs", "masks") if key in sample}
    stack = refine_masks(**sample, params=params, output=output)
    before = refine_masks(**sample, params=_NO_CRF)
    result = stack.view(np.uint8) if output == "labels" else stack
    after = stack if output == "labels" else stack > 0.5
    lost = np.flatnonzero(
        [old.any() and not new.any() for old, new in zip(before, after, strict=True)]
    )
    result = result[0] if axis is None else np.moveaxis(result, 0, axis)
    return result, on_top(before), on_top(after), lost + 1


def _described(pair: Pair, names: Sequence[str], label: int) -> tuple[str, list[int] | None]:
    """A label's name, and its colour if the file gives one. Masks are numbered from 1."""
    content, kind, colour = pair.content, pair.reading.options.kind, None
    if pair.reading.kind == "labels" and (content.packed or content.palette is not None):
        rgba = content.colours(np.array([label], content.levels.dtype))[0]
        colour = (rgba[:3] >> 8 * (rgba.itemsize - 1)).tolist()
        if content.packed:
            return f"#{bytes(colour).hex()}", colour
    number = label - (kind == "masks")
    if not len(names) and pair.reading.kind != "labels" and pair.layout.class_axis is None:
        names, number = ("background", "foreground"), label
    if 0 <= number < len(names):
        return str(names[number]), colour
    if label == (0 if kind == "masks" else pair.sample.get("background")):
        return "background", colour
    noun = {"masks": "mask", "instances": "object"}.get(kind or "", "class")
    return f"{noun} {number}", colour


def save_preview(
    path: FilePath, pair: Pair, before: NDArray[Any], after: NDArray[Any], names: Sequence[str] = ()
) -> None:
    """Draw a pair's labels, in the file's own colours if it has any."""
    from pydcrf.preview import UNKNOWN, Class, draw_preview, save_picture

    def describe(label: int) -> Class:
        is_unknown = label == pair.sample.get("ignore")
        return UNKNOWN if is_unknown else Class(*_described(pair, names, label))

    save_picture(path, draw_preview(pair.sample, before, after, describe))


def chosen_output(output: Output | None, pair: Pair, out: FilePath) -> Output:
    kind = pair.reading.options.kind
    if kind == "instances" and output == "probs":
        raise InputError("must be labels for instances", about="output")
    gives_probs = pair.reading.kind != "labels" and kind != "masks" and suffix_of(out) in ARRAY
    return output or ("probs" if gives_probs else "labels")


def input_files(
    image: ImageFiles, prediction: FilePath, options: Options | Reading | None
) -> list[FilePath]:
    """Every file that is read for a pair."""
    mask = given_options(options).mask
    bands = [image] if isinstance(image, str | os.PathLike) else image
    rasters = [*bands, prediction, *([mask] if mask else [])]
    beside = (file for raster in rasters for file in sidecars.describing(raster))
    return [*rasters, *beside, *plans_beside(prediction)]


def check_outputs(
    out: FilePath, output: Output | None, preview: FilePath | None, inputs: Iterable[FilePath]
) -> None:
    """Refuse, before any work, outputs that would be lossy or would replace another file."""
    check_output("labels" if output is None else output)
    if suffix_of(out) != ".zarr":
        check_writable(out)
    if output == "probs":
        check_holds_probabilities(out)
    if preview is not None and suffix_of(preview) not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"cannot write the preview to {preview}; end its name in .png")
    if preview is not None and os.path.realpath(preview) == os.path.realpath(out):
        raise ValueError(f"the preview and the output are both {out}; give them different names")
    refuse_overwriting(filter(None, (out, preview)), inputs)
    for path in filter(None, (out, preview)):
        refuse_read_only(path)
