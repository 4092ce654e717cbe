"""Labelled samples from files, with the truth in the prediction's own ids."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.atomic import refuse_overwriting
from pydcrf._base.errors import Fix, InputError, naming
from pydcrf.inputs.runs import common_levels
from pydcrf.io import Match, Pair, Reading
from pydcrf.io.census import VOID
from pydcrf.io.colours import Colour, class_palette, pack
from pydcrf.io.content import Content
from pydcrf.io.formats import read_raster
from pydcrf.io.meaning import has_plain_void, is_blurred_mask
from pydcrf.io.names import check_names, read_names
from pydcrf.tuning.samples import Sample

_BLACK = 0
_VOID_ID = -(2**31)


class _Look(NamedTuple):
    """What a label file shows of the ids that its folder uses."""

    path: str
    classes: set[int]  # without those of stray points
    has_plain_void: bool
    is_blurred_mask: bool
    packed: bool
    colours: dict[int, int]  # by id; empty for plain greys
    palette: tuple[int, ...]


def _packed(colours: NDArray[Any]) -> NDArray[Any]:
    return pack(colours.ndim - 1, colours)


def _look(path: str, key: str | None, is_truth: bool) -> _Look | None:
    with suppress(ValueError, OSError):  # Reading its sample will raise the error.
        content = Content(read_raster(path, "truth" if is_truth else "prediction", key), "labels")
        ids, palette = content.levels, content.palette
        shown: Any = ids if content.packed else [] if palette is None else _packed(palette[ids, :3])
        return _Look(
            path,
            set(common_levels(content.census.sample).tolist()),
            has_plain_void(content),
            is_truth and is_blurred_mask(content),
            content.packed,
            dict(zip(ids.tolist(), np.ravel(shown).tolist(), strict=False)),
            () if palette is None else tuple(_packed(palette[:, :3]).tolist()),
        )
    return None


def _palettes_disagree(looks: list[_Look]) -> bool:
    """Whether a class's colour has one index in one file and another index in another."""
    used = {entry for look in looks for entry in look.colours.items() if entry[1] != _BLACK}
    palettes = {look.palette for look in looks if look.palette}
    return any(
        p[index : index + 1] != (colour,) and colour in p
        for p in palettes
        for index, colour in used
    )


def _looks(paths: Iterable[str], key: str | None, is_truth: bool) -> list[_Look]:
    return [look for path in paths if (look := _look(path, key, is_truth))]


def _classes_of(looks: list[_Look]) -> set[int]:
    return set().union(*(look.classes for look in looks))


def _are_matched_by_colour(truths: list[_Look], predictions: list[_Look]) -> bool:
    looks = truths + predictions
    if not (any(look.packed for look in looks) or _palettes_disagree(looks)):
        return False
    true, predicted = (
        {colour for look in side for colour in look.colours.values()} - {_BLACK}
        for side in (truths, predictions)
    )
    if true and predicted and not true & predicted:
        raise ValueError("the truth and the predictions share no colour; save both in one form")
    return True


def _find_void(truths: list[_Look], predictions: list[_Look]) -> int | Colour | None:
    """VOC's void, as an id or a colour, unless the truth uses 255 for a class."""
    if any(look.packed for look in truths):
        colour = class_palette()[None, VOID, :3]
        return tuple(colour[0].tolist()) if _packed(colour)[0] in _classes_of(truths) else None
    return None if VOID in _classes_of(truths) and _is_255_a_class(truths, predictions) else VOID


def _is_255_a_class(truths: list[_Look], predictions: list[_Look]) -> bool:
    """It is one in masks of 0 and 255, and where the predictions use it as one."""
    are_masks = [look.classes <= {0, VOID} for look in truths if VOID in look.classes]
    others = _classes_of(truths) - {0, VOID}
    if all(are_masks) and others <= {1}:
        return True
    if any(look.has_plain_void for look in truths):
        return False
    predicting = sum(VOID in look.classes and not look.has_plain_void for look in predictions)
    is_predicted = 2 * predicting >= len(are_masks)
    if is_predicted and others <= _classes_of(predictions):
        return True
    if (is_predicted or 2 * sum(are_masks) > len(are_masks)) and 1 not in others:
        raise _stray_error(truths)
    return False


