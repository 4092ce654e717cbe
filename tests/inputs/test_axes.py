"""The layout that shapes give, and when the numbers are looked at."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from pydcrf._base.lazy import Lazy
from pydcrf.inputs.axes import Known, channel_axis_for, find_layout, has_batch_axis


def unreadable(*shape):
    return Lazy(lambda window: pytest.fail("the pixels were read"), shape, np.dtype("f4"))


def planes(count, *grid, across=0):
    noise = np.random.default_rng(0).normal(size=(count, *grid))
    return gaussian_filter(noise, (across, *[2] * len(grid)))


@pytest.mark.parametrize(
    ("image", "kind", "shape", "channel_axis", "class_axis"),
    [
        ((96, 128, 3), "logits", (21, 96, 128), 2, 0),
        ((96, 128, 3), "probs", (1, 21, 96, 128), 2, 1),
        ((96, 128, 3), "logits", (2, 24, 32), 2, 0),
        ((96, 128, 3), "masks", (40, 1, 24, 32), 2, 0),
        ((96, 128), "probs", (24, 32), None, None),
        ((96, 128), "probs", (1, 32), None, None),
        ((8, 96, 128), "labels", (96, 128), 0, None),
        ((200, 96, 128), "probs", (5, 96, 128), 0, 0),
        ((20, 96, 128), "logits", (3, 20, 96, 128), None, 0),
    ],
)
def test_shapes_alone_settle_ordinary_arrays(image, kind, shape, channel_axis, class_axis):
    known = Known(is_volume=True)
    layout = find_layout(unreadable(*image), unreadable(*shape), kind, known)
    assert (layout.channel_axis, layout.class_axis) == (channel_axis, class_axis)


@pytest.mark.parametrize(
    ("image", "kind", "values", "message"),
    [
        ((0, 8), "labels", np.zeros((8, 8)), "image has the shape.*at least one"),
        ((8,), "labels", np.zeros(8), "needs 2 or 3 spatial axes"),
        ((8, 9), "logits", np.zeros((0, 8, 9)), "logits has the shape.*at least one"),
        ((8, 9), "labels", np.zeros((2, 8, 9)), "without a batch, class or colour axis"),
        ((8, 9), "logits", np.zeros((8, 2, 9)), "not first; pass class_axis=1"),
        ((1, 8, 9, 3), "logits", np.zeros((2, 8, 9)), "looks like a batch"),
        ((84, 126, 100), "logits", planes(3, 21, 21), "channel_axis=-1.*channel_axis=0"),
        ((145, 145, 400), "logits", planes(3, 21, 21), "channel_axis=-1.*channel_axis=0"),
        ((12, 40, 52), "logits", planes(9, 20, 26, across=2), "channel_axis=None"),
        ((12, 40, 52), "logits", planes(6, 20, 26), "channel_axis=None"),
        ((84, 126), "logits", planes(21, 10, 14).T.swapaxes(0, 1), "looks last"),
    ],
)
def test_what_shapes_leave_open_is_asked(image, kind, values, message):
    with pytest.raises(ValueError, match=message):
        find_layout(np.zeros(image), values, kind, Known())


def test_coarse_planes_are_what_their_shapes_say_if_they_look_so():
    image, slices, classes = np.zeros((12, 40, 52)), planes(6, 20, 26, across=2), planes(9, 20, 26)
    assert find_layout(image, slices, "logits", Known()).channel_axis is None
    assert find_layout(image, classes, "logits", Known()).channel_axis == 0


def test_a_sum_of_one_outweighs_the_fit_of_a_grid():
    probs = np.moveaxis(softmax(planes(21, 40, 14), 0), 0, -1)  # (14, 21) is in proportion.
    known = Known(from_files=True)
    assert find_layout(np.zeros((84, 126)), probs, "probs", known).class_axis == 2


def test_an_image_without_a_prediction_takes_the_axes_that_are_needed():
    assert [channel_axis_for(rank, (9, 20, 8), "auto") for rank in (2, 3)] == [2, None]


def test_three_planes_are_a_batch_unless_they_have_masks():
    image, scores = (3, 20, 30), (3, 1, 20, 30)
    assert has_batch_axis(image, scores, "logits", are_masks=False)
    assert not has_batch_axis(image, scores, "logits", are_masks=True)
    assert not has_batch_axis(image, scores[1:], "logits", are_masks=False)


def test_a_files_plane_of_logits_for_each_slice_may_be_one_for_each_band():
    image = unreadable(12, 40, 52)
    with pytest.raises(ValueError, match=r"channel_axis=None.*channel_axis=0"):
        find_layout(image, image, "logits", Known(is_volume=True, from_files=True))


def test_classes_that_differ_little_still_show_by_their_lack_of_order():
    slope = np.add.outer(np.arange(8.0), np.arange(14.0))[..., None]
    scores = slope + np.random.default_rng(0).normal(0, 1.3, 21)  # (14, 21) is in proportion.
    with pytest.raises(ValueError, match="looks last"):
        find_layout(np.zeros((84, 126)), scores, "logits", Known())
