"""Skipping faint labels, against the full computation, on inputs that are made to defeat it."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pydcrf._engine import Grid, Kernel, NormalizationType, Scores, Term, infer
from pydcrf.cli.bench.agreement import agreement

SHAPE, LABELS = (96, 128), 21
GRID = Grid(SHAPE)
FLAT = np.zeros((3, GRID.size), "u1")
NOISE = np.random.default_rng(0).integers(0, 256, (3, GRID.size), "u1")


def blobs(seed=0, present=3, faintness=9.0):
    """Logits in which a few labels share the image, and the others are faint."""
    noise = np.random.default_rng(seed).normal(size=(LABELS, *SHAPE))
    logits = 40 * gaussian_filter(noise, (0, 9, 9))
    logits[present:] = logits[present:] / 4 - faintness
    return logits


def compare(scores, weights=(3, 10), iterations=10, image=FLAT, normalization=3):
    """Assert that skipping changes nothing that counts. Returns the skipping run and the full Q."""
    if not isinstance(scores, Scores):
        scores = Scores.from_array(GRID, scores, "logits")
    options = {"normalization": NormalizationType(normalization)}
    kernels = [
        Kernel(GRID, axis_widths=[2, 2], **options),
        Kernel(GRID, axis_widths=[12, 12], channels=image, channel_widths=[13] * 3, **options),
    ]
    terms = [
        Term(kernel, np.full(scores.num_labels, -weight) if np.isscalar(weight) else weight)
        for kernel, weight in zip(kernels, weights, strict=True)
    ]
    result = infer(scores, terms, iterations)
    full = infer(scores, terms, iterations, exact=True)
    assert full.filtered_labels == scores.num_labels
    assert agreement(result.values, full.values).close
    assert np.abs(result.values - full.values).max() < 0.02
    np.testing.assert_allclose(result.values.sum(axis=0, dtype="f8"), 1, atol=1e-5)
    labels = infer(scores, terms, iterations, "labels").values
    np.testing.assert_array_equal(labels, result.values.argmax(axis=0))
    return result, full.values


@pytest.mark.parametrize("iterations", [1, 2, 3, 10])
def test_absent_labels_are_skipped(iterations):
    result, _ = compare(blobs(), iterations=iterations)
    assert result.filtered_labels == 4


@pytest.mark.parametrize("faintness", [2, 3, 4, 5, 6, 7])
@pytest.mark.parametrize("weights", [(0.1, 0.2), (1, 2), (3, 4), (3, 10), (50, 50)])
@pytest.mark.parametrize("image", [FLAT, NOISE], ids=["flat", "noise"])
def test_labels_near_the_threshold_under_any_weight(faintness, weights, image):
    compare(blobs(faintness, faintness=faintness), weights, image=image)


def test_a_label_that_starts_faint_everywhere_and_wins():
    # The others take turns from pixel to pixel, so none of them gathers support.
    logits = np.full((200, GRID.size), -30.0)
    logits[np.random.default_rng(0).integers(0, 199, GRID.size), np.arange(GRID.size)] = 0
    logits[199] = np.log(0.03)
    _, full = compare(logits, weights=(0, 200), iterations=4)
    assert (full.argmax(axis=0) == 199).mean() > 0.9


def test_a_faint_label_with_its_own_large_weight_wins():
    logits = blobs()
    logits[20] = logits.max(axis=0) - 5
    weights = np.full(LABELS, -0.5)
    weights[20] = -600
    _, full = compare(logits, weights=(weights, 0))
    assert (full.argmax(axis=0) == 20).all()


def test_a_haze_that_no_strong_label_clears():
    logits = np.full((40, GRID.size), np.log(0.003))
    logits[np.random.default_rng(0).integers(0, 16, GRID.size), np.arange(GRID.size)] = 0
    result, _ = compare(logits, weights=(0, 7))
    assert result.filtered_labels == 40


def test_a_front_that_moves_for_fifty_iterations():
    logits = np.full((LABELS, *SHAPE), -9.0)
    logits[0], logits[1] = 0, 1.5
    logits[1, :, 8:] = -0.4
    weights = np.full(LABELS, -4.0)
    weights[1] = -5.3
    areas = [compare(logits, (weights, 0), n)[1][1].round().sum() for n in (10, 49, 50)]
    assert areas[0] < areas[1] < areas[2] < GRID.size


@pytest.mark.parametrize("kind", ["repelling", "one repelling label", "matrix"])
def test_terms_that_can_revive_a_label_skip_nothing(kind):
    compat = -3 * np.eye(LABELS)
    if kind == "matrix":
        compat[20, 0] = compat[0, 20] = -15
    else:
        compat[range(1 if "one" in kind else LABELS)] *= -5
    result, _ = compare(blobs(), weights=(1, compat))
    assert result.filtered_labels == LABELS


@pytest.mark.parametrize("normalization", [0, 1, 2])
@pytest.mark.parametrize("weights", [(0.01, 0.002), (3, 10)])
@pytest.mark.parametrize("faintness", [5, 9])
def test_other_normalizations(normalization, weights, faintness):
    compare(blobs(faintness=faintness), weights, normalization=normalization)


@pytest.mark.parametrize("lead", [-6, -4, -2, 8])
def test_a_lone_pixel_of_a_rare_class(lead):
    logits, image = blobs(), FLAT.copy()
    logits[17, 40, 50] = logits[:, 40, 50].max() + lead
    image[:, 40 * SHAPE[1] + 50] = 255
    _, full = compare(logits, image=image)
    assert (full[:, 40 * SHAPE[1] + 50].argmax() == 17) == (lead > 0)


@pytest.mark.parametrize("labels", [21, 300])
def test_nearly_uniform_unaries(labels):
    compare(np.random.default_rng(0).normal(0, 0.01, (labels, GRID.size)))


@pytest.mark.parametrize("labels", [21, 300])
@pytest.mark.parametrize("known", [0.02, 1])
def test_hard_labels_that_are_mostly_unknown_or_mostly_absent(labels, known):
    rows = blobs().argmax(axis=0).ravel()
    rows[np.random.default_rng(0).random(GRID.size) > known] = -1
    compare(Scores.from_labels(GRID, rows, labels, 0.7))


@pytest.mark.parametrize("offset", [-1e3, 0, 1e3])
def test_impossible_labels_and_large_offsets(offset):
    logits = blobs() + offset
    logits[4:, :40] = -np.inf
    result, _ = compare(logits)
    assert not result.values[4:, : 40 * SHAPE[1]].any()


@pytest.mark.parametrize("fill", [-1e5, -1e9, np.finfo("f4").min])
def test_a_pixel_whose_logits_are_all_masked_out(fill):
    logits = np.vstack([blobs(), np.full((124, *SHAPE), -20.0)])
    logits[:, 5, 5] = fill
    compare(logits, weights=(1, 0))
