"""Figures as text."""

import math
from collections.abc import Sequence


def percent(share: float, sign: str = "-") -> str:
    return "n/a" if math.isnan(share) else f"{100 * share:{sign}.2f}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """`rows` as a text table: the first column to the left, the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in rows
    )
