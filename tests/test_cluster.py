"""A real scheduler and two worker processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack

import file_scenes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from synthetic import make_scene

distributed = pytest.importorskip("distributed", reason="needs the dask extra")

from pydcrf import Params, cluster, refine, refine_many, refine_tiled  # noqa: E402
from pydcrf.tiled import refine_files  # noqa: E402

pytestmark = pytest.mark.slow

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
PARAMS = Params(3, 1, 1, 4, 10, 4)
IMAGE, TRUTH, LOGITS = make_scene((120, 160), blob=8)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "the cluster did not get there"
        time.sleep(0.01)
    return result


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        card = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", card)
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        self.address = json.loads(card.read_text())["address"]
        self.client = stack.enter_context(distributed.Client(self.address, set_as_default=False))
        self.workers = []

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        log = self._stack.enter_context((self._folder / "log").open("a"))
        process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def top_up(self):
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", self._folder]
        while len(self.workers) < 2:
            self.workers.append(self._start("worker", self.address, *options))
        wait_until(lambda: len(self.client.nthreads()) == 2)

    def kill_a_busy_worker(self, has_begun, run):
        """Call `run`, and kill one worker while both hold tasks."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(run)
            wait_until(
                lambda: running.done() or (has_begun() and all(self.client.processing().values()))
            )
            assert not running.done(), running.result()
            self.workers.pop().kill()
            result = running.result()
        wait_until(lambda: len(self.client.nthreads()) == 1)
        return result


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def dask(started, tmp_path, monkeypatch):
    """The cluster, whose workers have another working directory than the test."""
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", IMAGE)
    np.save("logits.npy", LOGITS)
    started.top_up()
    return started


def pydcrf_refine(*arguments):
    command = [sys.executable, "-m", "pydcrf", "refine", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=150)


def test_arrays_give_the_local_results(dask):
    samples = [{"image": IMAGE, "logits": np.roll(LOGITS, i)} for i in range(7)]
    scribbles = {"labels": np.where(np.arange(160) % 70, 9, TRUTH), "ignore": 9}
    local = refine_tiled(IMAGE / 3, **scribbles, tile=50, params=PARAMS).compute()
    with cluster.connect(dask.address) as executor:
        results = list(refine_many(samples, PARAMS, executor))
        remote = refine_tiled(IMAGE / 3, **scribbles, tile=50, params=PARAMS).compute()
    assert_array_equal(results, [refine(**sample, params=PARAMS) for sample in samples])
    assert_array_equal(remote, local)


def test_blocks_run_on_the_workers_with_one_thread_each(dask):
    def watch():
        from pydcrf.refinement import on_cells

        solve, on_cells.seen = on_cells.solve_cells, []
        on_cells.solve_cells = lambda *a: on_cells.seen.append(a[0].threads) or solve(*a)

    def seen():
        return sys.modules["pydcrf.refinement.on_cells"].seen

    dask.client.run(watch)
    with cluster.connect(dask.address):
        refine_tiled(IMAGE, logits=LOGITS).compute()
        refine_files("image.npy", "logits.npy", "out.tif", tile=80, threads=8)
    assert [count for counts in dask.client.run(seen).values() for count in counts] == [1] * 5


def test_the_command_runs_tiles_on_a_cluster(dask, tmp_path):
    options = ["--tile", "64", "--scheduler", dask.address]
    done = pydcrf_refine("image.npy", "logits.npy", "-o", "remote.tif", *options)
    assert done.returncode == 0, done.stderr
    refine_files("image.npy", "logits.npy", "local.tif", tile=64)
    assert (tmp_path / "remote.tif").read_bytes() == (tmp_path / "local.tif").read_bytes()


def test_tiles_survive_the_loss_of_a_worker(dask, tmp_path):
    def run():
        with cluster.connect(dask.address):
            refine_files("image.npy", "logits.npy", "remote.npy", tile=12, params=PARAMS)

    dask.kill_a_busy_worker(lambda: any(tmp_path.glob(".partial-*/blocks/c")), run)
    local = refine_tiled(IMAGE, logits=LOGITS, tile=12, params=PARAMS, output="probs")
    assert_array_equal(np.load("remote.npy"), local.compute())
    assert not list(tmp_path.glob(".*"))


