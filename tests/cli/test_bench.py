"""`pydcrf bench`, and the measure of agreement that other tests rest on."""

import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from pydcrf.cli import main
from pydcrf.cli.bench import measure
from pydcrf.cli.bench.agreement import agreement


def test_agreement_sees_each_kind_of_difference():
    reference = np.tile([[0.6], [0.4]], 10_000)
    assert agreement(reference, reference) == (1, 0, 0)
    assert not agreement(reference + 3e-5, reference).close

    rare = reference.copy()
    rare[0, :20] += 5e-3
    assert agreement(rare, reference).mean_delta < 2e-5
    assert not agreement(rare, reference).close

    reference[:, :4] = [[0.501, 0.501, 0.50001, 0.50001], [0.499, 0.499, 0.49999, 0.49999]]
    flipped = reference.copy()
    flipped[:, :4] = reference[::-1, :4]
    assert agreement(flipped, reference).labels == pytest.approx(1 - 2 / 9998)
    assert not agreement(flipped, reference).close

    flipped[0, 0] = np.nan
    assert not agreement(flipped, flipped).close


@pytest.fixture(params=["scores", "class-last", "foreground", "labels"])
def files(request, tmp_path):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(100, 130, (40, 60), "u1")).save(tmp_path / "photo.png")
    predictions = {
        "scores": rng.normal(0, 3, (3, 10, 15)),
        "class-last": rng.normal(0, 3, (10, 15, 3)),
        "foreground": rng.random((40, 60)),
        "labels": np.indices((40, 60))[1] // 25,
    }
    np.save(tmp_path / "prediction.npy", predictions[request.param])
    return [str(tmp_path / "photo.png"), str(tmp_path / "prediction.npy")]


def test_bench_beside_the_peer(files, peer):
    result = CliRunner().invoke(main, ["bench", *files])
    assert result.exit_code == 0, result.output
    assert "| photo.png, deeplab |" in result.output
    assert "geometric mean" in result.output
    assert "NOT CLOSE" not in result.output


def test_bench_alone_says_how_to_get_the_peer(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydensecrf.densecrf", None)
    monkeypatch.setattr(measure, "_REPEATS_PER_ROUND", 1)
    monkeypatch.setenv("PYDCRF_NUM_THREADS", "7")
    result = CliRunner().invoke(main, ["bench"])
    assert "| demo, deeplab |" in result.output
    assert "pip install pydensecrf2" in result.output
    assert os.environ["PYDCRF_NUM_THREADS"] == "7"
