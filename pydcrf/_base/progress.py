"""Progress bars for work that turns out to be long."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def shows_bars() -> bool:
    """Whether errors go to a terminal or a notebook. Both redraw a line of plain text."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


def progress_bar(steps: Iterable[Any] | None, unit: str, is_wanted: bool, **more: Any) -> Any:
    """A tqdm bar that appears once the work has taken a second."""
    from tqdm import tqdm

    is_shown = is_wanted and shows_bars()
    return tqdm(steps, unit=unit, leave=False, disable=not is_shown, **{"delay": 1, **more})


def with_progress(steps: Iterable[T], total: int, unit: str, is_wanted: bool) -> Iterable[T]:
    """`steps`, with a bar if it can be seen. Otherwise tqdm is not even imported."""
    return progress_bar(steps, unit, True, total=total) if is_wanted and shows_bars() else steps
