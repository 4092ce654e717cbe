"""Times and weighs the contestants on each input in turn."""

import ctypes
import gc
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from pydcrf import densecrf, utils
from pydcrf._engine import release_memory
from pydcrf.cli.bench.agreement import Agreement, agreement
from pydcrf.cli.bench.cases import Case, Job, Library

OURS = Library(densecrf, utils)
_THREAD_LIMIT = "PYDCRF_NUM_THREADS"
_REPEATS_PER_ROUND = 2


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory over the start's; NaN where the system doesn't tell


class Build(NamedTuple):
    """One way of running pydcrf."""

    threads: int

    @contextmanager
    def active(self) -> Iterator[None]:
        """Limit the threads of code that, being written for pydensecrf, passes no `threads`."""
        before = os.environ.get(_THREAD_LIMIT)
        os.environ[_THREAD_LIMIT] = str(self.threads)
        try:
            yield
        finally:
            if before is None:
                del os.environ[_THREAD_LIMIT]
            else:
                os.environ[_THREAD_LIMIT] = before


def find_peer() -> Library | None:
    try:
        return Library(import_module("pydensecrf.densecrf"), import_module("pydensecrf.utils"))
    except ImportError:
        return None


def _resident_megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def measure(work: Callable[[], Any]) -> tuple[Any, Cost]:
    """The result and cost of `work`, begun on an empty heap, as the first call of a process is."""
    release_memory()
    gc.collect(1)  # A full collection takes long in a large process.
    before = None
    with suppress(OSError, AttributeError, TypeError):  # Only Linux with glibc offers these.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_megabytes("VmRSS")
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    peak = float("nan") if before is None else _resident_megabytes("VmHWM") - before
    return result, Cost(seconds, peak)


@dataclass
class Row:
    """A case's measurements, one for each input."""

    case: Case
    first: dict[Build, list[float]]  # in seconds
    repeated: dict[Build, list[float]]
    megabytes: list[float] = field(default_factory=list)
    peer: list[Cost] = field(default_factory=list)
    agreements: list[Agreement] = field(default_factory=list)

    def speedup(self, seconds: list[float]) -> float:
        pairs = zip(self.peer, seconds, strict=True)
        return median(theirs.seconds / ours for theirs, ours in pairs)

    def worst_agreement(self) -> Agreement:
        labels, means, tails = zip(*self.agreements, strict=True)
        return Agreement(min(labels), max(means), max(tails))


def _seconds(job: Job, build: Build) -> float:
    with build.active():
        start = time.perf_counter()
        job(OURS)
        return time.perf_counter() - start


def _repeat(job: Job, row: Row, peer: Library | None, rounds: int) -> None:
    theirs: list[Cost] = []
    ours: dict[Build, list[float]] = {build: [] for build in row.repeated}
    for _ in range(rounds):
        if peer:
            reference = None
            reference, cost = measure(partial(job, peer))
            theirs.append(cost)
        result = None
        with next(iter(ours)).active():
            result, cost = measure(partial(job, OURS))
        for build in list(ours) * _REPEATS_PER_ROUND:
            ours[build].append(_seconds(job, build))
    for build, seconds in ours.items():
        row.repeated[build].append(median(seconds))
    row.megabytes.append(cost.megabytes)
    if peer:
        row.peer.append(Cost(*map(median, zip(*theirs, strict=True))))
        row.agreements.append(agreement(np.asarray(result), np.asarray(reference)))


def run_case(case: Case, builds: list[Build], peer: Library | None, rounds: int = 1) -> Row:
    """Run the inputs once each, as a user's loop does, and then each in turns with the peer."""
    jobs, row = list(case.jobs()), Row(case, {}, {build: [] for build in builds})
    for build in builds:
        release_memory()
        row.first[build] = [_seconds(job, build) for job in jobs]
    for job in jobs:
        _repeat(job, row, peer, rounds)
    return row
