from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label
from skimage.segmentation import expand_labels, find_boundaries
from spies import solved_cells
from synthetic import disc_samples, make_scene, one_hot
from targets import missed

import pydcrf
from pydcrf.refinement import on_cells


@pytest.fixture
def sets(data_dir, monkeypatch):
    """The benchmarks' loader of the labelled sets."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("scored_sets")


def gains(samples):
    report = pydcrf.evaluate(samples)
    assert report.gain("accuracy") >= 0
    return np.array([report.gain("miou"), report.gain("boundary_accuracy")])


def edge_gains(samples):
    report = pydcrf.evaluate(samples)
    return np.array([report.gain("miou"), report.gain("boundary_accuracy")])


@cache
def gains_on(sets, names, hard=False):
    """Those of each whole set, from its scores or from their hard labels."""
    loaded = map(sets.load, names)
    return [edge_gains(map(sets.hard, samples) if hard else samples) for samples in loaded]


@pytest.mark.parametrize(
    ("name", "half", "least"),
    [
        missed("voc", "report", (0.8, 3.5)),
        ("camvid", "report", (2.7, 4.5)),
        ("clothing", "choose", (4.2, 12.5)),
    ],
)
def test_the_default_keeps_its_gain_on_real_scores(sets, name, half, least):
    assert np.all(gains(sets.load(name, half)) >= least)


def test_the_default_keeps_its_gain_on_hard_labels(sets):
    assert np.all(gains(map(sets.hard, sets.load("clothing", "choose"))) >= (2.5, 8))


@pytest.mark.slow
@pytest.mark.parametrize("least", [(1.9, 5.4), missed((2.3, 5.9))])
def test_the_default_keeps_its_gain_on_coarse_scores(sets, least):
    found = gains_on(sets, sets.COARSE)
    assert np.all(np.mean(found, axis=0) >= least)
    assert np.all(np.min(found, axis=0) >= (0.3, 2))


@pytest.mark.slow
def test_the_default_keeps_its_gain_on_their_hard_labels(sets):
    assert np.all(np.mean(gains_on(sets, sets.COARSE, hard=True), axis=0) >= (1.5, 4.5))


def test_the_default_does_no_harm_to_sharp_scores(sets):
    found = gains_on(sets, sets.SHARP)
    assert np.mean(found, axis=0).min() >= 0.1
    assert np.min(found + gains_on(sets, sets.SHARP, hard=True)) >= -0.3


@pytest.mark.parametrize("least", [missed(0.6)])
def test_the_default_mends_the_boundaries_of_sharp_scores(sets, least):
    assert np.mean(gains_on(sets, sets.SHARP), axis=0)[1] >= least


def test_weak_predictions_gain_much(sets):
    assert edge_gains(map(sets.hard, sets.load("ecssd/patches")))[0] >= 4.5
    assert pydcrf.evaluate(sets.load("voc_val/cam"), strength=3).gain("miou") >= 4


@pytest.mark.parametrize("change", ["noisy", "grey", "scaled_bands"])
def test_the_gain_holds_on_worse_images(sets, change):
    assert np.all(gains(map(getattr(sets, change), sets.load("camvid", "choose", 2))) >= (1.5, 3.5))


@pytest.mark.parametrize("kind", ["hard", "binary_mask", "foreground_map", "scribbles"])
@pytest.mark.parametrize(("name", "step"), [("voc_val", 4), ("camvid", 4)])
def test_the_default_helps_other_kinds_of_input(sets, name, step, kind):
    assert gains(map(getattr(sets, kind), sets.load(name, "report", step))).min() > 0


def test_only_rough_labels_get_slack():
    image, truth = lines(20, 80)
    rough = np.roll(truth, 5, axis=1)
    assert pydcrf.default_params(image, labels=truth).label_slack < 1
    assert pydcrf.default_params(image, labels=rough).label_slack > 4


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


def test_a_value_range_is_a_window():
    image, probs, truth = lesion((80, 80), np.array([35]), 4)
    image[:, 43:] += 900 * (image[:, 43:] > 18)  # Half of the lesion is calcified.
    window = {"probs": probs, "value_range": (-20, 35)}
    clipped = pydcrf.refine(image.clip(-20, 35), **window)
    np.testing.assert_array_equal(pydcrf.refine(image, **window), clipped)
    assert np.sum(clipped != truth) < np.sum((probs > 0.5) != truth) / 4


def test_a_colour_width_for_each_band_is_explained():
    image, probs, _ = lesion((60, 60), np.arange(8), 1.0)
    with pytest.raises(ValueError, match="has 8 numbers, but this setting mixes the image's bands"):
        pydcrf.refine(image, probs=probs, bilateral_srgb=[5] * 8)


def test_many_bands_are_reduced_to_a_few_and_still_show_the_edge():
    image, probs, truth = lesion((60, 60), np.sin(np.arange(200) / 20), 1.0)
    assert errors_left(image, probs, truth) < 0.3


def test_one_value_of_the_default_can_be_changed(tmp_path):
    (sample,) = disc_samples(1)
    given = {"image": sample["image"], "logits": sample["logits"]}
    default = pydcrf.default_params(**given)
    assert not default.relative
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
    (sample,) = disc_samples(1, zoom=2)
    image, logits = sample["image"], sample["logits"]
    reach = pydcrf.default_params(image, logits=logits).spread
    mosaic = pydcrf.default_params(np.tile(image, (16, 12, 1)), logits=np.tile(logits, (16, 12)))
    assert mosaic.spread == pytest.approx(reach, rel=0.1)
    larger = pydcrf.default_params(image.repeat(3, 0).repeat(3, 1), logits=logits)
    assert larger.spread == pytest.approx(3 * reach, rel=0.15)


def test_the_unit_of_spacing_does_not_matter():
    image, probs, _ = lesion((12, 48, 48), np.array([1.0]), 0.3)
    millimetres, metres = (
        pydcrf.refine(image, probs=probs, spacing=np.multiply((5, 0.5, 0.5), unit))
        for unit in (1, 1e-3)
    )
    assert np.mean(millimetres != metres) < 1e-4 < np.mean(millimetres != (probs > 0.5))


@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_noise_in_full_size_predictions_is_removed(kind):
    image, truth, logits = make_scene((120, 160), blob=10)
    given = {"logits": logits, "labels": logits.argmax(0)}
    assert np.mean(given["labels"] != truth) > 0.2
    assert np.mean(pydcrf.refine(image, **{kind: given[kind]}) != truth) < 0.005


@pytest.mark.parametrize("shift", [2, 3])
def test_a_mask_is_mended_along_a_clean_but_blurred_edge(shift):
    (sample,) = disc_samples(1, zoom=2)
    image, truth = ndimage.gaussian_filter(sample["image"], (1, 1, 0)), sample["truth"]
    rough = np.roll(truth, (shift, shift), (0, 1))
    assert np.sum(pydcrf.refine(image, labels=rough) != truth) < np.sum(rough != truth) / 4


def test_sharp_scores_are_still_trusted_on_an_enlarged_image():
    image, truth = lines(20, 80)
    logits = ndimage.gaussian_filter(8.0 * truth - 4, 1)
    enlarged = np.dstack([ndimage.zoom(image[..., band], 4, order=3) for band in range(3)])
    weights = [pydcrf.default_params(x, logits=logits).bilateral_weight for x in (image, enlarged)]
    assert max(weights) < pydcrf.DEFAULT.bilateral_weight / 2


def test_frames_of_a_video_steady_each_other():
    (sample,) = disc_samples(1)
    logits = sample["logits"][:, None] + np.random.default_rng(0).normal(0, 1.5, (3, 10, 9, 12))
    given = {"image": np.stack([sample["image"]] * 10), "logits": logits, "spacing": (1, 1, 1)}
    before, after = (np.diff(pydcrf.refine(**given, strength=s), axis=0) != 0 for s in (0, 1))
    assert after.mean() < before.mean() / 4


@pytest.mark.parametrize("shape", [(56, 100), (28, 56, 100)])
@pytest.mark.parametrize("radius", [4, 11])
def test_a_border_class_keeps_touching_cells_apart(shape, radius):
    seeds = np.zeros(shape, int)
    columns = np.add.outer((14, 62), (0, round(1.6 * radius))).ravel()
    seeds[(14,) * (len(shape) - 2)][np.ix_((14, 42), columns)] = np.arange(1, 9).reshape(2, 4)
    cells = expand_labels(seeds, radius)
    image = np.random.default_rng(0).normal(ndimage.gaussian_filter(900.0 * (cells > 0), 1), 40)
    labels = np.where(find_boundaries(cells, mode="inner"), 2, cells > 0)
    soft = ndimage.gaussian_filter(one_hot(labels, 3) + 0.01, (0, *[0.5] * len(shape)))
    for given in {"labels": labels}, {"probs": soft}:
        found = pydcrf.refine(image, **given, spacing=(1,) * len(shape))
        assert ndimage.label(found == 1)[1] == 8


def test_lone_points_that_the_image_shows_are_no_noise():
    rng = np.random.default_rng(0)
    stars = rng.random((120, 160)) < 0.05
    image = rng.normal(40 + 100.0 * stars, 4)
    assert np.array_equal(pydcrf.refine(image, logits=6.0 * stars - 3), stars)


def test_labels_that_lie_far_apart_share_the_work():
    """144 squares take a few columns, and give what a column for each gives."""
    truth = np.kron(np.arange(144).reshape(12, 12), np.ones((30, 30), int))
    image = np.random.default_rng(0).normal(truth * 67 % 200 + 20.0, 2)
    rough = ndimage.shift(truth, (3, 3), order=0, mode="nearest")
    with solved_cells() as work:
        shared = pydcrf.refine(image, labels=rough)
        apart = pydcrf.refine(image, labels=rough, bias=np.zeros(144))
    assert 0 < work[0] < 0.7 * sum(work[1:])
    assert np.mean(shared != apart) < 1e-3
    assert np.mean(shared != truth) < np.mean(rough != truth) / 5


def test_a_small_subject_is_refined_within_a_box_as_it_would_be_in_the_whole(monkeypatch):
    (sample,) = disc_samples(1)
    image, labels = (
        np.pad(
            array,
            [(200, 90), (150, 260), *[(0, 0)] * (array.ndim - 2)],
            "reflect" if array.ndim > 2 else "constant",
        )
        for array in (sample["image"], np.roll(sample["truth"], 3, 1))
    )
    monkeypatch.setattr(on_cells, "_FEW_CELLS", 0)
    boxed = pydcrf.refine(image, labels=labels)
    monkeypatch.setattr(on_cells, "_MOST_BOX_SHARE", 0)
    np.testing.assert_array_equal(boxed, pydcrf.refine(image, labels=labels))
    assert np.any(boxed != labels)


def test_a_large_job_is_done_in_blocks_that_agree_with_the_whole(monkeypatch):
    image, truth, _ = make_scene((400, 440), blob=12)
    labels = np.roll(truth, 2, axis=0)
    whole = pydcrf.refine(image, labels=labels)
    monkeypatch.setattr(on_cells, "_MOST_VALUES", 1)
    monkeypatch.setattr(on_cells, "_FEW_CELLS", 0)
    with solved_cells() as work:
        in_blocks = pydcrf.refine(image, labels=labels)
    assert len(work) >= 4
    assert np.mean(in_blocks != whole) < 1e-4 < np.mean(whole != labels) / 100


def test_keywords_are_in_pixels_and_logits():
    (sample,) = disc_samples(1, zoom=2)
    given = {"image": sample["image"], "logits": 10 * sample["logits"]}
    params = pydcrf.default_params(**given, bilateral_sxy=20, bilateral_weight=30, bias=(0, 5, 0))
    assert params.bilateral_sxy == 20
    assert params.bilateral_weight * params.temperature == pytest.approx(30)
    assert params.bias[1] * params.temperature == pytest.approx(5)
    assert pydcrf.default_params(**given, temperature=2).temperature == 2


@pytest.mark.parametrize("fixed", ["deeplab", pydcrf.Params()])
@pytest.mark.parametrize("strength", [1, 2])
def test_strength_is_not_for_a_fixed_setting(fixed, strength):
    with pytest.raises(ValueError, match="strength is for the default"):
        pydcrf.refine(np.zeros((4, 4)), probs=[[0.2, 0.8]], params=fixed, strength=strength)


@pytest.mark.parametrize("strength", [-1, 11, np.nan, (1, 2)])
def test_a_bad_strength_is_named(strength):
    with pytest.raises(ValueError, match="strength must be a number from 0 to 10"):
        pydcrf.refine(np.zeros((4, 4)), probs=[[0.2, 0.8]], strength=strength)


def test_a_brain_mask_that_lies_on_edges_is_only_touched_up(data_dir):
    with np.load(data_dir / "volume" / "brain.npz") as volume:
        image, mask = volume["image"], volume["init"]
    changed = np.count_nonzero(pydcrf.refine(image, labels=mask) != mask)
    assert changed / np.count_nonzero(mask) < 0.02


@pytest.mark.parametrize("width", [2, 3, 4, 8])
def test_the_edges_of_a_drawing_are_not_taken_for_noise(width):
    truth = np.tile(np.arange(64) // width % 2 == 1, (40, 1))
    probs = (
        0.5 + 0.2 * ndimage.gaussian_filter(truth - 0.5, 1) + 0.1 * (np.arange(40) == 20)[:, None]
    )
    probs[10:14] = 1 - probs[10:14]
    params = pydcrf.Params(5, 1, 2, 8, 7, 5, bilateral_contrast=1, channels="balanced")
    assert np.array_equal(
        pydcrf.refine(200 * truth.astype("u1"), probs=probs, params=params), truth
    )


@pytest.mark.parametrize("shift", [2, 3, 5])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_rectangle_that_is_shifted_along_one_side_comes_back(shift, axis):
    truth = np.pad(np.ones((100, 100), np.uint8), 50)
    image = np.random.default_rng(0).normal(200 - 150.0 * truth, 5).astype(np.uint8)
    found = pydcrf.refine(image, labels=np.roll(truth, shift, axis))
    np.testing.assert_array_equal(found, truth)


@pytest.mark.parametrize("strength", [1, 2, 3, 10])
def test_a_wide_reach_leaves_no_more_specks_than_lattices(sets, strength):
    def pieces(**changes):
        given = map(sets.inputs, sets.load("acdc"))
        found = (pydcrf.refine(**each, strength=strength, **changes) for each in given)
        return sum(label(each + 1, connectivity=1).max() for each in found)

    assert pieces() < 1.1 * pieces(neighbours=0)
