"""Sleeping points and resting labels, against the full computation, on inputs made to defeat them.

Every comparison also asserts that work was skipped, or else says that none can be.
"""

from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pydcrf._engine import Grid, Kernel, NormalizationType, Scores, Term, infer
from pydcrf.cli.bench.agreement import agreement

SHAPE, LABELS = (100, 190), 21  # Six tiles, some of them partial.
GRID = Grid(SHAPE)
FLAT = np.zeros((3, GRID.size), "u1")
NOISE = np.random.default_rng(0).integers(0, 256, (3, GRID.size), "u1")
GRAIN = NOISE // 8
AFTER = NormalizationType.NORMALIZE_AFTER


@cache
def smooth_noise(seed, labels):
    return gaussian_filter(np.random.default_rng(seed).normal(size=(labels, *SHAPE)), (0, 14, 14))


def blobs(seed=0, present=3, faintness=9.0, labels=LABELS):
    """Logits in which a few labels share the image, and the others are faint."""
    logits = 120 * smooth_noise(seed, labels)
    logits[present:] = logits[:present].max(axis=0) + logits[present:] / 8 - faintness
    return logits


def model(labels, weights=(3, 10), image=FLAT, normalization=3, grid=GRID):
    """A narrow Gaussian, a bilateral term, and for a third weight a Gaussian as wide as that."""
    options = {"normalization": NormalizationType(normalization)}
    kernels = [
        Kernel(grid, axis_widths=[2, 2], **options),
        Kernel(grid, axis_widths=[12, 12], channels=image, channel_widths=[13] * 3, **options),
        Kernel(grid, axis_widths=[12, 12], **options),
    ]
    return [
        Term(kernel, np.full(labels, -weight) if np.isscalar(weight) else weight)
        for kernel, weight in zip(kernels, weights, strict=False)
    ]


def compare(scores, weights=(3, 10), iterations=10, *, values=0.7, points=1.0, **options):
    """Assert that skipping changes nothing that counts, and does at most these shares of the work.

    Returns the full computation's Q.
    """
    if not isinstance(scores, Scores):
        scores = Scores.from_array(GRID, scores, "logits")
    terms = model(scores.num_labels, weights, grid=scores.grid, **options)
    result = infer(scores, terms, iterations)
    full = infer(scores, terms, iterations, exact=True)
    assert (full.point_share, full.value_share) == (1, 1)
    assert agreement(result.values, full.values).close
    assert np.abs(result.values - full.values).max() < 0.02
    inside = full.values.any(axis=0)
    np.testing.assert_allclose(result.values.sum(axis=0, dtype="f8"), inside, atol=1e-5)
    labels = infer(scores, terms, iterations, "labels").values
    np.testing.assert_array_equal(labels, result.values.argmax(axis=0))
    if values is not None:
        assert result.value_share <= values
        assert points == 1 or result.point_share <= points
    return full.values


@pytest.mark.parametrize("iterations", [1, 2, 3, 10])
def test_absent_labels_rest(iterations):
    compare(blobs(), iterations=iterations, values=3.1 / LABELS)


@pytest.mark.parametrize("labels", [2, 3, LABELS])
@pytest.mark.parametrize("image", [FLAT, GRAIN], ids=["flat", "grain"])
def test_sure_points_sleep(labels, image):
    compare(3 * blobs(labels=labels, present=min(labels, 3)), image=image, points=0.75)


def test_points_stay_awake_where_the_lattice_is_too_large_for_sleep_to_pay():
    scores = Scores.from_array(GRID, 3 * blobs(), "logits")
    compare(scores, image=NOISE, values=3.1 / LABELS)
    assert infer(scores, model(LABELS, image=NOISE), 10).point_share > 0.99


@pytest.mark.parametrize("faintness", [3, 4, 5, 6, 7])
@pytest.mark.parametrize("weights", [(0.1, 0.2), (1, 2), (3, 4), (3, 10), (50, 50)])
@pytest.mark.parametrize("image", [FLAT, NOISE], ids=["flat", "noise"])
def test_labels_near_the_threshold_under_any_weight(faintness, weights, image):
    # The faint labels fade further from one to the next, so some lie on each side of it.
    logits = blobs(faintness, faintness=faintness)
    logits[3:] -= np.linspace(0, 6, LABELS - 3)[:, None, None]
    compare(logits, weights, image=image)


