"""How a prediction is read: what the user says, and what is then settled."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from pydcrf._base.checks import one_of, whole_number, widths
from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import Shape
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.axes import ChannelAxis
from pydcrf.inputs.placement import Placement, as_extent
from pydcrf.io.colours import TRANSPARENT, Colour, parse_colour
from pydcrf.io.formats import FilePath
from pydcrf.io.formats.raster import Raster
from pydcrf.objects.instances import Background

FileKind = Kind | Literal["masks", "instances"]
FILE_KINDS = (*get_args(Kind), "masks", "instances")
KIND_NAMES = {"probs": "probabilities", "logits": "logits", "labels": "hard labels"}


@dataclass(frozen=True)
class Options:
    """What is known about the files. What is left out must follow from them, or is asked for.

    Parameters
    ----------
    kind : {"probs", "logits", "labels", "masks", "instances"}, optional
        What the prediction holds. The last two are for `refine_masks` and `refine_instances`.
    ignore
        The label that means unknown: an id, a colour (a name, "#rrggbb", "r,g,b" or a tuple) or
        None. By default 255, where it is plainly VOC's void.
    class_axis, channel_axis
        Of the arrays as they are stored. A `channel_axis` of None means that there is none.
    confidence, value_range, align_corners, spacing
        As in `pydcrf.refine`.
    extent
        As in `pydcrf.refine`. It overrides the places that the headers give.
    mask
        A file whose nonzero pixels alone take part.
    key
        The name of the prediction's array in an `.npz`.
    axis_order
        How the prediction's spatial axes run against the image's: "same", "reversed", or as
        `numpy.transpose` would bring them into the image's order. "ras" is for the scores
        that nnU-Net's reorienting readers leave.
    scale
        The stored value that stands for a probability of 1, such as 100 or 255.
    nodata
        The prediction's value for pixels without data, or None. By default the file's own.
    exif : {"apply", "ignore"}, optional
        Whether the prediction was made on the photograph as displayed, or as stored.
    background
        As in `pydcrf.refine_instances`.

    Examples
    --------
    >>> pydcrf.io.Options(kind="probs", scale=100).scale
    100
    """

    kind: FileKind | None = None
    ignore: int | str | Colour | None = "auto"
    class_axis: int | None = None
    channel_axis: ChannelAxis = "auto"
    confidence: float | None = None
    value_range: tuple[float, float] | None = None
    align_corners: bool = False
    spacing: tuple[float, ...] | None = None
    extent: Placement = None
    mask: FilePath | None = None
    key: str | None = None
    axis_order: str | Shape | None = None
    scale: float | None = None
    nodata: float | Literal["auto"] | None = "auto"
    exif: Literal["apply", "ignore"] | None = None
    background: Background = "auto"

    def __post_init__(self) -> None:
        for name, valid in ("kind", FILE_KINDS), ("exif", ("apply", "ignore")):
            if getattr(self, name) is not None:
                one_of(getattr(self, name), valid, name)
        if self.background != "auto" and self.kind != "instances":
            raise InputError("is for instance ids", Fix("kind", "instances"), about="background")
        if self.scale is not None:
            widths(self.scale, 1, "scale")
            kind = one_of(self.kind or "probs", ("probs", "masks"), "with scale, kind")
            object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "extent", as_extent(self.extent))
        object.__setattr__(self, "ignore", _parse_ignore(self.ignore))

    @property
    def value_kind(self) -> Kind | None:
        """What `kind` says of the numbers themselves."""
        if self.kind == "instances":
            return "labels"
        if self.kind == "masks":
            return "probs" if self.scale else None
        return self.kind

    def channel_axis_of(self, image: Raster) -> ChannelAxis:
        """The one that is given, or else the one that the image's file states."""
        return image.channel_axis if self.channel_axis == "auto" else self.channel_axis


def _parse_ignore(value: object) -> int | str | Colour | None:
    if isinstance(value, tuple | list):
        return TRANSPARENT if value == TRANSPARENT else parse_colour(",".join(map(str, value)))
    if not isinstance(value, str):
        return None if value is None else whole_number(value, "ignore", -(2**63), 2**63 - 1)
    text = value.strip().lower()
    if text in ("auto", "none"):
        return None if text == "none" else text
    return int(text) if text.removeprefix("-").isdecimal() else parse_colour(text)


@dataclass(frozen=True)
class Reading:
    """How a prediction was read, or most of a folder's are. `str` says it in words."""

    options: Options
    kind: Kind
    ignore: int | Colour | None = None
    scale: float = 1
    coloured: bool = False  # each colour is a class
    soft_mask: bool = False  # grey levels are the probability of the foreground
    hard_masks: bool = False  # each map is zero or one other value, which stands for certain
    has_255: bool = False  # as a class
    is_binary: bool = False  # one or two ids, as folders of any kind may hold
    could_be_soft: bool = False  # labels that a folder of soft masks may hold too
    class_axis: int | None = None  # as stored; -1 if it is last
    axis_order: str | Shape = "same"
    channel_axis: int | None = None  # likewise
    volume: bool = False
    nnunet: bool = False  # its scores, whose results it must be able to read
    nodata: float | None = None
    notes: tuple[str, ...] = ()  # what else was done

    def __str__(self) -> str:
        text = KIND_NAMES[self.kind]
        if self.options.kind == "instances":
            text = "instance ids"
        elif self.options.kind == "masks":
            text = f"independent masks, given as {text}"
        elif self.soft_mask:
            text = (
                f"a soft mask: the level over {self.scale:g} is the probability of the foreground"
            )
        elif self.kind != "labels":
            text += f" times {self.scale:g}" * (self.scale != 1)
            place = {0: "first", -1: "last"}.get(self.class_axis or 0, f"at {self.class_axis}")
            text += (
                " of the foreground"
                if self.class_axis is None
                else f", with the class axis {place}"
            )
        elif self.ignore is not None:
            text += ", one class per colour" * self.coloured
            text += f", with {spell(self.ignore)} as unknown (void), to be filled in"
        else:
            text += (
                ", one class per colour" * self.coloured + ", with 255 as a class" * self.has_255
            )
        return ", ".join([text, *self.notes])

    def check_ignore(self) -> None:
        """Refuse an `ignore` that would silently do nothing."""
        if self.kind != "labels" and self.options.ignore not in ("auto", None):
            problem = f"is for hard labels, but the prediction is read as {KIND_NAMES[self.kind]}"
            raise InputError(problem, "leave it out", Fix("kind", "labels"), about="ignore")

    def settling(self, doubt: Doubt, options: Options) -> Options:
        """`options` with the answer that this folder's reading gives to a file's `doubt`."""
        answers: dict[str, Any] = {
            "kind": None if self.kind == "labels" else self.kind,
            "scale": self.scale if self.kind == "probs" else None,
            **{name: getattr(self, name) for name in ("class_axis", "channel_axis", "axis_order")},
            "nodata": ... if self.nodata is None else self.nodata,
        }
        for argument, value, _ in doubt.fixes:
            if answers.get(argument, ...) == value and getattr(options, argument) != value:
                return replace(options, **{argument: value})
        raise doubt


def spell(ignore: int | Colour) -> str:
    if isinstance(ignore, int):
        return str(ignore)
    return "transparent" if ignore == TRANSPARENT else f"#{bytes(ignore).hex()}"


def given_options(options: Options | Reading | None) -> Options:
    """What the caller said, without what a folder's survey has added."""
    return options.options if isinstance(options, Reading) else options or Options()
