"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from pydcrf.cli.messages import flag
from pydcrf.params import PRESETS, as_params

Command = Callable[..., Any]

INPUT = click.Path(exists=True, path_type=Path)

jobs_option = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="How many cores to use.  [default: all]",
)

classes_option = click.option(
    "--classes",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A text file with one class name on each line, from id 0 on.",
)


class _Numbers(click.ParamType):
    """One number, or a list of them with commas; or one of the `words`, which stand for values."""

    name = "numbers"

    def __init__(self, kind: Any = click.FLOAT, many: bool = True, **words: Any) -> None:
        self._kind, self._many, self._words = kind, many, words

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value.lower() in self._words:
            return self._words[value.lower()]
        if not self._many:
            return self._kind.convert(value, param, ctx)
        parts = value.replace(":", ",").split(",")
        return tuple(self._kind.convert(part, param, ctx) for part in parts)


# The type, unit and meaning of each field of Params that is a number.
_FIELDS: dict[str, tuple[Any, str, str]] = {
    "strength": (
        float,
        "S",
        "How far and how firmly edges may move: 0 keeps the prediction, 1 is usual, and 2 to 3 "
        "suit activation maps, masks of patches and rough polygons. Not for a preset.",
    ),
    "iterations": (int, "N", "Rounds in which pixels pass their labels on. More reach further."),
    "gaussian_sxy": (
        _Numbers(),
        "PIXELS",
        "Reach of the smoothing that removes specks, in pixels; in a volume, in the header's "
        "unit, usually mm. X,Y or X,Y,Z gives each axis its own.",
    ),
    "gaussian_weight": (float, "W", "Strength of that smoothing, in logits. 0 turns it off."),
    "bilateral_sxy": (
        _Numbers(),
        "PIXELS",
        "Reach over which pixels of similar colour share a label, in the same unit.",
    ),
    "bilateral_srgb": (
        _Numbers(),
        "LEVELS",
        "How far two colours may differ and still be similar, in levels of 0..255. Smaller "
        "values follow fainter edges.",
    ),
    "bilateral_weight": (float, "W", "Strength of that sharing, in logits. 0 turns it off."),
    "bilateral_contrast": (
        float,
        "C",
        "At 1, a large region has no advantage over a thin one. 0 gives the classic model.",
    ),
    "cell_size": (int, "N", "Work on cells with this side. 1 is the slowest and the finest."),
    "smoothing": (float, "CELLS", "Width of the last step, which cleans outlines. 0 turns it off."),
    "neighbours": (int, "N", "How many cells each cell listens to. 0 uses lattices instead."),
    "spread": (float, "PIXELS", "How far a label may spread from where it wins. 0 is no limit."),
    "label_slack": (float, "PIXELS", "How far the prediction's outlines may be off."),
    "fill": (
        float,
        "F",
        "From 0 to 1: how firmly known labels are held as unknown ones are filled.",
    ),
    "temperature": (float, "T", "The logits are divided by this. Raise it if they are too sure."),
}


_PARAMETER_OPTIONS = [
    click.option(
        "--preset",
        type=click.Choice(list(PRESETS)),
        metavar="NAME",
        help=f"A well-known setting: {', '.join(PRESETS)}. With no preset or file, the "
        "values are picked to suit the input.",
    ),
    click.option(
        "--params",
        "params_file",
        type=click.Path(exists=True, dir_okay=False),
        metavar="FILE",
        help="A setting that `pydcrf tune` or `pydcrf fit` wrote. Each flag below changes one "
        "value of the default, the preset or this file.",
    ),
    *(
        click.option(
            flag(name),
            type=kind,
            metavar=unit,
            help=meaning,
        )
        for name, (kind, unit, meaning) in _FIELDS.items()
    ),
]

