"""How a batch shares the threads that PyTorch allows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from pydcrf._engine.threads import thread_count

Result = TypeVar("Result")


def torch_threads(threads: int | None) -> int:
    """By default obey `torch.set_num_threads`, which gives each DataLoader worker one thread."""
    return min(thread_count(), torch.get_num_threads()) if threads is None else threads


def for_each_image(
    task: Callable[[int, int], Result], count: int, threads: int | None
) -> list[Result]:
    """The results of `task(index, threads)`, or the error of the first image that has one.

    The caller works too. Handing a task of a millisecond to a sleeping thread costs a tenth of it.
    """
    cores = thread_count(torch_threads(threads))
    workers, indices = min(count, cores), iter(range(count))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors and (index := next(indices, None)) is not None:
            try:
                results[index] = task(index, cores // workers)
            except BaseException as error:
                errors[index] = error

    with ThreadPoolExecutor(workers) as pool:
        for _ in range(workers - 1):
            pool.submit(work)
        work()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(count)]