def _stray_error(truths: list[_Look]) -> InputError:
    odd = next(look for look in truths if look.classes - {0, VOID})
    stray = min(odd.classes - {0, VOID})
    return InputError(
        f"255 looks like the foreground of the truth, but {odd.path} also holds {stray}",
        "save that file as 0 and 255",
        Fix("ignore", stray, "if that is void, as in a trimap"),
        Fix("ignore", VOID, "if 255 is void"),
    )


class Samples(Sequence[dict[str, Any]]):
    """The samples of `matches`, which are read from disk each time that they are asked for.

    Each match's paths are (image, prediction, truth), and perhaps a mask.

    Attributes
    ----------
    void
        The label of the truth that is not scored.
    """

    def __init__(self, matches: list[Match], reading: Reading) -> None:
        self._matches, self._reading = matches, reading
        self._names: list[str] = []
        truths = _looks((match.paths[2] for match in matches), None, True)
        labels = matches if reading.kind == "labels" else []
        given = _looks((match.paths[1] for match in labels), reading.options.key, False)
        for look in truths:
            if look.is_blurred_mask:
                raise ValueError(
                    f"{look.path} is a mask with soft edges, but the truth needs one class at each "
                    "pixel; threshold it"
                )
        self._by_colour = _are_matched_by_colour(truths, given)
        ignore = reading.options.ignore
        self.void = _find_void(truths, given) if isinstance(ignore, str) else ignore

    def __len__(self) -> int:
        return len(self._matches)

    def __getitem__(self, index: Any) -> Any:
        name, (image, prediction, truth, *mask) = self._matches[index]
        reading = self._reading
        if mask:
            reading = replace(reading, options=replace(reading.options, mask=mask[0]))
        with naming(name):
            return self._with_truth(Pair(image, prediction, reading), truth) | {"name": name}

    def _with_truth(self, pair: Pair, path: str) -> dict[str, Any]:
        truth, sample = pair.read_beside(path, "truth"), dict(pair.sample)
        ids = truth.ids(path)
        void = np.isin(ids, truth.content.ids_of(self.void))
        if self._by_colour:
            if "labels" not in sample or not (
                truth.content.shows_colours and pair.content.shows_colours
            ):
                raise ValueError(
                    f"of {path} and its prediction, one has colours and the other class ids; save "
                    "both in one form"
                )
            ids, sample["labels"] = (
                _as_colours(truth.content, ids),
                _as_colours(pair.content, sample["labels"]),
            )
            if sample["ignore"] is not None:
                unknown = np.array([sample["ignore"]], pair.content.levels.dtype)
                sample["ignore"] = int(_as_colours(pair.content, unknown)[0])
        for missing in truth.missing, pair.missing:
            void = void if missing is None else void | missing
        if not void.any():
            return sample | {"truth": ids, "void": None}
        return sample | {"truth": np.where(void, _VOID_ID, ids.astype(np.int64)), "void": _VOID_ID}

    def class_name(self, class_id: int) -> str:
        """A class as users know it: by its name, its id or, for colour labels, `#rrggbb`."""
        if 0 <= class_id < len(self._names):
            return self._names[class_id]
        return f"#{class_id & 0xFFFFFF:06x}" if self._by_colour else str(class_id)

    def name_classes(self, path: Path) -> None:
        """Take the names from a text file that has one on each line, from id 0 on."""
        names, count = read_names(path), None
        if self._reading.kind != "labels":
            count = Sample(self[0], 0, None, None).prediction.num_labels
        check_names(names, path, self._by_colour, count)
        self._names = names

    def previewer(self, folder: Path) -> Callable[..., None]:
        """What `evaluate` takes as `show`, to draw each sample into `folder`."""
        from pydcrf.preview import UNKNOWN, Class, draw_preview, save_picture

        inputs = (
            path for _, (image, *others) in self._matches for path in (*np.ravel(image), *others)
        )
        refuse_overwriting([folder / f"{name}.png" for name, _ in self._matches], inputs)

        def describe(label: int) -> Class:
            colour = list((label & 0xFFFFFF).to_bytes(3)) if self._by_colour else None
            return UNKNOWN if label == _VOID_ID else Class(self.class_name(label), colour)

        def show(sample: Sample, before: NDArray[Any], after: NDArray[Any]) -> None:
            picture = draw_preview(sample.given, before, after, describe, sample.truth)
            save_picture(folder / f"{sample.name}.png", picture)

        return show


def _as_colours(content: Content, ids: NDArray[Any]) -> NDArray[Any]:
    return ids if content.packed else _packed(content.colours(ids)[..., :3])
