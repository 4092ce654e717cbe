"""Refining the masks of a COCO file."""

import json
import os
from collections import defaultdict
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.atomic import (
    FilePath,
    atomic_path,
    clearing_leftovers,
    refuse_overwriting,
    refuse_read_only,
)
from pydcrf._base.errors import UNREADABLE, Fix, InputError, naming
from pydcrf._base.lazy import without
from pydcrf._base.progress import with_progress
from pydcrf._engine.ordered import map_in_order
from pydcrf.inputs.axes import channel_axis_for
from pydcrf.io import segmentations
from pydcrf.io.axis_order import require_upright
from pydcrf.io.formats import suffix_of
from pydcrf.io.images import open_image, upright
from pydcrf.io.reading import Options
from pydcrf.objects import refine_masks
from pydcrf.params import Params, ParamsLike, as_params

Record = dict[str, Any]
_OPTIONS = ("channel_axis", "confidence", "value_range", "exif")


class CocoOutcome(NamedTuple):
    """What refining a COCO file did."""

    masks: int  # that were refined
    changed: int  # of those
    emptied: int  # of those: nothing would have been left, so they stay as they were
    problems: list[tuple[str, Exception]]  # each annotation or image that was left, and why


def refine_coco(
    images: FilePath,
    annotations: FilePath,
    out: FilePath,
    params: ParamsLike = None,
    *,
    image_list: FilePath | None = None,
    options: Options | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> CocoOutcome:
    """Refine each mask of a COCO file as `refine_masks` would. It needs the `coco` extra.

    Run-length codes and polygons stay what they were, `area` and `bbox` follow, and every other
    field is kept. A broken annotation is left as it was.

    Parameters
    ----------
    images : str or path
        The folder in which each `file_name` starts.
    annotations : str or path
        A COCO file, or a bare list of results.
    out : str or path
        The `.json` file to write. It appears whole or not at all.
    params
        As for `pydcrf.refine`.
    image_list : str or path, optional
        For a list of results: the COCO file that names their images.
    options : Options, optional
        Its `channel_axis`, `confidence`, `value_range` and `exif` apply.
    executor, jobs
        As for `pydcrf.refine_many`.
    progress : bool, default True
        Whether a terminal or a notebook gets a progress bar.

    Examples
    --------
    >>> pydcrf.io.refine_coco("images", "instances.json", "refined.json")  # doctest: +SKIP
    CocoOutcome(masks=12, changed=12, emptied=0, problems=[])
    """
    setting, given = as_params(params), _checked(options or Options())
    if not Path(images).is_dir():
        raise ValueError(f"{images} is no folder; give the one that holds the COCO file's images")
    if suffix_of(out) != ".json" or Path(out).is_dir():
        raise ValueError(f"cannot write a COCO file to {out}; give a file name that ends in .json")
    refuse_overwriting([out], filter(None, (annotations, image_list)))
    refuse_read_only(out)
    segmentations.codec()
    document, records, listed = _read(annotations, image_list)
    groups, problems = _by_image(records, listed)
    if records and not (groups or problems):
        raise ValueError(f"no annotation in {annotations} has a segmentation")
    work = (
        (_image_path(images, entry), entry, [records[n]["segmentation"] for n in rows])
        for entry, rows in groups
    )
    refined: list[Record | None] = []
    refine = partial(_refine_image, setting, given)
    with closing(map_in_order(refine, work, executor, jobs)) as futures:
        counted = with_progress(futures, len(groups), "image", progress)
        for future, (entry, rows) in zip(counted, groups, strict=True):
            if isinstance(results := future.result(), Exception):
                problems.append((f"image {entry['file_name']}", results))
                continue
            for row, result in zip(rows, results, strict=True):
                if isinstance(result, Exception):
                    problems.append((_name(records, row), result))
                else:
                    refined.append(result)
                    records[row] |= {k: v for k, v in (result or {}).items() if k in records[row]}
    if problems and not refined:
        with naming(f"no mask of {annotations} could be refined: {problems[0][0]}"):
            raise problems[0][1]
    with clearing_leftovers([out]), atomic_path(out) as temporary:
        temporary.write_text(json.dumps(document, separators=(",", ":")), "ascii")
    return CocoOutcome(len(refined), sum(map(bool, refined)), refined.count(None), problems)


def _checked(options: Options) -> Options:
    for field in fields(options):
        value = getattr(options, field.name)
        is_usual = value == field.default or (field.name, value) == ("kind", "masks")
        if not (is_usual or field.name in _OPTIONS):
            raise InputError("does not apply to a COCO file", "leave it out", about=field.name)
    return options


def _read(annotations: FilePath, image_list: FilePath | None) -> tuple[Any, list[Any], list[Any]]:
    """The whole document, its annotations, and the images that they refer to."""
    document = records = _load(annotations)
    if not isinstance(document, list):
        records = _list_in(document, "annotations", annotations)
    elif image_list is None:
        problem = f"{annotations} is a list of results, which does not name their images"
        raise InputError(problem, Fix("image_list", when="with the COCO file that does"))
    listing = _load(image_list) if image_list else document
    return document, records, _list_in(listing, "images", image_list or annotations)


def _load(path: FilePath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path}: it is not valid JSON ({error})") from None


def _list_in(document: Any, key: str, path: FilePath) -> list[Any]:
    if not (isinstance(document, dict) and isinstance(document.get(key), list)):
        raise ValueError(f"{path} is no COCO file: it has no list of {key}")
    return document[key]


def _name(records: list[Any], row: int) -> str:
    has_id = isinstance(records[row], dict) and "id" in records[row]
    return f"annotation {records[row]['id']!r}" if has_id else f"the annotation at index {row}"


def _by_image(
    records: list[Any], listed: list[Any]
) -> tuple[list[tuple[Record, list[int]]], list[tuple[str, Exception]]]:
    """Each image with the rows of its masks, and the annotations that have no one image."""
    entries: dict[Any, dict[str, Record]] = defaultdict(dict)
    for entry in listed:
        has_name = isinstance(entry, dict) and isinstance(entry.get("file_name"), str)
        if has_name and isinstance(entry.get("id"), int | float | str):
            entries[entry["id"]][entry["file_name"]] = entry
    rows: dict[Any, list[int]] = defaultdict(list)
    problems: list[tuple[str, Exception]] = []
    for row, record in enumerate(records):
        if isinstance(record, dict) and not record.get("segmentation"):
            continue  # A box or keypoints.
        key = record.get("image_id") if isinstance(record, dict) else None
        count = len(entries.get(key, ())) if isinstance(key, int | float | str) else 0
        if count == 1:
            rows[key].append(row)
        else:
            problem = f"{count or 'no'} images with a file_name have its image_id, {key!r}"
            problems.append((_name(records, row), ValueError(problem)))
    return [(next(iter(entries[key].values())), found) for key, found in rows.items()], problems


def _image_path(folder: FilePath, entry: Record) -> Path:
    """The image's file. macOS stores an accent as a character of its own."""
    name = entry["file_name"]
    spellings = name, normalize("NFC", name), normalize("NFD", name)
    paths = [Path(folder, spelling).absolute() for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def _refine_image(
    params: Params, options: Options, work: tuple[Path, Record, list[Any]], threads: int
) -> list[Record | Exception | None] | Exception:
    """For each mask: its new fields, none if it is unchanged, None if it emptied, or its error."""
    path, entry, given = work
    try:
        image, axis = _read_image(path, entry, options)
        shape = without(image.shape, axis)
        said: Record = {"confidence": options.confidence, "value_range": options.value_range}
        said |= {"params": params, "channel_axis": axis, "threads": threads}
        refine = partial(refine_masks, image, progress=False, **said)
        return [_refine_mask(refine, each, shape) for each in given]
    except UNREADABLE as error:
        return _bare(error)


def _refine_mask(
    refine: Any, segmentation: Any, shape: tuple[int, ...]
) -> Record | Exception | None:
    try:
        before = segmentations.decode(segmentation, shape)
    except ValueError as error:
        return _bare(error)
    (after,) = refine(masks=before[None], class_axis=0)
    if np.array_equal(before, after):
        return {}
    return segmentations.encode(after, segmentation) if after.any() else None


def _bare(error: Exception) -> Exception:
    """The error without its frames, which would keep the pixels alive."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def _read_image(path: Path, entry: Record, options: Options) -> tuple[NDArray[Any], int | None]:
    """The pixels on which the masks were drawn, and their channel axis."""
    stored = open_image(path)
    pixels = upright(stored, options.exif).pixels
    axis = channel_axis_for(2, pixels.shape, options.channel_axis_of(stored))
    shape = without(pixels.shape, axis)
    if len(shape) != 2:
        raise ValueError(f"it has the shape {pixels.shape}, but COCO's masks are flat")
    stated = entry.get("height"), entry.get("width")
    size: Any = stated if all(isinstance(n, int | float) and n > 0 for n in stated) else None
    if stored.orientation in range(2, 9) and not options.exif:
        require_upright(size or (1, 1), shape, stored.orientation)
    if size not in (None, shape):
        raise ValueError(f"its height and width are {shape}, but the COCO file gives {size}")
    return pixels, axis
