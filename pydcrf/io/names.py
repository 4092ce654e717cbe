"""The names of classes, from a text file."""

from collections.abc import Sized
from pathlib import Path
from unicodedata import normalize


def read_names(path: Path) -> list[str]:
    """One name for each line, from id 0 on."""
    try:
        lines = path.read_text("utf-8-sig").rstrip().splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: save it as UTF-8 text") from None
    names = [normalize("NFC", " ".join(line.split())) for line in lines or [""]]
    for number, name in enumerate(names, 1):
        if not name or min(name) < " ":
            problem = f"holds a control character, in {name!r}" if name else "is empty"
            raise ValueError(f"line {number} of {path} {problem}; give one name on each line")
    return names


def check_names(names: Sized, source: object, by_colour: bool, classes: int | None) -> None:
    """Refuse names that would go to the wrong classes. Only scores give their number."""
    if by_colour:
        raise ValueError(
            f"{source} names classes by id, but these labels are matched by colour; leave it out"
        )
    if classes not in (None, len(names)):  # A title line would shift every name.
        raise ValueError(
            f"{source} has {len(names)} names, but the scores have {classes} classes; give one "
            "line for each, and no other"
        )
