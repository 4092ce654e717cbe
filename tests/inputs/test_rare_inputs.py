"""Inputs that few users have, whose handling nothing else reaches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from synthetic import disc_sample

import pydcrf
from pydcrf.inputs.clues import glimpses_of
from pydcrf.inputs.image import ImageForm, WholeImage, scaled_channels

IMAGE, TRUTH = disc_sample(0)["image"], disc_sample(0)["truth"]
MASKS = np.stack([TRUTH == 1, TRUTH == 2])
NO_CRF = pydcrf.Params(0)


def test_thick_slices_are_no_fine_axis():
    form = ImageForm((9, 40, 40), None, 1, (), (5, 0.5, 0.7))
    assert (form.fine_axes, form.point_size, form.steps(3)) == ([1, 2], 0.5, (1, 3, 2))


def test_a_window_of_an_image_in_memory_is_only_that_window():
    form = ImageForm((72, 96), 2, 3, ((0, 255),), (1, 1))
    whole = WholeImage(IMAGE, form, None, scaled_channels(IMAGE, form, None))
    assert_array_equal(whole.read(np.s_[3:5, 10:20])[0].T, IMAGE[3:5, 10:20].reshape(-1, 3))


def test_a_tiny_range_that_starts_at_zero_is_scaled():
    form = ImageForm((1, 3), None, 1, ((0, 2.0**-130),), (1, 1))
    pixels = np.float32([[0, 2.0**-131, 2.0**-130]])
    assert scaled_channels(pixels, form, None).tolist() == [[0, 127.5, 255]]


def test_a_glimpse_keeps_all_of_one_axis():
    assert glimpses_of(np.zeros((20, 30, 5)), 8, whole_axis=0).shape[1:] == (20, 8, 5)


def test_logits_that_are_all_zero_are_even_odds():
    found = pydcrf.refine(IMAGE, logits=np.zeros((72, 96)), params=NO_CRF, output="probs")
    assert_allclose(found, 0.5)


@pytest.mark.parametrize("box", [np.s_[20:55, 10:50], np.s_[:55, :50], np.s_[20:, 10:]])
def test_zeros_outside_a_box_are_background_in_every_block(box):
    pytest.importorskip("dask.array", reason="needs the dask extra")
    logits = np.zeros(TRUTH.shape)
    logits[box] = np.where(MASKS[0], 6, -6)[box]
    found = pydcrf.refine_tiled(IMAGE, logits=logits, params=NO_CRF, tile=30, output="probs")
    assert found.compute()[logits == 0].max() < 0.01


def test_a_class_axis_says_that_negative_logits_are_classes():
    logits = np.where(MASKS, 8.0, -8.0)
    with pytest.raises(ValueError, match="class_axis=0 if they are classes"):
        pydcrf.refine(IMAGE, logits=logits)
    assert_array_equal(pydcrf.refine(IMAGE, logits=logits, class_axis=0, params=NO_CRF), MASKS[1])


def test_an_empty_map_among_others_is_an_objects_only_if_each_has_a_channel():
    logits = np.where([*MASKS, TRUTH > 9], 8.0, -8.0)
    assert_array_equal(pydcrf.refine(IMAGE, logits=logits, params=NO_CRF), MASKS[1])
    with pytest.raises(ValueError, match="refine_masks"):
        pydcrf.refine(IMAGE, logits=logits[:, None])


def test_maps_of_objects_are_noticed_though_no_block_holds_them_all():
    pytest.importorskip("dask.array", reason="needs the dask extra")
    with pytest.raises(ValueError, match="refine_masks"):
        pydcrf.refine_tiled(IMAGE, logits=np.where(MASKS, 8.0, -8.0), tile=48)


def test_coarse_probabilities_may_be_vacant_outside_the_mask():
    mask, probs = np.indices(TRUTH.shape)[1] < 48, np.zeros((2, 36, 48))
    probs[0, :18, :24] = probs[1, 18:, :24] = 1
    assert pydcrf.refine(IMAGE, probs=probs, mask=mask, params=NO_CRF)[36:, :48].all()
    with pytest.raises(ValueError, match="near zero on 50%"):
        pydcrf.refine(IMAGE, probs=probs)


def test_a_faint_sigmoid_is_not_taken_for_a_constant_background():
    with pytest.raises(ValueError, match="near zero"):
        pydcrf.refine(IMAGE, probs=0.05 + 0.9 * MASKS)


def test_logits_that_sum_to_one_but_go_below_zero_are_logits():
    logits = np.where(np.equal.outer(range(3), TRUTH), 0.9, 0.05)
    logits[:, 0, 1] = 0.9, 0.9, -0.8
    assert_array_equal(pydcrf.refine(IMAGE, logits=logits, params=NO_CRF), TRUTH)


def test_a_picture_of_floats_keeps_its_fractions():
    probs = Image.fromarray(np.float32(0.2 + 0.6 * MASKS[0]))
    found = pydcrf.refine(IMAGE, probs=probs, params=NO_CRF, output="probs")
    assert_allclose(found, probs, atol=1e-5)


@pytest.mark.parametrize("points", [0, 9])
def test_a_mask_may_fall_between_the_samples_of_a_large_image(points):
    image, mask = np.full((200, 200), np.nan), np.zeros((200, 200), bool)
    mask[1, 1 : 1 + points], image[1, 1:10] = True, [900] * 5 + [5000] * 4
    probs = np.full(mask.shape, 0.45)
    probs[1, [2, 8]] = 0.99, 0.01
    found = pydcrf.refine(image, probs=probs, mask=mask, params=pydcrf.Params(5, 1, 0, 50, 10, 9))
    assert found[1, 1:10].tolist() == ([1] * 5 + [0] * 4 if points else [0, 1] + [0] * 7)


def test_a_volume_with_all_its_axes_reversed_is_called_swapped():
    with pytest.raises(ValueError, match="look swapped"):
        pydcrf.refine(np.zeros((6, 8, 9)), labels=np.eye(9, 8)[..., None] * np.ones(6), spacing=1)
