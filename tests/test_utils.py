import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pydcrf.utils import (
    compute_unary,
    create_pairwise_bilateral,
    create_pairwise_gaussian,
    softmax_to_unary,
    unary_from_labels,
    unary_from_softmax,
)

RNG = np.random.default_rng(0)
PROBS = np.moveaxis(RNG.dirichlet([0.2] * 3, (190, 200)), -1, 0)
IMAGE = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)


def assert_result(result, expected):
    assert (result.dtype, result.shape) == (np.float32, np.shape(expected))
    assert result.flags.c_contiguous
    assert_allclose(result, expected, rtol=1e-6, atol=2e-7)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "g"])
@pytest.mark.parametrize("order", "CFK")
def test_unary_from_softmax(dtype, order):
    probs = PROBS.astype(dtype, order)
    exact = probs.astype(float).reshape(3, -1)
    assert_result(unary_from_softmax(probs), -np.log(exact.clip(1e-5, 1)))
    assert_result(unary_from_softmax(probs, 0.7, 0.2), -np.log((0.7 * exact + 0.1).clip(0.2, 1)))
    assert_array_equal(probs, PROBS.astype(dtype))


@pytest.mark.usefixtures("traced_arrays")
def test_unary_from_softmax_needs_little_more_than_its_result():
    probs = np.full((20, 400, 400), 0.05)
    tracemalloc.start()
    unary = unary_from_softmax(probs, scale=0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * unary.nbytes


@pytest.mark.filterwarnings("error")
def test_overshoot_and_masks_pass_quietly():
    assert_result(unary_from_softmax([[-0.25], [1.25]]), -np.log([[1e-5], [1]]))
    assert_result(unary_from_softmax([[False], [True]]), -np.log([[1e-5], [1]]))
    assert_result(softmax_to_unary([0, -0.1, 1e-60]), [[np.inf], [np.inf], [-np.log(1e-60)]])
    assert_result(softmax_to_unary([0, 1], GT_PROB=0.5), -np.log([[0.25], [0.75]]))


@pytest.mark.filterwarnings("error")
def test_an_empty_map_gets_the_clipped_energy():
    assert_result(unary_from_softmax(np.zeros((2, 3))), np.full((2, 3), -np.log(1e-5)))


@pytest.mark.parametrize("values", [[-3.0, 4.0], np.uint8([0, 255]), [-np.inf, np.inf]])
def test_values_far_out_of_range_are_clipped_with_a_warning(values):
    with pytest.warns(UserWarning, match="logits or a wrong scale"):
        assert_result(unary_from_softmax(values), -np.log([[1e-5], [1]]))


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "u8", "f4"])
def test_unary_from_labels(dtype):
    labels = np.array([[0, 2], [1, 0]], dtype).T
    third = 1 / 3
    unsure = [[third, 0.6, 0.2, third], [third, 0.2, 0.6, third], [third, 0.2, 0.2, third]]
    sure = [[0.6, 0.2, 0.2, 0.6], [0.2, 0.6, 0.2, 0.2], [0.2, 0.2, 0.6, 0.2]]
    assert_result(unary_from_labels(labels, 3, 0.6), -np.log(unsure))
    assert_result(unary_from_labels(labels, 3, 0.6, zero_unsure=False), -np.log(sure))
    assert_result(compute_unary(labels, M=3, GT_PROB=0.6), -np.log(unsure))
    assert labels.tolist() == [[0, 1], [2, 0]]


def test_masks_and_one_label():
    mask = np.array([[False, True]])
    for labels in mask, Image.fromarray(mask):
        assert_result(unary_from_labels(labels, 2, 0.9, False), -np.log([[0.9, 0.1], [0.1, 0.9]]))
    assert_result(unary_from_labels([0, 1], 1, 0.5), -np.log([[1, 0.5]]))


def test_features_are_in_array_order():
    rows, columns = [0, 0, 0.5, 0.5], [0, 0.25, 0, 0.25]
    channels = [[0, 1, 2, 3], [0.25, 0.75, 1.25, 1.75]]
    assert_result(create_pairwise_gaussian((2, 4), (2, 2)), [rows, columns])
    assert_result(create_pairwise_gaussian(2, np.array([3])), [[0, 0.5, 1]])
    assert_result(create_pairwise_bilateral((2, 4), 2, IMAGE[..., 0]), [rows, columns, channels[0]])
    for image, chdim in (IMAGE, 2), (np.moveaxis(IMAGE, 2, 0), 0), (IMAGE.astype(">f8"), 2):
        features = create_pairwise_bilateral((2, 4), (2, 4), image, chdim)
        assert_result(features, [rows, columns, *channels])


def test_too_few_widths_leave_the_rest_unscaled():
    features = create_pairwise_bilateral((2,), (2,), IMAGE, chdim=2)
    assert_result(features, [[0, 0, 0.5, 0.5], [0, 1, 0, 1], [0, 1, 2, 3], [1, 3, 5, 7]])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (unary_from_softmax, ([[0.5, np.nan]],), r"nan at index \(0, 1\)"),
        (unary_from_softmax, ([[-2.0, 0]],), "logits or a wrong scale"),
        (unary_from_softmax, (np.ones((3, 0)),), r"shape \(3, 0\)"),
        (unary_from_softmax, (PROBS, 0), r"scale must be a number in \(0, 1\], not 0"),
        (unary_from_softmax, (PROBS, None, -1), r"clip must be a number in \[0, 1\), not -1"),
        (unary_from_labels, ([0, -1], 3, 0.7), r"holds -1 at index \(1,\)"),
        (unary_from_labels, (np.uint8([255]), 3, 0.7), "holds 255.*0 to 3"),
        (unary_from_labels, ([3], 3, 0.7, False), "holds 3.*0 to 2"),
        (unary_from_labels, ([0.5], 3, 0.7), "holds 0.5"),
        (unary_from_labels, ([np.nan], 3, 0.7), "holds nan"),
        (unary_from_labels, ([1], 0, 0.7), "n_labels"),
        (unary_from_labels, ([1], 10**6, 0.7), "65,535"),
        (unary_from_labels, ([1], 3, 1), r"gt_prob must be a number in \(0, 1\)"),
        (create_pairwise_gaussian, ((1, 0), (2, 2)), "sdims must be a finite width above 0"),
        (create_pairwise_gaussian, (1e-50, (2, 2)), "sdims holds 1e-50.*limit"),
        (create_pairwise_gaussian, ((1, 1), (2, 2, 3)), "one width per axis"),
        (create_pairwise_gaussian, (1, (2, 0)), "shape"),
        (create_pairwise_gaussian, (1, (10**5, 10**5)), "refine_tiled"),
        (create_pairwise_bilateral, ((1, 1), (1, 1), IMAGE), "schan has 2 widths.*chdim"),
        (create_pairwise_bilateral, ((1, 1, 1), 1, IMAGE, 2), "sdims has 3 widths"),
        (create_pairwise_bilateral, (1, 1, IMAGE[:0]), "needs a spatial axis and some pixels"),
        (create_pairwise_bilateral, (1, np.nan, IMAGE), "schan must be a finite width"),
        (create_pairwise_bilateral, (1, 1e-9, IMAGE), "schan holds 1e-09.*limit"),
        (create_pairwise_bilateral, (1, 1, IMAGE, 3), "chdim must be from -3 to 2"),
        (create_pairwise_bilateral, (1, 1, [[0, np.inf]]), r"img holds inf at index \(0, 1\)"),
    ],
)
def test_mistakes_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
