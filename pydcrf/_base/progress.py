"""Progress bars for work that turns out to be long."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def with_progress(steps: Iterable[T], total: int, unit: str, is_wanted: bool) -> Iterable[T]:
    """`steps`, with a bar on a terminal once they have taken a second."""
    if not (is_wanted and sys.stderr is not None and sys.stderr.isatty()):
        return steps
    from tqdm import tqdm

    return tqdm(steps, total=total, unit=unit, leave=False, delay=1)