@pytest.mark.parametrize("faintness", [5, 6, 7])
@pytest.mark.parametrize("weights", [(0.5, 0.5), (1, 1), (2, 4, -4)])
def test_a_haze_over_points_that_all_stay_in_doubt(faintness, weights):
    # Nothing damps an error here. In the left tiles, labels 3 and 4 are among the contenders.
    logits = blobs(faintness, faintness=faintness) / 40
    logits[3:] -= faintness + np.linspace(0, 3, LABELS - 3)[:, None, None]
    logits[3:5, :, :64] = 0
    compare(logits, weights, values=0.9)


@pytest.mark.parametrize("image", [FLAT, GRAIN], ids=["flat", "grain"])
@pytest.mark.parametrize("faintness", [5, 9])
def test_the_contrast_model_skips_too(image, faintness):
    logits = 6 * blobs(faintness=faintness / 2)
    compare(logits, (2, 4, -4), 5, image=image, normalization=AFTER, values=0.3, points=0.9)


def test_a_label_that_starts_faint_everywhere_and_wins():
    # The others take turns from pixel to pixel, so none of them gathers support.
    logits = np.full((200, GRID.size), -30.0)
    logits[np.random.default_rng(0).integers(0, 100, GRID.size), np.arange(GRID.size)] = 0
    logits[199] = np.log(0.03)
    assert (compare(logits, (0, 200), 4).argmax(axis=0) == 199).mean() > 0.9


def test_a_faint_label_with_its_own_large_weight_wins():
    logits = blobs()
    logits[20] = logits.max(axis=0) - 5
    weights = np.full(LABELS, -0.5)
    weights[20] = -600
    assert (compare(logits, (weights, 0)).argmax(axis=0) == 20).all()


def test_a_haze_that_no_strong_label_clears():
    logits = np.full((40, GRID.size), np.log(0.003))
    logits[np.random.default_rng(0).integers(0, 16, GRID.size), np.arange(GRID.size)] = 0
    logits[16:] += np.linspace(0, -3, 24)[:, None]
    compare(logits, (0, 7), values=0.9)


@pytest.mark.parametrize("weights", [(0, 1), (1, 0)], ids=["bilateral", "gaussian"])
def test_a_slow_front_wakes_sleepers_and_brings_its_label_into_new_tiles(weights):
    # Label 1 is favoured by its larger weight. Ahead of its front, points are sure of label 0.
    logits = np.full((LABELS, *SHAPE), -20.0)
    logits[0], logits[1] = 0, -6
    logits[1, :, :50] = 6
    costs = np.full(LABELS, -10.0)
    costs[1] = -30 if weights[0] else -24
    fronts = []
    for iterations in 3, 49, 50:
        q = compare(logits, [costs * w for w in weights], iterations, values=0.1, points=0.9)
        fronts.append(q[1].sum() / SHAPE[0])
    assert fronts[0] < 64 < fronts[1] < fronts[2] < SHAPE[1]


def test_a_label_jumps_to_a_far_tile_through_its_colour():
    logits = np.full((LABELS, *SHAPE), -14.0)
    logits[0], logits[5] = 0, -5
    image = FLAT.reshape(3, *SHAPE).copy()
    image[:, 40:44] = 255
    logits[5, 40:44, :20] = 9
    costs = np.full(LABELS, -4.0)
    costs[5] = -60
    q = compare(logits, (1, costs), 12, image=image.reshape(3, -1), values=0.15)
    reached = q[5].reshape(SHAPE) > 0.5
    assert reached[40:44, 150].all()
    assert not reached[:38].any()


@pytest.mark.parametrize("labels", [2, 3, 8])
def test_faint_fronts_that_cross_unknown_points_are_amplified_in_full(labels):
    rows = np.full(SHAPE, -1)
    rows[10:14, 5:9], rows[80:84, 20:24] = 0, 1
    scores = Scores.from_labels(GRID, rows, labels, 0.7)
    terms = model(labels)
    result, full = (infer(scores, terms, 6, exact=exact) for exact in (False, True))
    assert agreement(result.values, full.values).close
    assert result.value_share < 0.7


def test_repelling_terms_revive_faint_labels():
    logits = blobs(faintness=7)
    logits[10:] -= 30
    q = compare(logits, (1, -12), 1, values=None)  # Its first guess fails, and it starts again.
    assert (q[3:].sum(axis=0) > 0.5).mean() > 0.1


@pytest.mark.parametrize("kind", ["all", "one"])
def test_mild_repulsion_skips_as_attraction_does(kind):
    costs = np.full(LABELS, -3.0)
    costs[: 1 if kind == "one" else LABELS] = 2
    compare(2 * blobs(), (1, costs), values=0.2)


