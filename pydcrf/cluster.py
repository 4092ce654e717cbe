"""Running on a `dask.distributed` cluster."""

import asyncio
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 30
_POLL_SECONDS = 0.1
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
    under the same paths. Leaving the block waits for the executor's tasks, unless by an error.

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
            executor = _ClusterExecutor(client)
            yield executor
            executor.shutdown()
        except Exception as error:
            if deserted.is_set():
                raise no_workers from error
            if is_disconnection(error):
                raise ConnectionError(f"the Dask scheduler at {address} was lost") from error
            raise
        finally:
            finished.set()


class _ClusterExecutor(Executor):
    """Dask's own executor hangs if the scheduler is lost while a result is being fetched.

    Nor can Dask tell a task that has begun from one that waits on a worker. So each task asks here
    before it begins, which makes `cancel` and `running` exact.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._topic = client, f"pydcrf-{uuid.uuid4().hex}"
        # Each unfinished future, and what marks it as running unless it was cancelled.
        self._unfinished: dict[str, tuple[Future[Any], Callable[[], bool]]] = {}
        self._changed, self._is_open = threading.Condition(), True
        client.subscribe_topic(self._topic, self._answer)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._client.status != "running":
            raise CancelledError("the connection to the scheduler has ended")
        future: Future[Any] = Future()
        name = f"pydcrf-{uuid.uuid4().hex}"  # Tasks write files, so no two calls are the same task.
        with self._changed:
            if not self._is_open:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._unfinished[name] = future, cache(future.set_running_or_notify_cancel)
        call = partial(_run_if_wanted, self._topic, name, partial(fn, **kwargs))
        try:
            task = self._client.submit(call, *args, key=name)
        except BaseException:
            self._forget(name)
            raise
        fetched = asyncio.run_coroutine_threadsafe(_fetch(task), self._client.loop.asyncio_loop)
        future.add_done_callback(lambda _: fetched.cancel())
        fetched.add_done_callback(partial(self._finish, name, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._is_open = False
            futures = [future for future, _ in self._unfinished.values()]
        if cancel_futures:
            for future in futures:
                future.cancel()
        if wait:
            with self._changed:
                self._changed.wait_for(lambda: not self._unfinished)

    def _may_run(self, name: str) -> bool:
        """The answer stays the same for a task that starts again after its worker was lost."""
        with self._changed:
            return name in self._unfinished and self._unfinished[name][1]()

    async def _answer(self, event: tuple[float, str]) -> None:
        from distributed import Event

        _, name = event
        if self._may_run(name):
            await Event(name, self._client).set()

    def _finish(self, name: str, future: Future[Any], fetched: Future[Any]) -> None:
        if self._may_run(name):
            try:
                future.set_result(fetched.result())
            except BaseException as error:
                future.set_exception(error)
        self._forget(name)

    def _forget(self, name: str) -> None:
        with self._changed:
            del self._unfinished[name]
            self._changed.notify_all()


def _run_if_wanted(topic: str, name: str, call: Callable[..., Any], *args: Any) -> Any:
    """On a worker: wait for the executor's leave to begin, or for it to withdraw the task."""
    from distributed import Event, get_worker

    worker, leave = get_worker(), Event(name)
    task = worker.state.tasks[name]
    worker.log_event(topic, name)
    while not leave.wait(_POLL_SECONDS):
        if task.state == "cancelled":
            raise CancelledError
    leave.clear()
    return call(*args)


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
