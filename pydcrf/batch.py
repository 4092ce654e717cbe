"""Many images at once, on this machine's cores or on any executor."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future
from contextlib import closing
from functools import partial
from typing import Any, Literal

from pydcrf import cluster
from pydcrf._base.checks import one_of, whole_number
from pydcrf._engine.ordered import map_in_order
from pydcrf.params import Params, ParamsLike, as_params
from pydcrf.refinement.refiner import BorrowingRefiner
from pydcrf.refinement.solve import Output, check_output

_FILE_KEYS = ("image", "prediction", "out", "options", "preview", "classes")


def refine_many(
    samples: Iterable[Mapping[str, Any]],
    params: ParamsLike = None,
    executor: Executor | None = None,
    *,
    output: Output | None = None,
    jobs: int | None = None,
    errors: Literal["raise", "return"] = "raise",
    **changes: Any,
) -> Iterator[Any]:
    """Refine many images side by side, and yield their results in order.

    Samples are drawn only as results are taken, two per job ahead, so memory is bounded however
    many there are. The arrays of a sample must not change until its result has come.

    Parameters
    ----------
    samples
        Dicts of `refine`'s input arguments; a `truth` is passed over. Or dicts of the paths
        `image`, `prediction` and `out`, with perhaps `options`, `preview` and `classes`,
        for `pydcrf.io.refine_file`: then each worker reads and writes its own files. Relative
        paths start from this process's working directory.
    params, **changes
        As in `refine`.
    output
        "labels" or "probs". By default arrays give labels, and files what `refine_file` gives.
    executor
        Any `concurrent.futures` executor, such as that of `pydcrf.cluster.connect`. Each task
        then runs on one thread. By default, threads that share this process's cores.
    jobs
        How many cores to use. With an `executor`, how many tasks it runs at once: by default
        those of the current Dask cluster, or else this machine's cores.
    errors
        "raise" stops at the first sample that fails; "return" yields its exception and goes on.

    Yields
    ------
    numpy.ndarray or pydcrf.io.Outcome
        One per sample.

    Examples
    --------
    >>> samples = ({"image": np.zeros((2, 2)), "probs": [[p]]} for p in (0.1, 0.9))
    >>> [int(labels[0, 0]) for labels in pydcrf.refine_many(samples)]
    [0, 1]
    """
    if isinstance(samples, Mapping):
        raise TypeError("samples must be an iterable of dicts, not one dict; pass [sample]")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor, not {executor!r}")
    check_output("labels" if output is None else output)
    one_of(errors, ("raise", "return"), "errors")
    jobs = None if jobs is None else whole_number(jobs, "jobs", 1)
    if executor is not None:
        jobs = jobs or cluster.capacity()
        samples = map(_with_absolute_paths, samples)
    task = partial(_refine_one, as_params(params, **changes), output)
    return _results(map_in_order(task, iter(samples), executor, jobs), errors)


def _is_of_files(sample: Any) -> bool:
    return isinstance(sample, Mapping) and "prediction" in sample


def _with_absolute_paths(sample: Any) -> Any:
    """An executor's workers may have another working directory."""
    if not _is_of_files(sample):
        return sample
    from pydcrf.io.folders import absolute

    return {key: value if key == "classes" else absolute(value) for key, value in sample.items()}


def _refine_one(params: Params, output: Output | None, sample: Any, threads: int) -> Any:
    if not _is_of_files(sample):
        refiner, prediction = BorrowingRefiner.from_sample(sample, params, threads)
        return refiner.run(prediction, output=output or "labels")
    from pydcrf.io import refine_file

    for key in sample:
        one_of(key, _FILE_KEYS, "each key of a sample of files")
    return refine_file(**sample, params=params, output=output, threads=threads)


def _results(futures: Generator[Future[Any], None, None], errors: str) -> Iterator[Any]:
    with closing(futures):
        for index, future in enumerate(futures):
            try:
                result = future.result()
            except Exception as error:
                is_the_executors = isinstance(error, CancelledError) or cluster.is_disconnection(
                    error
                )
                if errors == "raise" or is_the_executors:
                    error.add_note(f"in sample {index}")
                    raise
                result = error
            yield result
