"""`refine_many`."""

import itertools
import multiprocessing
import os
import sys
import threading
import weakref
from concurrent.futures import (
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from pathlib import Path

import file_scenes
import numpy as np
import pytest

import pydcrf
from pydcrf import cluster
from pydcrf._engine.ordered import map_in_order


def _samples(count):
    for shift in range(count):
        yield {
            "image": file_scenes.photograph(),
            "logits": np.roll(file_scenes.logits(), 3 * shift, axis=2),
        }


@pytest.mark.parametrize("output", ["labels", "probs"])
@pytest.mark.parametrize("jobs", [1, 3])
def test_results_are_those_of_refine_in_order(output, jobs):
    results = pydcrf.refine_many(_samples(12), "irn", output=output, jobs=jobs)
    for result, sample in zip(results, _samples(12), strict=True):
        assert np.array_equal(result, pydcrf.refine(**sample, params="irn", output=output))


def test_a_process_pool_refines_arrays_and_files(tmp_path):
    files = {
        "image": file_scenes.save(tmp_path / "photo.png", file_scenes.photograph()),
        "prediction": file_scenes.save(tmp_path / "mask.png", file_scenes.rough_classes()),
        "out": tmp_path / "out.png",
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        labels, outcome = pydcrf.refine_many([*_samples(1), files], file_scenes.PRESET, pool)
    assert np.array_equal(labels, file_scenes.true_classes())
    assert np.array_equal(file_scenes.load(files["out"]), file_scenes.true_classes())
    assert outcome.changed == np.sum(file_scenes.true_classes() != file_scenes.rough_classes())


def test_relative_paths_start_from_the_callers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").mkdir()
    photograph = file_scenes.photograph()
    bands = [file_scenes.save(Path(f"band{n}.png"), photograph[..., n]) for n in range(3)]
    file_scenes.save(Path("labels.png"), file_scenes.rough_classes())
    file_scenes.save(Path("mask.png"), np.tri(*file_scenes.SHAPE, 30, np.uint8))
    pydcrf.Params(3).save("params.json")
    options = pydcrf.io.Options(mask="mask.png")
    sample = {"image": bands, "prediction": "labels.png"}
    local = pydcrf.io.refine_file(**sample, out="local.png", params="params.json", options=options)
    samples = [
        {**sample, "out": "0.png", "options": options, "preview": Path("preview.png")},
        {**sample, "out": "1.png", "options": local.reading, "preview": None},
    ]
    elsewhere = os.chdir, (tmp_path / "elsewhere",)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), *elsewhere) as pool:
        list(pydcrf.refine_many(samples, "params.json", pool))
    assert (
        Path("0.png").read_bytes() == Path("1.png").read_bytes() == Path("local.png").read_bytes()
    )
    assert Path("preview.png").exists()
    assert not list(Path("elsewhere").iterdir())


@pytest.mark.parametrize(
    ("output", "name", "rank"), [("probs", "a.tif", 3), ("labels", "a.npy", 2), (None, "a.npy", 3)]
)
def test_files_get_the_output_that_is_asked_for(tmp_path, output, name, rank):
    image = file_scenes.save(tmp_path / "photo.png", file_scenes.photograph())
    scores = file_scenes.save(tmp_path / "scores.npy", file_scenes.logits())
    sample = {"image": image, "prediction": scores, "out": tmp_path / name}
    list(pydcrf.refine_many([sample], output=output))
    assert pydcrf.io.read_image(tmp_path / name).ndim == rank


@pytest.mark.parametrize("own_executor", [False, True])
def test_an_endless_stream_is_drawn_lazily_and_let_go(own_executor):
    drawn = []

    def endless():
        for _ in itertools.count():
            (sample,) = _samples(1)
            drawn.append(weakref.ref(sample["logits"]))
            yield sample

    with ThreadPoolExecutor(2) as pool:
        where = {"executor": pool} if own_executor else {"jobs": 2}
        results = pydcrf.refine_many(endless(), **where)
        assert not drawn
        for taken, _ in enumerate(itertools.islice(results, 30), 1):
            assert len(drawn) <= taken + 4
            assert sum(reference() is not None for reference in drawn) <= 8
        results.close()


@pytest.mark.parametrize(
    ("cores", "items", "workers"), [(4, 40, 4), (4, 2, 2), (4, 1, 1), (64, 48, 16)]
)
def test_every_core_is_used_and_none_twice(cores, items, workers):
    together = threading.Barrier(workers, timeout=30)

    def task(item, threads):
        together.wait()
        return threading.get_ident(), threads

    seen = {future.result() for future in map_in_order(task, range(items), jobs=cores)}
    assert len(seen) == workers
    assert sum(threads for _, threads in seen) == cores


def test_a_bad_sample_is_raised_in_its_turn_or_returned():
    good, bad = _samples(2)
    bad["logits"][0, 0, 0] = np.nan
    results = pydcrf.refine_many([good, bad, good])
    assert next(results).shape == file_scenes.SHAPE
    with pytest.raises(ValueError, match="in sample 1"):
        next(results)
    kinds = map(type, pydcrf.refine_many([good, bad, "x", good], errors="return"))
    assert list(kinds) == [np.ndarray, ValueError, TypeError, np.ndarray]


@pytest.mark.parametrize(
    "arguments",
    [{"params": "deeplap"}, {"jobs": 0}, {"output": "x"}, {"executor": 4}, {"errors": ""}],
)
def test_a_bad_argument_is_refused_at_the_call(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        pydcrf.refine_many([], **arguments)


def test_no_samples_give_no_results():
    assert list(pydcrf.refine_many([])) == []


def test_one_dict_is_not_a_list_of_samples():
    with pytest.raises(TypeError, match=r"pass \[sample\]"):
        pydcrf.refine_many(next(_samples(1)))


class Cancelling(Executor):
    """Keeps what it is given, and runs nothing."""

    def __init__(self):
        self.samples = []

    def submit(self, task, sample, threads):
        self.samples.append(sample)
        future = Future()
        future.cancel()
        return future


def test_a_cancelled_task_ends_the_run_and_is_no_samples_fault():
    executor, sample = Cancelling(), {"image": "a.png", "prediction": "b.png", "classes": ["sky"]}
    with pytest.raises(CancelledError):
        list(pydcrf.refine_many([sample] * 99, executor=executor, jobs=20, errors="return"))
    assert len(executor.samples) == 2 * 20 + 1
    assert executor.samples[0]["classes"] == ["sky"]  # Names are not made absolute, as paths are.


@pytest.mark.parametrize("is_imported", [False, True])
def test_without_a_cluster_nothing_is_taken_for_one(monkeypatch, is_imported):
    if is_imported:
        pytest.importorskip("distributed", reason="needs the dask extra")
    else:
        monkeypatch.delitem(sys.modules, "distributed", raising=False)
    assert cluster.capacity() is None
    assert not cluster.in_worker() and not cluster.is_disconnection(ConnectionError())