def test_a_folder_survives_the_loss_of_a_worker(dask, tmp_path):
    names = [f"{i:02}" for i in range(60)]
    for folder in ("images", "scores"):
        (tmp_path / folder).mkdir()
    for i, name in enumerate(names):
        np.save(f"images/{name}.npy", IMAGE)
        np.save(f"scores/{name}.npy", np.roll(LOGITS, i))
    done = dask.kill_a_busy_worker(
        lambda: any(tmp_path.glob("out/[0-9]*.png")),
        lambda: pydcrf_refine("images", "scores", "-o", "out", "--scheduler", dask.address),
    )
    assert done.returncode == 0, done.stderr
    for i, name in enumerate(names):
        with Image.open(f"out/{name}.png") as result:
            assert_array_equal(result, refine(IMAGE, logits=np.roll(LOGITS, i)))


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_scheduler_is_explained(listens, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"no Dask scheduler answers at {address}"):
            ExitStack().enter_context(cluster.connect(address))


def test_a_workers_address_is_not_taken_for_a_scheduler(dask):
    with pytest.raises(ConnectionError, match="no Dask scheduler answers"):
        ExitStack().enter_context(cluster.connect(min(dask.client.nthreads())))


def test_a_scheduler_without_workers_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_WORKER_SECONDS", 0.2)
    with ExitStack() as stack:
        address = Cluster(tmp_path, stack).address
        with pytest.raises(ConnectionError, match="has no workers"):
            stack.enter_context(cluster.connect(address))


@pytest.mark.parametrize("tiled", [False, True])
def test_losing_every_worker_ends_the_run(dask, monkeypatch, tiled):
    def run():
        with cluster.connect(dask.address) as executor:
            while dask.workers:
                dask.workers.pop().kill()
            wait_until(lambda: not dask.client.nthreads())
            if tiled:
                refine_tiled(IMAGE, logits=LOGITS, tile=50).compute()
            else:
                samples = [{"image": IMAGE, "logits": LOGITS}] * 2
                list(refine_many(samples, PARAMS, executor, errors="return"))

    monkeypatch.setattr(cluster, "_WORKER_SECONDS", 1)
    with pytest.raises(ConnectionError, match="has no workers"):
        run()


@pytest.mark.parametrize("tiled", [False, True])
def test_losing_the_scheduler_gives_one_line(tmp_path, monkeypatch, tiled):
    monkeypatch.chdir(tmp_path)
    for folder, array in ("images", IMAGE), ("scores", LOGITS):
        (tmp_path / folder).mkdir()
        for index in range(40):
            np.save(f"{folder}/{index}.npy", array)
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        own = Cluster(tmp_path, stack)
        own.top_up()
        flags = ["--iterations", "300", "--scheduler", own.address, *["--tile", "40"] * tiled]
        running = pool.submit(pydcrf_refine, "images", "scores", "-o", "out", *flags)
        wait_until(lambda: running.done() or any(tmp_path.glob("out/*.png")))
        own.client.close()
        own.scheduler.kill()
        done = running.result()
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1] == f"Error: the Dask scheduler at {own.address} was lost"


def test_losing_the_scheduler_while_a_result_travels_ends_the_run(tmp_path):
    class Fatal:
        """Ends the scheduler when the worker packs it."""

        def __init__(self, scheduler):
            self.scheduler = scheduler

        def __reduce__(self):
            os.kill(self.scheduler, signal.SIGKILL)
            return int, ()

    with ExitStack() as stack:
        own = Cluster(tmp_path, stack)
        own.top_up()
        own.client.close()
        with (
            pytest.raises(ConnectionError, match="was lost") as caught,
            cluster.connect(own.address) as executor,
        ):
            executor.submit(Fatal, own.scheduler.pid).result(timeout=60)
    assert not isinstance(caught.value.__cause__, TimeoutError)


def test_a_tasks_error_is_its_own_and_a_cancelled_task_is_withdrawn(dask, tmp_path):
    gate = tmp_path / "gate"

    def wait_for_the_gate():
        while not gate.exists():
            time.sleep(0.01)

    def tasks_held():
        return dask.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    with cluster.connect(dask.address) as executor:
        assert executor.submit(int, "11", base=2).result() == 3
        with pytest.raises(ValueError, match="invalid literal"):
            executor.submit(int, "eleven").result()
        wait_until(lambda: tasks_held() == 0)
        waiting = [executor.submit(wait_for_the_gate) for _ in range(2)]
        unwanted = executor.submit(wait_for_the_gate)
        wait_until(lambda: tasks_held() == 3)
        assert unwanted.cancel()
        wait_until(lambda: tasks_held() == 2)
        gate.touch()
        assert [future.result() for future in waiting] == [None, None]


