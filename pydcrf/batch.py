"""Many images at once, on this machine's cores or on any executor."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any, Literal, TypeVar

from pydcrf._checks import one_of, whole_number
from pydcrf._runtime import thread_count
from pydcrf.params import Params, as_params
from pydcrf.refinement import Refiner
from pydcrf.refinement.solve import Output, check_output

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_PREFIX = "pydcrf-batch"
# More Python threads than this would queue for the GIL, so further cores go to the engine.
_MOST_WORKERS = 16
_FILE_KEYS = ("image", "prediction", "out", "options", "preview")


def refine_many(
    samples: Iterable[Mapping[str, Any]],
    params: Params | str | None = None,
    executor: Executor | None = None,
    *,
    output: Output = "labels",
    jobs: int | None = None,
    errors: Literal["raise", "return"] = "raise",
) -> Iterator[Any]:
    """Refine many images side by side, and yield their results in order.

    Samples are drawn only as results are taken, two per job ahead, so memory is bounded however
    many there are. The arrays of a sample must not change until its result has come.

    Parameters
    ----------
    samples
        Dicts of `refine`'s input arguments; a `truth` is passed over. Or dicts of the paths
        `image`, `prediction` and `out`, with perhaps `options` and `preview`, for
        `pydcrf.io.refine_file`: then each worker reads and writes its own files.
    params, output
        As in `refine`.
    executor
        Any `concurrent.futures` executor, such as Dask's `client.get_executor()`. Each task then
        runs on one thread. By default, threads that share this process's cores.
    jobs
        How many cores to use. With an `executor`, how many tasks it runs at once.
    errors
        "raise" stops at the first sample that fails; "return" yields its exception and goes on.

    Yields
    ------
    numpy.ndarray or pydcrf.io.Outcome
        One per sample.

    Examples
    --------
    >>> samples = ({"image": np.zeros((2, 2)), "probs": [[p]]} for p in (0.1, 0.9))
    >>> [int(labels[0, 0]) for labels in refine_many(samples)]
    [0, 1]
    """
    if isinstance(samples, Mapping):
        raise TypeError("samples must be an iterable of dicts, not one dict; pass [sample]")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor, not {executor!r}")
    check_output(output)
    one_of(errors, ("raise", "return"), "errors")
    jobs = None if jobs is None else whole_number(jobs, "jobs", 1)
    task = partial(_refine_one, as_params(params), output)
    return _results(map_in_order(task, iter(samples), executor, jobs), errors)


def _refine_one(params: Params | None, output: Output, sample: Any, threads: int) -> Any:
    if not isinstance(sample, Mapping) or "prediction" not in sample:
        refiner, prediction = Refiner.from_sample(sample, params, threads)
        return refiner.run(prediction, output=output)
    from pydcrf.io import refine_file

    for key in sample:
        one_of(key, _FILE_KEYS, "each key of a sample of files")
    return refine_file(**sample, params=params, threads=threads)


def _results(futures: Generator[Future[Any], None, None], errors: str) -> Iterator[Any]:
    with closing(futures):
        for index, future in enumerate(futures):
            try:
                result = future.result()
            except Exception as error:
                if errors == "raise" or isinstance(error, CancelledError):
                    error.add_note(f"in sample {index}")
                    raise
                result = error
            yield result


def map_in_order(
    task: Callable[[Item, int], Result],
    items: Iterable[Item],
    executor: Executor | None = None,
    jobs: int | None = None,
) -> Generator[Future[Result], None, None]:
    """The futures of `task(item, threads)`, in order. Closing it cancels those not yet started."""
    if executor is not None:
        yield from _submit_ahead(task, items, executor, jobs or _capacity(executor), threads=1)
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


def _capacity(executor: Any) -> int:
    """How many tasks an executor runs at once. The interface has no public way to ask."""
    client = getattr(executor, "_client", executor)
    if hasattr(client, "nthreads"):
        return max(sum(client.nthreads().values()), 1)
    return getattr(executor, "_max_workers", None) or thread_count()
