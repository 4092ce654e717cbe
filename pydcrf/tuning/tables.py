"""Figures as text."""

import csv
import html
import io
import math
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def percent(share: float, sign: str = "-") -> str:
    return "n/a" if math.isnan(share) else f"{100 * share:{sign}.2f}"


def aligned(rows: Rows) -> str:
    """`rows` as a text table: the first column to the left, the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in rows
    )


def as_html(rows: Rows, before: Sequence[str] = (), after: Sequence[str] = ()) -> str:
    """`rows` under their first, between lines of text. The classes keep MathJax off them."""
    head, *body = ([html.escape(cell) for cell in row] for row in rows)
    lines = [f"<tr><th>{'</th><th>'.join(head)}</th></tr>"]
    lines += [f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in body]
    above, below = ("".join(f"<p>{html.escape(line)}</p>" for line in x) for x in (before, after))
    table = f"<table>{''.join(lines)}</table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{above}{table}{below}</div>'


def as_markdown(rows: Rows, after: Sequence[str]) -> str:
    """`rows` under their first, and then paragraphs. No text in them is taken for markup."""
    head, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
    rule = "|---|" + "--:|" * (len(rows[0]) - 1)
    return "\n\n".join(["\n".join([head, rule, *body]), *map(_escaped, after)]) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def as_csv(rows: Rows) -> str:
    """`rows`, whose first column is text. An apostrophe keeps a spreadsheet from running that."""
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        ["'" * name.startswith(("=", "+", "-", "@")) + name, *cells]
        for name, *cells in ([" ".join(cell.split()) for cell in row] for row in rows)
    )
    return stream.getvalue()
