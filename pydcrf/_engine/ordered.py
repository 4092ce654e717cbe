"""Running a task on many items at once, with the results in order and memory bounded."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from pydcrf._engine.threads import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_PREFIX = "pydcrf-batch"
# More Python threads than this would queue for the GIL, so further cores go to the engine.
_MOST_WORKERS = 16


def map_in_order(
    task: Callable[[Item, int], Result],
    items: Iterable[Item],
    executor: Executor | None = None,
    jobs: int | None = None,
) -> Generator[Future[Result], None, None]:
    """The futures of `task(item, threads)`, in order. Closing it cancels those not yet started."""
    if executor is not None:
        yield from _submit_ahead(task, items, executor, jobs or thread_count(), threads=1)
        return
    cores, rest = thread_count(jobs), iter(items)
    first = list(islice(rest, cores // math.ceil(cores / _MOST_WORKERS)))
    if not first:
        return
    workers = len(first)  # With fewer items than cores, each gets several.
    items = chain(_drain(first), rest)
    pool = ThreadPoolExecutor(workers, THREAD_PREFIX)
    try:
        yield from _submit_ahead(task, items, pool, workers, threads=cores // workers)
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a large image.


def _drain(items: list[Item]) -> Iterator[Item]:
    while items:
        yield items.pop(0)


def _submit_ahead(
    task: Callable[[Item, int], Result],
    items: Iterable[Item],
    executor: Executor,
    workers: int,
    threads: int,
) -> Iterator[Future[Result]]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(task, item, threads))
            if len(pending) > 2 * workers:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        for future in pending:
            future.cancel()