_PREDICTION_OPTIONS = [
    click.option(
        "--kind",
        type=click.Choice(["probs", "logits", "labels", "masks", "instances"]),
        help="What the prediction holds: probabilities, a network's raw scores, class ids or "
        "colours, a stack of independent masks, or instance ids.  [default: by its values]",
    ),
    click.option(
        "--ignore",
        default="auto",
        metavar="ID|COLOUR|none",
        help="The label that means unknown, and gets filled in. A colour is a name, #rrggbb, r,g,b "
        "or transparent.  [default: 255 if it is plainly VOC's void]",
    ),
    click.option(
        "--confidence",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="P",
        help="The probability that a hard label is right. Lower values let more pixels change.  "
        "[default: 0.7]",
    ),
    click.option(
        "--class-axis",
        type=int,
        metavar="N",
        help="The scores' axis of classes: 0 is first, -1 last.  [default: by the file]",
    ),
    click.option(
        "--channel-axis",
        type=_Numbers(click.INT, many=False, auto="auto", none=None),
        default="auto",
        metavar="N|none",
        help="The image's axis of channels; none for a grey volume.  [default: by the file]",
    ),
    click.option(
        "--value-range",
        type=(float, float),
        metavar="LO HI",
        help="The image values that count as black and white, such as a CT window.  "
        "[default: 0..1, 0..255 or the image's own range]",
    ),
    click.option(
        "--align-corners",
        is_flag=True,
        help="Upsample coarse scores as PyTorch does with align_corners=True.",
    ),
    click.option(
        "--extent",
        type=_Numbers(image="image", pad="pad", letterbox="letterbox"),
        metavar="image|pad|letterbox|Y0:Y1,X0:X1",
        help="What the prediction covers: the image, the image padded at the right or bottom, or "
        "on both sides, or these pixels.  [default: what the headers say, or else the image]",
    ),
    click.option(
        "--background",
        type=_Numbers(click.INT, many=False, auto="auto", none=None),
        default="auto",
        metavar="ID|none",
        help="Among instance ids, the one that is no object.  [default: 0]",
    ),
    click.option(
        "--mask",
        type=click.Path(exists=True),
        metavar="FILE",
        help="Only its nonzero pixels take part. With folders, it may be a folder of masks.",
    ),
    click.option(
        "--key", metavar="NAME", help="The prediction's array in an .npz that holds several."
    ),
    click.option(
        "--axis-order",
        type=_Numbers(click.INT, same="same", reversed="reversed", ras="ras"),
        metavar="same|reversed|2,0,1|ras",
        help="How the prediction's spatial axes run against the image's. "
        "ras is for scores that nnU-Net reoriented.  [default: the only order that fits]",
    ),
    click.option(
        "--scale",
        type=float,
        metavar="N",
        help="The stored value that means a probability of 1, such as 100 or 255.",
    ),
    click.option(
        "--nodata",
        type=_Numbers(many=False, auto="auto", none=None),
        default="auto",
        metavar="VALUE|none",
        help="The prediction's value for pixels without data.  [default: the file's own]",
    ),
    click.option(
        "--spacing",
        type=_Numbers(),
        metavar="Z,Y,X",
        help="A voxel's size along each of the image's axes.  [default: the header's]",
    ),
    click.option(
        "--exif",
        type=click.Choice(["apply", "ignore"]),
        help="Whether the prediction was made on the photograph as displayed, or as stored.",
    ),
]


def _with_options(command: Command, options: list[Any]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def parameter_options(command: Command) -> Command:
    """Add the flags of the CRF's parameters. `command` gets `params`."""

    @wraps(command)
    def with_params(*, preset: str | None, params_file: str | None, **arguments: Any) -> Any:
        if preset and params_file:
            raise click.UsageError("--preset and --params both give a whole setting; keep one")
        changes = {name: value for name in _FIELDS if (value := arguments.pop(name)) is not None}
        params = as_params(Path(params_file) if params_file else preset, **changes)
        return command(params=params, **arguments)

    return _with_options(with_params, _PARAMETER_OPTIONS)


def prediction_options(command: Command) -> Command:
    """Add the flags that say how to read the files. `command` gets `options`."""

    @wraps(command)
    def with_options(**arguments: Any) -> Any:
        from pydcrf.io import Options

        given = {field.name: arguments.pop(field.name) for field in fields(Options)}
        if isinstance(ends := given["extent"], tuple):
            if len(ends) % 2:
                raise click.UsageError("--extent needs START:STOP for each axis, as 0:640,0:640")
            given["extent"] = tuple(zip(ends[::2], ends[1::2], strict=True))
        return command(options=Options(**given), **arguments)

    return _with_options(with_options, _PREDICTION_OPTIONS)
