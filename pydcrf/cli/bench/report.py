"""Runs cases and prints their Markdown table, a row at a time."""

from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean, median

from pydcrf import build_info
from pydcrf.cli.bench.cases import Case
from pydcrf.cli.bench.measure import Build, Row, find_peer, run_case


def default_builds() -> list[Build]:
    """All usable cores, then one."""
    return [Build(threads) for threads in sorted({build_info()["threads"], 1}, reverse=True)]


def _title(build: Build) -> str:
    return f"{build.threads} thread{'s' * (build.threads > 1)}"


def _time(seconds: Iterable[float]) -> str:
    milliseconds = 1000 * median(seconds)
    return f"{milliseconds:,.{1 if milliseconds < 10 else 0}f} ms"


def _repeats(figures: Iterable[str]) -> str:
    return " / ".join(figures)


def _cells(row: Row) -> list[str]:
    memory = f"{median(row.megabytes):.0f}"
    if not row.peer:
        repeats = _repeats(map(_time, row.repeated.values()))
        return [row.case.name, *map(_time, row.first.values()), repeats, f"{memory} MB"]
    worst = row.worst_agreement()
    return [
        row.case.name,
        _time(cost.seconds for cost in row.peer),
        *(f"{_time(seconds)}, {row.speedup(seconds):.1f}x" for seconds in row.first.values()),
        _repeats(f"{row.speedup(seconds):.1f}x" for seconds in row.repeated.values()),
        f"{memory} of {median(cost.megabytes for cost in row.peer):.0f} MB",
        f"{worst.labels:.4%}",
        f"{worst.mean_delta:.0e}",
        f"{worst.tail_delta:.0e}" + ("" if worst.close else " NOT CLOSE"),
    ]


def _means(rows: list[Row], builds: list[Build]) -> Iterator[list[str]]:
    """The cells of each group's mean speed-ups."""
    for group in dict.fromkeys(row.case.group for row in rows if row.case.group):
        members = [row for row in rows if row.case.group == group]
        first = [geometric_mean(row.speedup(row.first[b]) for row in members) for b in builds]
        again = [geometric_mean(row.speedup(row.repeated[b]) for row in members) for b in builds]
        shown = "{:.1f}x".format
        yield [f"geometric mean, {group}", "", *map(shown, first), _repeats(map(shown, again))]


def report(
    cases: Iterable[Case], builds: list[Build], echo: Callable[[str], None], rounds: int = 1
) -> list[Row]:
    """Measure `cases`, beside pydensecrf if it is installed."""
    peer, titles = find_peer(), [*map(_title, builds), "repeated"]
    header = ["case", *titles, "memory"]
    if peer:
        header = ["case", "pydensecrf", *titles, "memory", "same labels", "mean dQ", "99.9% dQ"]

    def line(cells: list[str]) -> None:
        echo(f"| {' | '.join(cells + [''] * (len(header) - len(cells)))} |")

    echo("pydcrf {version}, {isa}; first calls, and then repeats\n".format(**build_info()))
    line(header)
    line(["---"] * len(header))
    rows = []
    for case in cases:
        rows.append(run_case(case, builds, peer, rounds))
        line(_cells(rows[-1]))
    if peer:
        for cells in _means(rows, builds):
            line(cells)
    else:
        echo("\nTo compare with pydensecrf: pip install pydensecrf2")
    return rows
