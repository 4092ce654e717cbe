"""How predictions are read: what the user says, and what the files settle."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from pydcrf._base.checks import one_of, whole_number
from pydcrf.io.colours import TRANSPARENT, Colour, parse_colour
from pydcrf.io.evidence import Evidence
from pydcrf.refinement.summary import Kind

VOID = 255
_KINDS: tuple[Kind, ...] = get_args(Kind)
_KIND_NAMES = {"probs": "probabilities", "logits": "logits", "labels": "hard labels"}


@dataclass(frozen=True)
class Options:
    """What is known about the files. Whatever is left out is worked out from them.

    Parameters
    ----------
    kind : {"probs", "logits", "labels"}, optional
        What the prediction's values are.
    ignore
        The label that means unknown: an id, a colour (a name, "#rrggbb", "r,g,b" or a tuple) or
        None. By default 255, where it looks like VOC's void.
    class_axis, channel_axis
        Of the arrays as they are stored. A `channel_axis` of None means that there is none.
    confidence, value_range, align_corners
        As in `pydcrf.refine`.
    """

    kind: Kind | None = None
    ignore: int | str | Colour | None = "auto"
    class_axis: int | None = None
    channel_axis: int | Literal["auto"] | None = "auto"
    confidence: float | None = None
    value_range: tuple[float, float] | None = None
    align_corners: bool = False

    def __post_init__(self) -> None:
        if self.kind is not None:
            one_of(self.kind, _KINDS, "kind")
        object.__setattr__(self, "ignore", _parse_ignore(self.ignore))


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
    """The one way in which a prediction, or a folder of them, is read. `str` says it in words."""

    options: Options
    kind: Kind
    ignore: int | Colour | None = None
    coloured: bool = False  # each colour is a class
    soft_mask: bool = False  # grey levels are the probability of the foreground
    greatest_id: int = 0
    class_axis: int | None = None  # 0 or -1, once a batch axis is dropped
    volume: bool = False

    def __str__(self) -> str:
        text, flags = _KIND_NAMES[self.kind], [] if self.options.kind else ["--kind"]
        if self.soft_mask:
            text = "a soft mask: the grey level is the probability of the foreground"
        elif self.kind != "labels" and self.class_axis is None:
            text += " of the foreground"
        elif self.kind != "labels":
            text += f", with the class axis {'first' if self.class_axis == 0 else 'last'}"
            flags += ["--class-axis"] * (self.options.class_axis is None)
        else:
            text += ", one class per colour" * self.coloured
            if self.ignore is not None:
                text += f", with {spell(self.ignore)} as unknown (void), to be filled in"
            elif self.greatest_id == VOID and not self.coloured:
                text += f", with {VOID} as a class"
            flags += ["--ignore"] * (self.options.ignore == "auto")
        return f"{text} (change with {' or '.join(flags)})" if flags else text

    def check_fits(self, found: Evidence) -> None:
        """Refuse a file that this reading would get wrong."""
        if self.kind == "labels" and found.lossy:
            raise ValueError(
                "it is a JPEG, whose compression turns each id into many; save the labels as PNG, "
                "or give --kind probs if it is a 0/255 mask"
            )
        if self.kind != "labels" and found.coloured:
            raise ValueError(f"it holds colour labels, not {_KIND_NAMES[self.kind]}")
        if self.options.kind is None and found.doubt:
            raise ValueError(found.doubt)
        if self.options.kind is None and self.kind not in found.kinds:
            raise ValueError(
                f"it looks like {_KIND_NAMES[found.kinds[0]]}, but its folder is read as "
                f"{_KIND_NAMES[self.kind]}; refine it apart, or give --kind {self.kind}"
            )

    def check_label_options(self) -> None:
        """Refuse options that would silently do nothing."""
        given = self.options.ignore not in ("auto", None), self.options.confidence is not None
        if self.kind != "labels" and any(given):
            raise ValueError(
                f"{'--ignore' if given[0] else '--confidence'} is for hard labels, but the "
                f"prediction is read as {_KIND_NAMES[self.kind]}; drop it, or give --kind labels"
            )


def spell(ignore: int | Colour) -> str:
    if isinstance(ignore, int):
        return str(ignore)
    return "transparent" if ignore == TRANSPARENT else f"#{bytes(ignore).hex()}"


def decide(evidence: Iterable[Evidence], options: Options) -> Reading:
    """The reading that suits the most files."""
    possible: Counter[Kind] = Counter()
    likeliest: Counter[Kind] = Counter()
    # By kind, so that a stray file of another kind has no say in the details.
    merged = dict.fromkeys(_KINDS, Evidence(()))
    for found in evidence:
        possible.update(found.kinds)
        likeliest[found.kinds[0]] += 1
        for kind in [options.kind] if options.kind else found.kinds:
            merged[kind] = _merge(merged[kind], found)
    kind = options.kind or max(_KINDS, key=lambda kind: (possible[kind], likeliest[kind]))
    whole = merged[kind]
    greatest = max(whole.ids, default=0)
    if kind != "labels":
        if whole.lossy and 0 < greatest < 128 and not options.kind:
            raise ValueError(
                f"the prediction is a JPEG with grey levels up to {greatest}, like class ids that "
                "compression has blurred; save them as PNG, or give --kind probs for a soft mask"
            )
        is_soft = whole.picture and kind == "probs"
        return Reading(options, kind, soft_mask=is_soft, greatest_id=greatest)
    ignore = options.ignore
    if isinstance(ignore, str):
        ignore = VOID if has_void(whole.ids) and not whole.coloured else None
    return Reading(options, kind, ignore, whole.coloured, greatest_id=greatest)


def _merge(first: Evidence, second: Evidence) -> Evidence:
    ids = first.ids | second.ids
    greatest = max(ids, default=0)
    return Evidence(
        (),
        frozenset(value for value in ids if value <= VOID or value == greatest),
        first.picture or second.picture,
        first.coloured or second.coloured,
        first.lossy or second.lossy,
    )


def has_void(ids: frozenset[int]) -> bool:
    """Whether 255 stands apart from the other ids, as VOC's void does."""
    others = ids - {0, VOID}
    if VOID not in ids or not others or max(others) >= 200:
        return False
    # Evenly spread greys, such as 0, 128, 255 or 0, 85, 170, 255, were chosen to be seen.
    spacings = (VOID / levels for levels in (2, 3, 4))
    return not any(
        all(value > 1 and abs(value - step * round(value / step)) <= 1 for value in others)
        for step in spacings
    )
