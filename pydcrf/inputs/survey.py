"""Facts about a whole array, gathered in one piece here and block by block for huge images."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


class Piece(NamedTuple):
    """A block of an input, with all of its channels or classes."""

    values: NDArray[Any]
    name: str  # what errors call it
    mask: NDArray[np.bool_] | None
    origin: tuple[int, ...]  # its first point's spatial coordinates


class Scan(Protocol):
    """Applies `survey` to pieces that cover `array` once, and never cuts `axis`."""

    def __call__(
        self, survey: Callable[[Piece], T], array: Any, name: str, axis: int | None, mask: Any
    ) -> list[T]: ...


def scan_whole(
    survey: Callable[[Piece], T], array: Any, name: str, axis: int | None, mask: Any
) -> list[T]:
    """The `Scan` of an array in memory."""
    return [survey(Piece(array, name, mask, (0,) * (array.ndim - (axis is not None))))]