def test_only_a_task_that_has_not_begun_can_be_cancelled(dask, tmp_path):
    def work(name):
        (tmp_path / f"{name}.begun").touch()
        while not (tmp_path / "gate").exists():
            time.sleep(0.01)
        return name

    with cluster.connect(dask.address) as executor:
        futures = [executor.submit(work, name) for name in range(6)]
        wait_until(lambda: len(list(tmp_path.glob("*.begun"))) == 2)
        begun = [(tmp_path / f"{name}.begun").exists() for name in range(6)]
        assert [future.running() for future in futures] == begun
        assert [not future.cancel() for future in futures] == begun
        (tmp_path / "gate").touch()
        assert not wait(futures, timeout=60).not_done
    assert [(tmp_path / f"{name}.begun").exists() for name in range(6)] == begun
    assert all(futures[name].result() == name for name in np.flatnonzero(begun))


def test_a_task_that_is_cancelled_while_it_asks_frees_its_thread(dask, tmp_path, monkeypatch):
    asked = []
    with cluster.connect(dask.address) as executor:
        with monkeypatch.context() as patch:
            patch.setattr(executor, "_may_run", asked.append)  # No answer comes.
            futures = [executor.submit((tmp_path / "begun").touch) for _ in range(4)]
            wait_until(lambda: len(asked) == 2)
        assert all(future.cancel() for future in futures)
        assert executor.submit(int, "3").result(timeout=60) == 3
    assert not (tmp_path / "begun").exists()


@pytest.mark.parametrize("cancel_futures", [False, True])
def test_shutdown_waits_and_takes_no_more(dask, tmp_path, cancel_futures):
    def work(name):
        time.sleep(0.2)
        (tmp_path / f"{name}.done").touch()

    with cluster.connect(dask.address) as executor:
        futures = [executor.submit(work, name) for name in range(8)]
        wait_until(lambda: any(future.running() for future in futures))
        executor.shutdown(cancel_futures=cancel_futures)
        done = [(tmp_path / f"{name}.done").exists() for name in range(8)]
        assert all(future.done() for future in futures)
        assert [not future.cancelled() for future in futures] == done
        assert any(done) and all(done) != cancel_futures
        with pytest.raises(RuntimeError, match="after shutdown"):
            executor.submit(int)


def test_leaving_the_block_waits(dask):
    with cluster.connect(dask.address) as executor:
        future = executor.submit(time.sleep, 0.2)
    assert future.result(timeout=0) is None


@pytest.mark.parametrize("tile", [[], ["--tile", "64"]], ids=["whole", "tiled"])
def test_the_commands_paths_start_from_its_own_folder(dask, tmp_path, tile):
    np.save("mask.npy", TRUTH > 0)
    PARAMS.save("params.json")
    line = ["image.npy", "logits.npy", "--mask", "mask.npy", "--params", "params.json", *tile]
    for where in ["-o", "local.tif"], ["-o", "remote.tif", "--scheduler", dask.address]:
        done = pydcrf_refine(*line, *where)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "remote.tif").read_bytes() == (tmp_path / "local.tif").read_bytes()


def test_a_coco_file_is_refined_on_the_workers(dask, tmp_path):
    pytest.importorskip("pycocotools", reason="needs the `coco` extra")
    Image.fromarray(IMAGE).save("a.png")
    outline = {"image_id": 1, "segmentation": [[8, 10, 60, 10, 60, 52, 8, 52]]}
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [outline]}
    (tmp_path / "in.json").write_text(json.dumps(document))
    with distributed.get_task_stream(dask.client) as stream:
        file_scenes.run("refine", ".", "in.json", "-o", "remote.json", "--scheduler", dask.address)
    assert len(stream.data) == 1
    file_scenes.run("refine", ".", "in.json", "-o", "local.json")
    assert (tmp_path / "remote.json").read_bytes() == (tmp_path / "local.json").read_bytes()


def test_a_task_that_cannot_be_sent_is_not_waited_for(dask):
    with cluster.connect(dask.address) as executor, pytest.raises(TypeError, match="serialize"):
        executor.submit(str, threading.Lock())
    with pytest.raises(CancelledError, match="has ended"):
        executor.submit(int)


def test_the_callers_own_error_leaves_the_block_as_it_is(dask):
    with pytest.raises(KeyError), cluster.connect(dask.address):
        raise KeyError


@pytest.mark.parametrize("address", ["", None, "pigeon://127.0.0.1:1"])
def test_a_malformed_address_starts_no_cluster(address):
    with pytest.raises(ValueError, match="tcp://HOST:PORT"):
        ExitStack().enter_context(cluster.connect(address))
