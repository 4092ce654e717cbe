"""The process outlives Ctrl-C, memory caps, forks, many threads and many calls."""

import ctypes
import mmap
import multiprocessing
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from synthetic import make_scene

import pydcrf

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SHAPE = (150, 150)
PRELUDE = """
import ctypes, gc, os, re, signal, sys, threading, time
import numpy as np, pydcrf
def status(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def settled_threads():
    time.sleep(0.5)  # A worker lingers after its call.
    if (child := os.fork()) == 0:  # This ends the thread that watches the pool of memory.
        os._exit(0)
    os.waitpid(child, 0)
    return status("Threads")
def noise(side, labels):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (side, side, 3), "u1"), rng.normal(size=(labels, 9, 9))
"""


def output_of(script):
    """Run in a process of its own. A hang or a crash fails the test."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def refine_scene(seed):
    image, _, logits = make_scene(SHAPE, seed=seed)
    return pydcrf.refine(image, logits=logits, output="probs", threads=2)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_an_endless_inference(threads):
    assert output_of(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        crf = pydcrf.DenseCRF2D(200, 200, 3, threads={threads})
        crf.addPairwiseGaussian(3, 3)
        before = crf.inference(2)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            crf.inference(2**31 - 1)
        except KeyboardInterrupt:
            print("interrupted", np.array_equal(crf.inference(2), before))
    """) == ["interrupted", "True"]


@linux_only
@pytest.mark.slow
def test_a_memory_cap_raises_wherever_it_strikes():
    outcomes = output_of("""
        import resource
        image, logits = noise(700, 8)
        run = lambda: pydcrf.refine(image, logits=logits, params="irn", output="probs", threads=2)
        expected = run()
        unlimited = resource.getrlimit(resource.RLIMIT_AS)
        for megabytes in [1, 4, 10, 20, 40, 60, 90, 120, 160, 2000]:
            pydcrf._engine.release_memory()
            cap = (status("VmSize") + megabytes * 1024) * 1024
            resource.setrlimit(resource.RLIMIT_AS, (cap, unlimited[1]))
            try:
                result = run()
            except MemoryError as error:
                result = error
            resource.setrlimit(resource.RLIMIT_AS, unlimited)
            refused = isinstance(result, MemoryError)
            print("refused" if refused else np.array_equal(result, expected))
        print(np.array_equal(run(), expected))
    """)
    assert outcomes[0] == "refused"
    assert outcomes[-2:] == ["True", "True"]
    assert "False" not in outcomes


POOLED_CALL = """
        image, logits = noise(300, 8)
        def resident_mb():
            return status("RssAnon") // 1024
        def run():
            pydcrf.refine(image, logits=logits, params="irn", iterations=1, threads=2)
        pydcrf.refine(image[:9, :9], logits=logits)
        before = resident_mb()
        run()
        print(resident_mb() - before)
"""


@linux_only
@pytest.mark.slow
def test_memory_is_kept_for_the_next_call_and_goes_back_when_idle():
    script = """
        for _ in range(10):
            run()
        print(resident_mb() - before)
        deadline = time.monotonic() + 30
        while status("Threads") > threads and time.monotonic() < deadline:
            time.sleep(0.1)
        print(resident_mb() - before, status("Threads") - threads)
    """
    kept, later, idle, threads = map(
        int, output_of('        threads = status("Threads")' + POOLED_CALL + script)
    )
    assert later < 1.5 * kept
    assert idle < 20 < 40 < kept
    assert threads == 0


@linux_only
def test_a_fork_takes_no_idle_memory_along():
    kept, left = map(
        int, output_of(POOLED_CALL + "        settled_threads(); print(resident_mb() - before)")
    )
    assert left < 20 < 40 < kept


@linux_only
@pytest.mark.slow
def test_the_idle_memory_is_bounded():
    (kept,) = output_of("""
        before = status("RssAnon")
        pydcrf.DenseCRF(2**21, 100).setUnaryEnergy(np.zeros((100, 2**21), "f4"))
        print((status("RssAnon") - before) // 1024)
    """)
    assert int(kept) < 530


