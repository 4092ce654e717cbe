"""How a batch shares the threads."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import torch

from pydcrf._engine.ordered import map_in_order
from pydcrf._engine.threads import thread_count

Result = TypeVar("Result")

# On a tiny image the default spends half its time in Python, so more threads fight for the GIL.
_TINY_POINTS, _THREADS_FOR_TINY = 10_000, 3


def torch_threads(threads: int | None) -> int:
    """By default obey `torch.set_num_threads`, which gives each DataLoader worker one thread."""
    return min(thread_count(), torch.get_num_threads()) if threads is None else threads


def useful_threads(most: int, points: int) -> int:
    """Of `most` threads, how many the default can use on a batch of images of so many points."""
    return min(most, _THREADS_FOR_TINY) if points <= _TINY_POINTS else most


def for_each_image(task: Callable[[int, int], Result], count: int, threads: int) -> list[Result]:
    """The results of `task(index, threads)`. The caller does them itself if one thread would."""
    if 1 in (count, threads):
        return [task(index, threads) for index in range(count)]
    with closing(map_in_order(task, range(count), jobs=threads)) as futures:
        return [future.result() for future in futures]
