"""The contrast term is one more Potts term, and cells only approximate the points."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from synthetic import make_scene

from pydcrf import Params, densecrf, refine
from pydcrf._engine.cells import Cells

CONTRAST = Params(5, 2, 1, 9, 10, 3, bilateral_contrast=0.9)
IMAGE, _, LOGITS = make_scene((60, 80))


def three_terms(module, normalization):
    crf = module.DenseCRF2D(80, 60, len(LOGITS))
    crf.setUnaryEnergy(-LOGITS.reshape(len(LOGITS), -1))
    normalized = {"normalization": getattr(module, f"NORMALIZE_{normalization.upper()}")}
    crf.addPairwiseGaussian(sxy=2, compat=1, **normalized)
    crf.addPairwiseBilateral(sxy=9, srgb=10, rgbim=IMAGE, compat=3, **normalized)
    crf.addPairwiseGaussian(sxy=9, compat=-2.7, **normalized)
    return np.array(crf.inference(5)).reshape(LOGITS.shape)


@pytest.mark.parametrize("normalization", ["after", "symmetric"])
@pytest.mark.parametrize("library", ["pydcrf", "pydensecrf"])
def test_it_is_a_third_term_with_a_negative_weight(request, library, normalization):
    module = densecrf if library == "pydcrf" else request.getfixturevalue("peer")
    found = refine(
        IMAGE, logits=LOGITS, params=CONTRAST, normalization=normalization, output="probs"
    )
    assert_allclose(found, three_terms(module, normalization), atol=2e-3)


def test_it_leaves_a_small_region_alone_where_colour_says_nothing():
    probs = np.full((80, 80), 0.2)
    probs[38:42] = 0.8
    grey, params = np.full((80, 80, 3), 90, np.uint8), Params(5, 2, 0, 12, 8, 6)
    assert not refine(grey, probs=probs, params=params).any()
    assert_array_equal(refine(grey, probs=probs, params=params, bilateral_contrast=1), probs > 0.5)


def test_temperature_and_bias_act_on_the_scores():
    bias = np.linspace(-1, 1, len(LOGITS))
    changed = replace(CONTRAST, temperature=2, bias=bias)
    wanted = refine(IMAGE, logits=LOGITS / 2 + bias[:, None, None], params=CONTRAST, output="probs")
    for scores in {"logits": LOGITS}, {"probs": softmax(LOGITS, axis=0)}:
        assert_allclose(refine(IMAGE, **scores, params=changed, output="probs"), wanted, atol=1e-3)


def test_without_terms_the_labels_of_coarse_scores_are_still_the_likeliest():
    given = {"probs": softmax(LOGITS[:, ::5, ::5], axis=0), "params": Params(0, temperature=0.3)}
    assert_array_equal(refine(IMAGE, **given), refine(IMAGE, **given, output="probs").argmax(0))


SHAPES = [((1, 1), (2, 2)), ((37, 70), (2, 2)), ((5, 131), (1, 3)), ((7, 9, 20), (2, 3, 4))]


def cells_of(shape, steps, dtype, threads=None):
    rng = np.random.default_rng(0)
    channels = rng.uniform(0, 255, (3, np.prod(shape))).astype(dtype)
    mask, matrix = rng.random(shape) < 0.8, rng.normal(size=(2, 3))
    mask.flat[0] = True
    cells = Cells(shape, steps, channels, mask, matrix, threads)
    places = np.indices(shape).reshape(len(shape), -1) // np.c_[list(steps)]
    return cells, np.ravel_multi_index(places, cells.shape), mask.ravel(), matrix @ channels


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(("shape", "steps"), SHAPES)
def test_a_cell_has_the_mean_features_of_its_points(shape, steps, dtype):
    cells, owners, mask, features = cells_of(shape, steps, dtype)
    counts = np.bincount(owners, mask)
    assert_array_equal(cells.occupied.ravel(), counts > 0)
    for found, band in zip(cells.features, features, strict=True):
        sums = np.bincount(owners, band * mask)
        assert_allclose(found[counts > 0], sums[counts > 0] / counts[counts > 0], atol=1e-3)


@pytest.mark.parametrize("cell_size", [2, 3])
def test_cells_put_an_edge_back_on_its_pixel(cell_size):
    rows, columns = np.indices((101, 123))
    truth = np.hypot(rows - 50, columns - 61) < 31
    image = (60 + 120 * truth).astype(np.uint8)
    probs = 0.2 + 0.6 * truth[2::5, 2::5]
    settings = {
        "params": replace(CONTRAST, bilateral_weight=6, smoothing=1),
        "cell_size": cell_size,
    }
    labels = refine(image, probs=probs, **settings)
    assert np.mean(labels != truth) < 0.002
    assert_array_equal(refine(image, probs=probs, **settings, output="probs") > 0.5, labels)