def test_a_job_larger_than_the_machine_points_to_tiling():
    crf = pydcrf.DenseCRF2D(4000, 4000, 60_000)
    with pytest.raises(MemoryError, match="refine_tiled"):
        crf.inference(1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants memory that it lacks")
def test_memory_that_is_granted_but_not_there_is_refused_too(monkeypatch):
    """As under `vm.overcommit_memory=1`, or gVisor. A private map without a reserve does so too."""

    def granted(grid, *leading, dtype=np.float32):
        shape, no_reserve = (*leading, grid.size), getattr(mmap, "MAP_NORESERVE", 0x4000)
        size = np.prod(shape) * np.dtype(dtype).itemsize
        try:
            room = mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve)
        except OSError:
            pytest.skip("this system grants no memory that it lacks")
        return np.frombuffer(room, dtype).reshape(shape)

    monkeypatch.setattr(pydcrf._engine.Grid, "_new", granted)
    with pytest.raises(MemoryError, match="the CRF does not fit in memory"):
        pydcrf.DenseCRF2D(4000, 4000, 60_000).inference(1)


@pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"),
    reason="needs glibc's mallinfo2",
)
@pytest.mark.slow
def test_ten_thousand_calls_leak_nothing():
    heap_bytes, objects, threads_left = output_of("""
        image, logits = noise(12, 3)
        large, bad = noise(120, 3)[0], np.full((3, 12, 12), np.nan)
        def calls(count):
            for i in range(count):
                pydcrf.refine(large if i % 100 == 0 else image, logits=logits, threads=2)
                try:
                    pydcrf.DenseCRF(144, 3).setUnaryEnergy(bad.reshape(3, -1))
                except ValueError:
                    pass
        # Exact counts: the resident size swings by megabytes with no leak.
        mallinfo = ctypes.CDLL(None).mallinfo2
        fields = [("counts", ctypes.c_size_t * 10)]
        mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": fields})
        def footprint():
            threads = settled_threads()
            gc.collect()
            counts = mallinfo().counts
            return counts[4] + counts[7], sys.getallocatedblocks(), threads  # Mapped and in use.
        calls(1000)
        before = footprint()
        calls(10_000)
        print(*np.subtract(footprint(), before))
    """)
    assert int(heap_bytes) < 200_000  # The smallest block a call would come to 320,000.
    assert int(objects) < 5000
    assert threads_left == "0"


@linux_only
@pytest.mark.parametrize(("side", "expected"), [(41, "0"), (200, "2")])
def test_only_large_inputs_start_threads(side, expected):
    assert output_of(f"""
        crf = pydcrf.DenseCRF2D({side}, {side}, 3, threads=3)
        crf.addPairwiseGaussian(3, 3)
        before = settled_threads()
        def report(*_):  # Handlers run inside the call, when it polls for signals.
            print(status("Threads") - before, flush=True)
            os._exit(0)
        signal.signal(signal.SIGALRM, report)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        crf.inference(2**31 - 1)
    """) == [expected]


def test_a_call_leaves_the_floating_point_mode_alone():
    refine_scene(0)
    assert np.float32(1e-38) / np.float32(1000) > 0


def test_many_threads_share_one_refiner():
    image = make_scene(SHAPE).image
    predictions = [make_scene(SHAPE, seed=seed).logits for seed in range(24)]
    expected = [pydcrf.refine(image, logits=z, output="probs", threads=1) for z in predictions]
    refiner = pydcrf.Refiner(image, threads=2)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda z: refiner.refine(logits=z, output="probs"), predictions)
    np.testing.assert_array_equal(list(results), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_worker_processes_run_after_the_parent_used_threads(method):
    expected = [refine_scene(seed) for seed in range(3)]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        results = list(pool.map(refine_scene, range(3), timeout=120))
    np.testing.assert_array_equal(results, expected)


def test_joblib_workers_run_after_the_parent_used_threads():
    joblib = pytest.importorskip("joblib")
    image, _, logits = make_scene(SHAPE)
    job = partial(pydcrf.Refiner(image, threads=2).refine, logits=logits)
    expected = job()
    results = joblib.Parallel(2, timeout=120)(joblib.delayed(job)() for _ in range(2))
    np.testing.assert_array_equal(results, [expected] * 2)


def test_the_interpreter_exits_while_a_daemon_thread_is_inside_the_core():
    assert output_of("""
        crf = pydcrf.DenseCRF2D(200, 200, 3, threads=2)
        crf.addPairwiseGaussian(3, 3)
        threading.Thread(target=crf.inference, args=[2**31 - 1], daemon=True).start()
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        lingering = SlowToGo()
        time.sleep(0.2)
        print("done")
    """) == ["done"]
