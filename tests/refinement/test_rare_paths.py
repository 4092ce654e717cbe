"""What only large images, odd bands, masks or particular settings reach."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from spies import solved_cells
from synthetic import disc_sample, make_scene

import pydcrf
from pydcrf import Params, refine
from pydcrf.inputs.image import ImageForm, WholeImage
from pydcrf.refinement import measures, on_cells
from pydcrf.refinement.bands import balancing_matrix, sample_windows
from pydcrf.refinement.boxes import Box
from pydcrf.refinement.plan import Plan

IMAGE, TRUTH, LOGITS = make_scene((60, 80), blob=6)
SOFT = Params(3, 2, 1, 8, 10, 2)


def halves(shape=(30, 60)):
    """An image with an edge at column 20, its two regions, and a stroke in each."""
    truth = np.where(np.indices(shape)[1] < 20, 3, 8).astype(np.uint8)
    strokes = np.full(shape, 255, np.uint8)
    strokes[5:25, 15], strokes[5:25, 40] = 3, 8
    return 25 * truth, truth, strokes


@pytest.mark.parametrize(
    ("shape", "count", "side"), [((2000, 3000), 16, 256), ((200,) * 3, 27, 64)]
)
def test_a_large_image_is_sampled_in_windows_that_are_spread_over_it(shape, count, side):
    boxes = [Box.of(window) for window in sample_windows(shape)]
    starts, stops = np.array([(box.start, box.stop) for box in boxes]).swapaxes(0, 1)
    assert len(set(boxes)) == count and np.all(stops - starts == side)
    assert np.all(starts.min(0) < np.divide(shape, 5)) and np.all(stops.max(0) <= shape)
    assert np.all(stops.max(0) > np.multiply(shape, 0.8))


def test_a_box_is_cut_where_it_is_longest_in_space():
    box = Box((0, 0), (10, 40))
    assert box.halved(200, (1, 1)) == [Box((0, 0), (10, 20)), Box((0, 20), (10, 40))]
    assert box.halved(200, (9, 1)) == [Box((0, 0), (5, 40)), Box((5, 0), (10, 40))]


def test_an_image_that_is_measured_in_boxes_gets_the_setting_of_the_whole(monkeypatch):
    sample = disc_sample(0)
    image, logits = np.tile(sample["image"], (4, 4, 1)), np.tile(sample["logits"], (4, 4))
    logits[0, :18, :24] = 99  # The first box holds no outline.
    whole, labels = pydcrf.default_params(image, logits=logits), refine(image, logits=logits)
    monkeypatch.setattr(measures, "_BOX_POINTS", 4 * sample["truth"].size)
    in_boxes = pydcrf.default_params(image, logits=logits)
    assert in_boxes != whole
    assert in_boxes.spread == pytest.approx(whole.spread, rel=0.1)
    assert in_boxes.temperature == pytest.approx(whole.temperature, rel=0.1)
    assert np.mean(refine(image, logits=logits) != labels) < 0.002


@pytest.mark.parametrize("shape", [(60, 800), (800, 60)])
def test_a_job_of_too_many_values_is_cut_into_blocks(monkeypatch, shape):
    image, _, logits = make_scene(shape, labels=3, blob=6)
    with solved_cells() as at_once:
        whole = refine(image, logits=logits, cell_size=1)
    monkeypatch.setattr(on_cells, "_MOST_VALUES", 1)
    monkeypatch.setattr(on_cells, "_FEW_CELLS", 0)
    with solved_cells() as in_blocks:
        assert np.mean(refine(image, logits=logits, cell_size=1) != whole) < 1e-3
    assert max(in_blocks) < 0.7 * at_once[0]


def test_a_drawing_with_many_bands_shows_its_edge():
    image, truth, _ = halves()
    bands = np.zeros((*truth.shape, 12), np.uint8)
    bands[..., 10] = image
    params = replace(SOFT, bilateral_weight=8, channels="balanced")
    found = refine(bands, labels=np.roll(truth, 2, axis=1), params=params, channel_axis=-1)
    assert_array_equal(found, truth)


def test_the_bands_of_a_drawing_are_averaged_in_runs_so_that_four_levels_are_usual():
    form = ImageForm((30, 60), 2, 8, ((0, 255),), (1, 1))
    drawing = WholeImage(np.zeros((30, 60, 8), np.uint8), form, None)
    assert_allclose(balancing_matrix(drawing, (1, 1)), 6 / 4 * np.eye(4).repeat(2, axis=1) / 2)


@pytest.mark.parametrize(("spread", "slack", "reach"), [(0, 0, 16), (30, 5, 30), (5, 40, 40)])
def test_a_plan_reaches_as_far_as_its_widths_its_spread_and_its_slack(spread, slack, reach):
    plan = Plan(replace(SOFT, spread=spread, label_slack=slack), (1, 1), ease=1)
    assert plan.reach(ImageForm((99, 99), None, 1, (), (1, 1)), 2) == (reach, reach)


def test_smoothing_acts_without_cells():
    plain, smooth = (refine(IMAGE, logits=LOGITS, params=SOFT, smoothing=s) for s in (0, 2))
    assert np.any(plain != smooth)


def test_only_specks_that_the_image_does_not_show_call_for_denoising():
    rng = np.random.default_rng(0)
    stars = rng.random((120, 160)) < 0.05
    shown, hidden = (
        pydcrf.default_params(rng.normal(40 + light * stars, 4), labels=stars) for light in (99, 0)
    )
    assert shown.gaussian_weight < hidden.gaussian_weight / 4


def test_a_width_too_small_for_the_cells_is_named():
    with pytest.raises(ValueError, match=r"bilateral_srgb.*limit"):
        refine(IMAGE, logits=LOGITS, bilateral_srgb=1e-9)


def test_an_image_gives_each_size_of_cells_however_many_it_has_kept():
    image = pydcrf.Refiner(IMAGE).prepare(logits=LOGITS).image
    for size in 1, 2, 4, 5, 10, 2:
        assert image.layer(Plan(SOFT, (size, size))).grid.shape == (60 // size, 80 // size)


def test_the_scale_of_a_band_does_not_change_the_balance():
    noisy = np.random.default_rng(0).normal(IMAGE / 2 + 60, 4)
    given = {"logits": LOGITS, "params": replace(SOFT, channels="balanced"), "output": "probs"}
    plain, scaled = (
        refine(noisy * by, value_range=(0, 255), **given) for by in (1, (1, 0.05, 0.3))
    )
    assert np.abs(scaled - plain).mean() < 1e-3


def test_blocks_share_the_balance_of_a_fixed_setting():
    pytest.importorskip("dask.array", reason="needs the dask extra")
    given = {"logits": LOGITS, "params": replace(SOFT, channels="balanced"), "output": "probs"}
    tiled = pydcrf.refine_tiled(IMAGE, tile=40, **given).compute()
    assert_allclose(tiled, refine(IMAGE, **given), atol=0.02)


def test_cells_lie_within_slices_that_are_too_far_apart_to_merge():
    params = replace(SOFT, cell_size=2, gaussian_weight=0, bilateral_srgb=30)
    volume = {"image": IMAGE[None], "logits": LOGITS[:, None], "spacing": (9, 1, 1)}
    in_a_volume = refine(**volume, params=params, output="probs")[:, 0]
    alone = refine(IMAGE, logits=LOGITS, params=params, output="probs")
    assert np.abs(in_a_volume - alone).mean() < 0.005


def test_scribbles_on_cells_fill_what_no_message_reaches():
    image, truth, strokes = halves((30, 400))
    params = Params(5, 2, 1, 20, 5, 10, cell_size=2)
    assert_array_equal(refine(image, labels=strokes, ignore=255, params=params), truth)


def test_unknown_points_take_the_nearest_label_inside_the_mask():
    _, truth, strokes = halves()
    strokes[:, 55], mask = 3, np.indices(truth.shape)[1] < 55
    found = refine(0 * truth, labels=strokes, ignore=255, mask=mask, params=Params(0))
    assert np.all(found[:, :25] == 3) and np.all(found[:, 30:55] == 8)


@pytest.mark.parametrize("params", [None, replace(SOFT, flood=True)], ids=["distance", "flood"])
def test_strokes_spread_within_a_mask_and_an_island_without_one_has_even_odds(params):
    image, truth, strokes = halves((30, 200))
    mask = np.abs(np.indices(truth.shape)[1] - 120) > 60
    probs = refine(image, labels=strokes, ignore=255, mask=mask, params=params, output="probs")
    assert_array_equal(np.uint8([3, 8])[probs.argmax(0)][:, :60], truth[:, :60])
    assert_allclose(probs[:, :, 190:], 0.5, atol=1e-5)


def test_a_flood_keeps_a_stroke_that_the_image_contradicts():
    image, _, strokes = halves()
    strokes[:, 45:55], strokes[15, 50] = 8, 3
    params = Params(5, 2, 9, 8, 10, 9, flood=True)
    assert refine(image, labels=strokes, ignore=255, params=params)[15, 50] == 3


def test_logits_outside_the_mask_come_back_as_their_probabilities():
    mask = TRUTH > 1
    found = refine(IMAGE, logits=LOGITS, mask=mask, params=SOFT, output="probs")
    assert_allclose(found[:, ~mask], softmax(LOGITS, axis=0)[:, ~mask], atol=1e-5)


def test_slack_does_not_undo_a_high_confidence():
    image, truth, _ = halves()
    rough, params = np.roll(truth, 2, axis=1), Params(5, 1, 0, 8, 10, 0.7, label_slack=7)
    assert np.any(refine(image, labels=rough, params=params) != rough)
    assert_array_equal(refine(image, labels=rough, params=params, confidence=0.95), rough)


def test_strength_widens_the_reach_above_one_and_only_weakens_below():
    sample = disc_sample(0, zoom=2)
    weak, usual, strong = (
        pydcrf.default_params(sample["image"], logits=sample["logits"], strength=strength)
        for strength in (0.25, 1, 3)
    )
    assert (weak.spread, strong.spread) == pytest.approx((usual.spread, 3 * usual.spread))
    assert weak.bilateral_weight == pytest.approx(usual.bilateral_weight / 4)
    assert usual.bilateral_weight < strong.bilateral_weight < 3 * usual.bilateral_weight


def test_a_relative_bias_without_a_crf_follows_the_scale_of_the_logits():
    sample, params = disc_sample(0), replace(pydcrf.DEFAULT, iterations=0, bias=(0, 2, 2))
    labels = partial(refine, sample["image"])
    small, large = (labels(logits=k * sample["logits"], params=params) for k in (1, 50))
    plain = labels(logits=sample["logits"], strength=0)
    assert np.mean(small != large) < 1e-3 < np.mean(small != plain)


def test_scores_that_are_certain_everywhere_stay():
    logits = np.where(np.roll(TRUTH, 2, axis=1) == 1, np.inf, -np.inf)
    assert_array_equal(refine(IMAGE, logits=logits), logits > 0)


def test_a_refiner_has_no_shape_until_a_prediction_settles_its_axes():
    refiner = pydcrf.Refiner(np.zeros((6, 20, 30)))
    with pytest.raises(ValueError, match="does not show which axis holds channels"):
        refiner.shape  # noqa: B018
    assert refiner.refine(labels=np.zeros((20, 30), int)).shape == refiner.shape == (20, 30)
    with pytest.raises(ValueError, match="shape"):
        refiner.refine(labels=np.zeros((6, 20, 30), int))


def test_a_mask_settles_a_refiners_axes_and_its_image_is_checked_at_once():
    image = np.zeros((6, 20, 30))
    refiner = pydcrf.Refiner(image, mask=np.ones((20, 30)))
    assert refiner.refine(probs=np.full((6, 20, 30), 1 / 6)).shape == (20, 30)
    with pytest.raises(ValueError, match=r"mask has the shape \(5, 5\)"):
        refine(image, probs=np.ones((20, 30)), mask=np.ones((5, 5)))
    with pytest.raises(ValueError, match="image holds nan"):
        pydcrf.Refiner(np.full((20, 30), np.nan))
