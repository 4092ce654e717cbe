from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from labelled_scenes import scenes

import pydcrf
from pydcrf.refinement.defaults import default_params
from pydcrf.refinement.summary import Summary


def default_for(shape, scores=None, *, spacing=None, kind="logits", unknown=0.0):
    spacing = spacing or (1.0,) * len(shape)
    return default_params(Summary(shape, 3, spacing, kind, scores or shape, 5, unknown))


@pytest.fixture
def sets(data_dir, monkeypatch):
    """The benchmarks' loader of the labelled sets."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("scored_sets")


def test_the_default_gains_on_the_images_it_was_not_chosen_on(sets):
    reports = [pydcrf.evaluate(sets.load(name, "report")) for name in ("voc", "camvid")]
    reports.append(pydcrf.evaluate(sets.load("clothing", "report", step=4)))
    boundary_gains = [report.gain("boundary_accuracy") for report in reports]
    assert min(report.gain("miou") for report in reports) >= -0.1
    assert min(boundary_gains) >= 1
    assert np.mean(boundary_gains) >= 2.5


@pytest.mark.parametrize("kind", ["hard", "binary_mask", "scribbles"])
@pytest.mark.parametrize(("name", "step"), [("voc", 1), ("camvid", 4)])
def test_the_default_helps_other_kinds_of_input(sets, name, step, kind):
    report = pydcrf.evaluate(map(getattr(sets, kind), sets.load(name, "report", step)))
    assert min(map(report.gain, ("miou", "accuracy", "boundary_accuracy"))) > 0


@pytest.mark.parametrize("zoom", [1, 2, 4])
def test_the_default_finds_edges_at_any_resolution(zoom):
    report = pydcrf.evaluate(scenes(2, zoom=zoom))
    assert 1 - report.after.miou < 0.7 * (1 - report.before.miou)


def test_scribbles_fill_their_regions_and_are_kept():
    (sample,) = scenes(1, zoom=2)
    truth = sample["truth"]
    strokes = np.full_like(truth, 255)
    strokes[8::32] = truth[8::32]
    labels = pydcrf.refine(sample["image"], labels=strokes, ignore=255)
    assert np.array_equal(labels[8::32], truth[8::32])
    assert np.mean(labels == truth) > 0.995


def test_the_reach_follows_the_scores_and_not_the_size_of_a_mosaic():
    frame = default_for((360, 480), (26, 34))
    assert default_for((36_000, 48_000), (2600, 3400)) == frame
    assert default_for((720, 960), (26, 34)).bilateral_sxy == 2 * frame.bilateral_sxy


def test_photographs_of_similar_size_share_one_default():
    assert len({default_for(shape) for shape in [(375, 500), (500, 281), (512, 512)]}) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 10**6), (10**5, 10**5), (900, 900, 900)])
@pytest.mark.parametrize(("kind", "unknown"), [("logits", 0), ("labels", 0), ("labels", 0.99)])
def test_the_reach_is_bounded(shape, kind, unknown):
    scores = (1,) * len(shape) if kind == "logits" else None
    params = default_for(shape, scores, kind=kind, unknown=unknown)
    assert 1 <= params.gaussian_sxy < params.bilateral_sxy <= 32


def test_the_unit_of_spacing_does_not_matter():
    millimetres = default_for((20, 200, 200), spacing=(5, 0.5, 0.5))
    metres = default_for((20, 200, 200), spacing=(5e-3, 5e-4, 5e-4))
    assert metres.bilateral_sxy == pytest.approx(millimetres.bilateral_sxy / 1000)


def test_the_default_trims_the_brain_mask_and_keeps_its_bulk(data_dir):
    with np.load(data_dir / "volume" / "brain.npz") as volume:
        image, mask = volume["image"], volume["init"]
    changed = np.count_nonzero(pydcrf.refine(image, labels=mask) != mask)
    assert 0.01 < changed / np.count_nonzero(mask) < 0.1
