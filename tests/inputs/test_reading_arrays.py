"""Axes, extent and value range of arrays."""

import itertools

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import softmax
from synthetic import make_scene

from pydcrf import Params, refine

NO_CRF = Params(iterations=0)
SOFT = Params(3, 2, 1, 8, 10, 2)
IMAGE, TRUTH, NOISY = make_scene((48, 64), blob=6)
LOGITS = ndimage.gaussian_filter(NOISY, (0, 2, 2)) * 3


def resized(planes, grid):
    return np.stack([cv2.resize(plane, grid[::-1]) for plane in planes])


@pytest.mark.parametrize("grid", [*itertools.product([8, 12, 24, 33, 96], [8, 16, 32, 50])])
@pytest.mark.parametrize("classes", [2, 5, 16, 21])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_class_last_scores_are_never_taken_for_class_first(grid, classes, kind):
    scores = ndimage.gaussian_filter(make_scene(grid, classes).logits, (0, 1.5, 1.5)) * 3
    scores = softmax(scores, axis=0) if kind == "probs" else scores
    assert refine(IMAGE, **{kind: scores}, params=NO_CRF, output="probs").shape == (classes, 48, 64)
    with pytest.raises(ValueError, match="class_axis=-1"):
        refine(IMAGE, **{kind: np.moveaxis(scores, 0, -1)})


@pytest.mark.parametrize("spare", [np.s_[None], np.s_[:, None], np.s_[None, :, None]])
def test_axes_of_length_one_mean_nothing(spare):
    assert_array_equal(refine(IMAGE, logits=LOGITS[spare]), refine(IMAGE, logits=LOGITS))
    assert_array_equal(refine(IMAGE, logits=LOGITS[0, ..., None]), refine(IMAGE, logits=LOGITS[0]))


@pytest.mark.parametrize("grid", [(48, 64), (12, 16), (20, 20), (12, 40)])
def test_channels_may_be_first_where_nothing_else_fits(grid):
    scores = resized(LOGITS, grid)
    assert_array_equal(
        refine(np.moveaxis(IMAGE, -1, 0), logits=scores), refine(IMAGE, logits=scores)
    )


@pytest.mark.parametrize("count", [2, 5, 8])
@pytest.mark.parametrize("images", ["NHWC", "NCHW", "grey"])
@pytest.mark.parametrize("prediction", ["NCHW", "NHWC", "NHWC, said", "coarse", "labels", "map"])
def test_a_batch_is_no_volume(count, images, prediction):
    image, truth, logits = map(
        np.stack, zip(*(make_scene((48, 64), seed=s) for s in range(count)), strict=True)
    )
    last = np.moveaxis(logits, 1, -1)
    arguments = {
        "NCHW": {"logits": logits},
        "NHWC": {"logits": last},
        "NHWC, said": {"logits": last, "class_axis": -1},
        "coarse": {"logits": logits[..., ::4, ::4]},
        "labels": {"labels": truth},
        "map": {"logits": logits[:, :1]},
    }[prediction]
    image = {"NHWC": image, "NCHW": np.moveaxis(image, -1, 1), "grey": image[..., 0]}[images]
    if image.shape == (2, 48, 64):
        pytest.skip("two grey pictures are as well the two bands of one")
    with pytest.raises(ValueError, match=r"batch; use pydcrf\.torch\.refine") as caught:
        refine(image, **arguments)
    assert "axis" not in str(caught.value)


def test_a_spacing_says_that_it_is_a_volume():
    image, truth, _ = map(np.stack, zip(*(make_scene(seed=s) for s in range(5)), strict=True))
    assert refine(image, labels=truth, spacing=(9, 1, 1)).shape == truth.shape


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (8, 0), (5, 3)])
def test_an_extent_is_upsampling_and_then_cropping(top, left, align_corners):
    scores = resized(LOGITS, (20, 20))
    known = {"logits": scores, "params": NO_CRF, "output": "probs", "align_corners": align_corners}
    padded = refine(np.zeros((80, 80)), **known)
    placed = refine(IMAGE, **known, extent=((-top, 80 - top), (-left, 80 - left)))
    assert_allclose(placed, padded[:, top : top + 48, left : left + 64], atol=1e-5)


def test_padding_and_masked_points_may_have_no_class():
    probs = np.pad(softmax(LOGITS, axis=0), ((0, 0), (0, 16), (0, 0)))
    wanted = refine(IMAGE, probs=probs[:, :48])
    assert_array_equal(refine(IMAGE, probs=probs, extent=((0, 64), (0, 64))), wanted)
    mask = np.arange(64) < np.full((48, 1), 40)
    assert refine(IMAGE, probs=probs[:, :48] * mask, mask=mask).shape == TRUTH.shape


@pytest.mark.parametrize("divisor", [1, 2.5, 100, 255, 4000, 1 / 40])
@pytest.mark.parametrize("hot", [1.2, 300, 1e6, -5])
def test_one_pixel_does_not_move_the_value_range(divisor, hot):
    image = (IMAGE + np.random.default_rng(0).random(IMAGE.shape)) / divisor
    clean = refine(image, logits=NOISY, params=SOFT)
    assert np.mean(clean == refine(IMAGE, logits=NOISY, params=SOFT)) > 0.98
    image[0, 0] = hot
    assert np.mean(refine(image, logits=NOISY, params=SOFT) == clean) > 0.995


@pytest.mark.parametrize("dimming", [1, 8])
def test_bytes_as_floats_keep_their_scale_however_dark(dimming):
    image = IMAGE // dimming
    wanted = refine(image, logits=NOISY, params=SOFT, output="probs")
    for same in image / 255, image.astype("f4"), image.astype("u2"):
        assert_allclose(refine(same, logits=NOISY, params=SOFT, output="probs"), wanted, atol=2e-3)


@pytest.mark.parametrize(("gains", "offsets"), [((0.01, 1, 40), 0), (3, (0, 5000, -9000))])
def test_bands_of_unlike_scale_each_get_their_own_range(gains, offsets):
    image = IMAGE * np.array(gains) + offsets
    own = np.percentile(image, (0.1, 99.9), axis=(0, 1)).T
    wanted = refine(image, logits=NOISY, params=SOFT, value_range=own)
    assert np.mean(refine(image, logits=NOISY, params=SOFT) == wanted) > 0.99
    shared = refine(image, logits=NOISY, params=SOFT, value_range=(own.min(), own.max()))
    assert np.mean(shared == wanted) < 0.99


def test_more_bands_than_rows_are_offered_as_a_reading():
    rng = np.random.default_rng(0)
    image, logits = rng.normal(size=(45, 45, 200)), rng.normal(size=(16, 9, 9))
    with pytest.raises(ValueError, match="channel_axis=-1"):
        refine(image, logits=logits)
    assert refine(image, logits=logits, channel_axis=-1).shape == (45, 45)
