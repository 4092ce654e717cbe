"""This process's share of the cores."""

import math
import os

from pydcrf._base.checks import whole_number
from pydcrf._engine.native import core

MAX_THREADS = 1024
# A container often sees all of its host's cores, and is throttled if it uses them.
_QUOTA = math.ceil(min(core.cpu_quota(), MAX_THREADS))


def thread_count(threads: int | None = None) -> int:
    """`threads` if given; else the usable cores, capped by the environment's thread limit."""
    if threads is not None:
        return whole_number(threads, "threads", 1, MAX_THREADS)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = min(len(affinity(0)) if affinity else os.cpu_count() or 1, _QUOTA)
    own_limit = os.environ.get("PYDCRF_NUM_THREADS", "").strip()
    if own_limit and not (own_limit.isdecimal() and int(own_limit) > 0):
        raise ValueError(f"PYDCRF_NUM_THREADS must be a whole number above 0, not {own_limit!r}")
    # OpenMP's variable may list one count per nesting level, and its faults are not ours.
    limit = own_limit or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores
