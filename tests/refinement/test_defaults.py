from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from synthetic import disc_samples

import pydcrf
from pydcrf.refinement import defaults
from pydcrf.refinement.summary import Summary


def default_for(shape, scores=None, *, spacing=None, kind="logits", unknown=0.0):
    spacing = spacing or (1.0,) * len(shape)
    return defaults.default_for(Summary(shape, spacing, kind, scores or shape, 5, unknown))


@pytest.fixture
def sets(data_dir, monkeypatch):
    """The benchmarks' loader of the labelled sets."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("scored_sets")


def gains(samples):
    report = pydcrf.evaluate(samples)
    assert report.gain("accuracy") >= 0
    return np.array([report.gain("miou"), report.gain("boundary_accuracy")])


@pytest.mark.parametrize(
    ("name", "half", "least"),
    [
        ("voc", "report", (0.8, 3.5)),
        ("camvid", "report", (2.7, 4.5)),
        ("clothing", "choose", (4.2, 12.5)),
    ],
)
def test_the_default_keeps_its_gain_on_real_scores(sets, name, half, least):
    assert np.all(gains(sets.load(name, half)) >= least)


@pytest.mark.parametrize("change", ["noisy", "grey", "scaled_bands"])
def test_the_gain_holds_on_worse_images(sets, change):
    assert np.all(gains(map(getattr(sets, change), sets.load("camvid", "choose", 2))) >= (1.5, 3.5))


@pytest.mark.parametrize("kind", ["hard", "binary_mask", "foreground_map", "scribbles"])
@pytest.mark.parametrize(("name", "step"), [("voc", 1), ("camvid", 4)])
def test_the_default_helps_other_kinds_of_input(sets, name, step, kind):
    assert gains(map(getattr(sets, kind), sets.load(name, "report", step))).min() > 0


def test_the_default_keeps_its_gain_on_hard_labels(sets):
    assert np.all(gains(map(sets.hard, sets.load("clothing", "choose"))) >= (2.5, 8))


def test_only_rough_labels_get_slack():
    image, truth = lines(20, 80)
    rough = np.roll(truth, 10, axis=1)
    assert pydcrf.default_params(image, labels=truth).label_slack == 0
    assert pydcrf.default_params(image, labels=rough).label_slack == 7


def test_slack_lets_a_weak_model_move_an_outline():
    image, truth = lines(20, 80)
    rough = ndimage.binary_dilation(truth, iterations=2)
    weak = pydcrf.Params(5, 1, 0, 8, 10, 0.7)
    np.testing.assert_array_equal(pydcrf.refine(image, labels=rough, params=weak), rough)
    moved = pydcrf.refine(image, labels=rough, params=weak, label_slack=7)
    assert np.mean(moved != truth) < np.mean(rough != truth) / 3


def test_slack_takes_nothing_from_outside_the_mask():
    image, truth = lines(20, 80)
    mask = np.indices(truth.shape)[1] < 200
    first, second = (
        pydcrf.refine(
            image, labels=np.where(mask, truth, outside), mask=mask, label_slack=7, output="probs"
        )
        for outside in (False, True)
    )
    np.testing.assert_array_equal(first[:, mask], second[:, mask])


def lines(width, contrast):
    """Upright and slanted lines, brighter than their noisy ground by `contrast`."""
    rows, columns = np.indices((300, 320))
    truth = np.where(rows < 150, columns, columns + rows // 3) % 41 < width
    noise = np.random.default_rng(0).normal(0, 5, (*truth.shape, 3))
    return (100 + contrast * truth[..., None] + noise).astype(np.uint8), truth


@pytest.mark.parametrize("contrast", [0, 15, 80])
def test_hard_lines_of_three_pixels_survive(contrast):
    image, truth = lines(3, contrast)
    labels = pydcrf.refine(image, labels=truth)
    assert labels[truth].mean() > 0.95
    assert labels[~truth].mean() < 0.01


@pytest.mark.parametrize("width", [1, 2, 3])
def test_thin_lines_in_sharp_scores_survive(width):
    image, truth = lines(width, 60)
    assert np.mean(pydcrf.refine(image, probs=0.1 + 0.8 * truth) == truth) > 0.999


def test_upsampled_scores_get_the_cells_of_coarse_ones():
    (sample,) = disc_samples(1, zoom=4)
    image, coarse = sample["image"], sample["logits"]
    upsampled = pydcrf.refine(image, logits=coarse, iterations=0, output="probs")
    assert pydcrf.default_params(image, probs=upsampled).cell_size == 2
    upsampled[:, 100] = np.c_[[0.1, 0.1, 0.8]]
    assert pydcrf.default_params(image, probs=upsampled).cell_size == 1


def lesion(shape, levels, noise):
    """A ball in a scan with one band per level, and a foreground map that is off by 3 points."""
    offsets = np.indices(shape) - np.reshape(shape, (-1, *[1] * len(shape))) / 2
    truth = np.linalg.norm(offsets, axis=0) < 12
    image = truth[..., None] * levels + np.random.default_rng(0).normal(
        0, noise, (*shape, len(levels))
    )
    return image, ndimage.gaussian_filter(np.roll(truth, 3, -1).astype(float), 2), truth


def errors_left(image, probs, truth):
    return np.mean(pydcrf.refine(image, probs=probs) != truth) / np.mean((probs > 0.5) != truth)


def test_z_scored_bands_are_used():
    assert errors_left(*lesion((48, 48, 48), np.array([1.2, -0.8, 0.3, 0]), 0.3)) < 0.5


def test_a_faint_lesion_in_ct_needs_no_window():
    image, probs, truth = lesion((48, 64, 64), np.array([35]), 10)
    image[:, :10], image[:, -6:] = -1000, 900 + image[:, -6:]
    assert errors_left(image.astype(np.int16), probs, truth) < 0.6


def test_many_bands_are_reduced_to_a_few_and_still_show_the_edge():
    image, probs, truth = lesion((60, 60), np.sin(np.arange(200) / 20), 1.0)
    assert errors_left(image, probs, truth) < 0.3


def test_one_value_of_the_default_can_be_changed(tmp_path):
    (sample,) = disc_samples(1)
    given = {"image": sample["image"], "logits": sample["logits"]}
    default = pydcrf.default_params(**given)
    assert default.bilateral_contrast == 1
    marginals = partial(pydcrf.refine, **given, output="probs")
    assert np.array_equal(marginals(), marginals(params=default))
    replace(default, iterations=2).save(tmp_path / "p.json")
    assert np.array_equal(marginals(iterations=2), marginals(params=tmp_path / "p.json"))
    assert not np.array_equal(marginals(iterations=2), marginals())
    with pytest.raises(TypeError, match="'iteration' is no argument"):
        marginals(iteration=2)


@pytest.mark.parametrize("zoom", [1, 2, 4])
def test_the_default_finds_edges_at_any_resolution(zoom):
    report = pydcrf.evaluate(disc_samples(2, zoom=zoom))
    assert 1 - report.after.miou < 0.7 * (1 - report.before.miou)


def test_scribbles_fill_their_regions_and_are_kept():
    (sample,) = disc_samples(1, zoom=2)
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
    assert 1 <= params.gaussian_sxy < params.bilateral_sxy <= 64


def test_the_unit_of_spacing_does_not_matter():
    millimetres = default_for((20, 200, 200), spacing=(5, 0.5, 0.5))
    metres = default_for((20, 200, 200), spacing=(5e-3, 5e-4, 5e-4))
    assert metres.bilateral_sxy == pytest.approx(millimetres.bilateral_sxy / 1000)


def test_a_brain_mask_that_lies_on_edges_is_only_touched_up(data_dir):
    with np.load(data_dir / "volume" / "brain.npz") as volume:
        image, mask = volume["image"], volume["init"]
    changed = np.count_nonzero(pydcrf.refine(image, labels=mask) != mask)
    assert 0 < changed / np.count_nonzero(mask) < 0.02


@pytest.mark.parametrize("width", [2, 3, 4, 8])
def test_the_edges_of_a_drawing_are_not_taken_for_noise(width):
    truth = np.tile(np.arange(64) // width % 2 == 1, (40, 1))
    probs = (
        0.5 + 0.2 * ndimage.gaussian_filter(truth - 0.5, 1) + 0.1 * (np.arange(40) == 20)[:, None]
    )
    probs[10:14] = 1 - probs[10:14]
    assert np.array_equal(pydcrf.refine(200 * truth.astype("u1"), probs=probs), truth)


@pytest.mark.parametrize("shift", [2, 3, 5])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_rectangle_that_is_shifted_along_one_side_comes_back(shift, axis):
    truth = np.pad(np.ones((100, 100), np.uint8), 50)
    image = np.random.default_rng(0).normal(200 - 150.0 * truth, 5).astype(np.uint8)
    found = pydcrf.refine(image, labels=np.roll(truth, shift, axis))
    np.testing.assert_array_equal(found, truth)