def test_a_matrix_skips_nothing():
    compat = -3 * np.eye(LABELS)
    compat[20, 0] = compat[0, 20] = -15
    result = infer(Scores.from_array(GRID, blobs(), "logits"), model(LABELS, (1, compat)), 3)
    assert result.value_share == 1
    assert (result.values.argmax(axis=0) == 20).any()


@pytest.mark.parametrize("normalization", [0, 1, 2])
@pytest.mark.parametrize("weights", [(0.01, 0.002), (3, 10)])
@pytest.mark.parametrize("faintness", [7, 12])
def test_other_normalizations(normalization, weights, faintness):
    compare(blobs(faintness=faintness), weights, normalization=normalization, values=0.9)


@pytest.mark.parametrize("lead", [-6, -4, -2, 8])
def test_a_lone_pixel_of_a_rare_class(lead):
    logits, image = blobs(), FLAT.copy()
    logits[17, 40, 50] = logits[:, 40, 50].max() + lead
    image[:, 40 * SHAPE[1] + 50] = 255
    q = compare(logits, image=image, values=0.2)
    assert (q[:, 40 * SHAPE[1] + 50].argmax() == 17) == (lead > 0)


@pytest.mark.parametrize("labels", [21, 300])
def test_nearly_uniform_unaries(labels):
    compare(np.random.default_rng(0).normal(0, 0.01, (labels, GRID.size)), values=None)


@pytest.mark.parametrize("labels", [21, 300])
@pytest.mark.parametrize("known", [0.02, 1])
@pytest.mark.parametrize("confidence", [0.7, 0.002])
def test_hard_labels_that_are_mostly_unknown_or_mostly_absent(labels, known, confidence):
    rows = blobs().argmax(axis=0).ravel()
    rows[np.random.default_rng(0).random(GRID.size) > known] = -1
    scores = Scores.from_labels(GRID, rows, labels, confidence)
    compare(scores, values=3.1 / labels if confidence > 0.5 else None)


def test_the_work_at_a_point_does_not_grow_with_the_number_of_ids():
    work = []
    for side in 192, 384:
        grid, cells = Grid((side, side)), np.arange(side) // 32
        ids = (side // 32) ** 2
        scores = Scores.from_labels(grid, cells[:, None] * (side // 32) + cells, ids, 0.7)
        terms = model(ids, image=np.zeros((3, grid.size), "u1"), grid=grid)
        result = infer(scores, terms, 3)
        assert agreement(result.values, infer(scores, terms, 3, exact=True).values).close
        work.append(result.value_share * ids)
    assert work[1] < 1.6 * work[0]


def test_a_masked_grid():
    mask = blobs(3)[0] > -1
    mask[:64, 64:128] = False
    compare(Scores.from_array(Grid(SHAPE, mask), blobs(), "logits"), values=0.2, points=0.9)


@pytest.mark.parametrize("offset", [-200, 0, 200])
def test_impossible_labels_and_large_offsets(offset):
    logits = blobs() + offset
    logits[4:, :40] = -np.inf
    compare(logits, values=0.2)
    result = infer(Scores.from_array(GRID, logits, "logits"), model(LABELS), 3)
    assert not result.values[4:, : 40 * SHAPE[1]].any()


@pytest.mark.parametrize("impossible", [0, 1])
def test_either_of_two_labels_may_be_impossible(impossible):
    logits = blobs(labels=2, present=2)
    logits[impossible, ::3, ::5] = -np.inf
    assert not compare(logits, (30, 200), 3)[np.isinf(logits).reshape(2, -1)].any()


@pytest.mark.parametrize("fill", [-1e3, -1e9, np.finfo("f4").min])
def test_a_pixel_whose_logits_are_all_masked_out(fill):
    logits = np.vstack([blobs(), np.full((124, *SHAPE), -20.0)])
    logits[:, 5, 5] = fill
    compare(logits, (1, 0), 2, values=None)


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("where", [np.s_[1, 50, 70], np.s_[:, :60]], ids=["one", "many"])
def test_huge_logits_skip_as_others_do(where, copy):
    logits = blobs()
    logits[where] += 1000
    compare(Scores.from_array(GRID, logits, "logits", copy=copy), values=0.3)


def test_a_larger_tolerance_skips_more():
    scores = Scores.from_array(GRID, blobs(faintness=6), "logits")
    terms = model(LABELS, (2, 4, -4), normalization=AFTER)
    strict, loose = (infer(scores, terms, 5, "labels", tolerance=t) for t in (1, 30))
    assert loose.value_share < 0.7 * strict.value_share
    assert np.mean(loose.values == strict.values) > 0.999
    with pytest.raises(ValueError, match="tolerance must be above 0"):
        infer(scores, terms, 5, tolerance=0)
