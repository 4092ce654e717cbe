"""What this process runs on: its instruction set and its share of the cores."""

import os
from typing import TypedDict

from pydcrf import _native
from pydcrf._checks import whole_number
from pydcrf._version import __version__

MAX_THREADS = 1024


class BuildInfo(TypedDict):
    version: str
    isa: str
    threads: int


def thread_count(threads: int | None = None) -> int:
    """`threads` if given; else the usable cores, capped by the environment's thread limit."""
    if threads is not None:
        return whole_number(threads, "threads", 1, MAX_THREADS)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = min(len(affinity(0)) if affinity else os.cpu_count() or 1, MAX_THREADS)
    own_limit = os.environ.get("PYDCRF_NUM_THREADS", "").strip()
    if own_limit and not (own_limit.isdecimal() and int(own_limit) > 0):
        raise ValueError(f"PYDCRF_NUM_THREADS must be a whole number above 0, not {own_limit!r}")
    # OpenMP's variable may list one count per nesting level, and its faults are not ours.
    limit = own_limit or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def build_info() -> BuildInfo:
    """The package's version, the instruction set in use and the default thread count."""
    return {"version": __version__, "isa": _native.ISA, "threads": thread_count()}
