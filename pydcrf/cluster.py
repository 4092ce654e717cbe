"""Running on a `dask.distributed` cluster."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 30
_ADDRESS_FORM = "the scheduler's address must look like tcp://HOST:PORT"


def missing_libraries() -> list[str]:
    """The parts of the `dask` extra that are not installed."""
    return [name for name in ("dask", "distributed", "zarr") if find_spec(name) is None]


def require_dask() -> None:
    """Raise `ImportError`, with the command to run, unless the `dask` extra is installed."""
    if missing := missing_libraries():
        raise ImportError(
            f"tiles and clusters need {', '.join(missing)}: "
            "pip install 'dask[array,distributed]' zarr"
        )


@contextmanager
def connect(address: str) -> Iterator[Executor]:
    """Connect to the Dask scheduler at `address`, such as "tcp://head:8786".

    Yields an executor for `refine_many`. Within the block Dask arrays, those from `refine_tiled`
    included, are computed on the cluster too. The workers need pydcrf, and must see the files
    under the same paths.

    Parameters
    ----------
    address : str
        As `dask scheduler` prints it.

    Raises
    ------
    ConnectionError
        If no scheduler answers within 5 seconds, or it has no worker for 30, at first or later.
        Also if the scheduler is lost.

    Examples
    --------
    >>> with pydcrf.cluster.connect("tcp://head:8786") as executor:  # doctest: +SKIP
    ...     results = list(pydcrf.refine_many(inputs, executor=executor))
    """
    require_dask()
    from distributed import Client

    if not isinstance(address, str) or not address.strip():
        # Dask would start a cluster of its own, or take an address from its settings.
        raise ValueError(f"{_ADDRESS_FORM}, not {address!r}")
    try:
        with ThreadPoolExecutor(1) as pool:  # This thread may already run an event loop.
            is_scheduler = pool.submit(asyncio.run, _identify(address)).result() == "Scheduler"
    except ValueError as error:
        raise ValueError(f"{_ADDRESS_FORM}, not {address!r} ({error})") from None
    if not is_scheduler:
        raise ConnectionError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`, and check "
            "the address that it prints"
        )
    with Client(address) as client:
        no_workers = ConnectionError(
            f"the Dask scheduler at {address} has no workers; start some with "
            f"`dask worker {address}`"
        )
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise no_workers from None
        finished, deserted = threading.Event(), threading.Event()
        threading.Thread(target=_watch, args=(client, finished, deserted), daemon=True).start()
        try:
            yield _ClusterExecutor(client)
        except Exception as error:
            if deserted.is_set():
                raise no_workers from error
            if is_disconnection(error):
                raise ConnectionError(f"the Dask scheduler at {address} was lost") from error
            raise
        finally:
            finished.set()


class _ClusterExecutor(Executor):
    """Dask's own executor hangs if the scheduler is lost while a result is being fetched."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._client.status != "running":
            raise CancelledError("the connection to the scheduler has ended")
        # Tasks write files, so Dask must not take two equal calls for one.
        task = self._client.submit(partial(fn, **kwargs), *args, pure=False)
        return asyncio.run_coroutine_threadsafe(_fetch(task), self._client.loop.asyncio_loop)


async def _fetch(task: Any) -> Any:
    try:
        return await task
    finally:
        task.release()  # This also cancels it, if it has not begun.


def is_disconnection(error: BaseException) -> bool:
    """Whether `error` came from losing the cluster, and so is no fault of one task's input."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return False
    if isinstance(error, distributed.comm.CommClosedError):
        return True
    with suppress(ValueError):
        return distributed.Client.current().status != "running"
    return False


def _watch(client: Any, finished: threading.Event, deserted: threading.Event) -> None:
    """Close the client, which cancels its tasks, rather than let them wait for ever for workers."""
    last_seen = time.monotonic()
    while not finished.wait(_WORKER_SECONDS / 10):
        with suppress(Exception):  # The client itself deals with a lost scheduler.
            if client.nthreads() or not client.futures:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _WORKER_SECONDS:
                deserted.set()
                client.close()
                return


async def _identify(address: str) -> str | None:
    """What answers at `address`. A `Client` waits for ever on a port that accepts but is silent."""
    from distributed import Security, rpc

    security = Security().get_connection_args("client")
    try:
        async with (
            asyncio.timeout(_CONNECT_SECONDS),
            rpc(address, connection_args=security) as peer,
        ):
            return (await peer.identity())["type"]
    except (OSError, MemoryError):  # Another protocol's greeting reads as a huge message.
        return None


def capacity() -> int | None:
    """How many tasks the current cluster runs at once; None if there is none."""
    distributed = sys.modules.get("distributed")
    with suppress(ValueError):
        if distributed is not None:
            return max(sum(distributed.Client.current().nthreads().values()), 1)
    return None


def in_worker() -> bool:
    """Whether this is a task on a cluster, where each of a worker's threads stands for one core."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return False
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True
