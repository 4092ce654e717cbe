"""`refine_instances`: images of object ids."""

import numpy as np
import pytest
import tifffile
from skimage.measure import label
from skimage.segmentation import expand_labels
from synthetic import disc_sample
from targets import missed

import pydcrf
from pydcrf.objects.instances import keep_objects, share_among_objects

IMAGE, TRUTH = disc_sample(0)["image"], disc_sample(0)["truth"]
ROUGH = expand_labels(TRUTH, 2)


def mean_iou(ids, truth):
    return np.mean(
        [
            np.sum((ids == n) & (truth == n)) / np.sum((ids == n) | (truth == n))
            for n in np.unique(truth)[1:]
        ]
    )


def assert_same_objects(found, ids):
    np.testing.assert_array_equal(np.unique(found[found != 0]), np.unique(ids[ids != 0]))
    assert label(found).max() == label(ids).max()


@pytest.mark.parametrize(
    "names",
    [
        np.uint8([0, 255, 3]),
        np.array([0, 65_535, 256], ">u2"),
        np.int32([0, -4, 9]),
        np.uint64([0, 2**64 - 1, 2**64 - 2]),
        np.float32([0, 7, 1e6]),
        np.array([False, True, True]),
    ],
    ids=lambda names: names.dtype.name,
)
def test_outlines_improve_and_ids_and_dtype_stay(names):
    expected = pydcrf.refine_instances(IMAGE, ROUGH)
    assert mean_iou(ROUGH, TRUTH) < 0.85 < 0.97 < mean_iou(expected, TRUTH)
    found = pydcrf.refine_instances(IMAGE, names[ROUGH])
    assert found.dtype.name == names.dtype.name
    np.testing.assert_array_equal(found, names[expected])


def test_touching_objects_of_one_colour_stay_apart():
    def halved(ids):
        return np.where((ids == 1) & (np.arange(96) >= 28), 3, ids)

    found = pydcrf.refine_instances(IMAGE, halved(ROUGH))
    np.testing.assert_array_equal(found, halved(pydcrf.refine_instances(IMAGE, ROUGH)))


def test_no_object_is_split_or_lost():
    image, ids = IMAGE.copy(), ROUGH.copy()
    image[:, 26:31] = image[0, 0]  # The background's colour cuts through an object.
    ids[2:4, 2:4], ids[68, 50] = 5, 6  # The image shows nothing of these two.
    found = pydcrf.refine_instances(image, ids, bilateral_weight=20)
    assert_same_objects(found, ids)
    assert np.any(found != ids)


@pytest.mark.parametrize("shape", [(30, 40), (8, 12, 14)])
def test_any_foreground_keeps_every_piece(shape):
    rng = np.random.default_rng(0)
    for share in np.linspace(0, 1, 21):
        seeds = np.where(
            rng.random(shape) < 0.02, rng.permutation(np.prod(shape)).reshape(shape), 0
        )
        ids = expand_labels(seeds, 2.5)
        found = share_among_objects(ids, rng.random(shape) < share, (1,) * len(shape))
        np.testing.assert_array_equal(np.unique(found[found != 0]), np.unique(ids[ids != 0]))
        assert label(found).max() <= label(ids).max()


def test_a_stray_piece_of_foreground_becomes_no_object():
    ids = np.array([[7, 7, 0, 0, 0, 0]])
    found = share_among_objects(ids, np.array([[1, 1, 1, 0, 0, 1]], bool), (1, 1))
    assert found.tolist() == [[7, 7, 7, 0, 0, 0]]


def test_a_volume_with_thick_slices():
    grid, spacing = np.indices((12, 40, 60)), (2, 1, 1)
    truth = np.zeros(grid.shape[1:], np.uint16)
    for number, column in (300, 16), (7, 42):
        truth[np.linalg.norm((grid.T - (6, 20, column)) * spacing, axis=-1).T < 9] = number
    image = np.random.default_rng(0).normal(200 + 600.0 * (truth > 0), 30)
    rough = expand_labels(truth, 2, spacing)
    found = pydcrf.refine_instances(image, rough, spacing=spacing)
    assert_same_objects(found, rough)
    assert mean_iou(rough, truth) < 0.65 < 0.95 < mean_iou(found, truth)


def test_more_ids_than_the_engine_has_labels():
    ids = np.kron(np.arange(1, 72_901).reshape(270, 270), np.pad(np.ones((2, 2), int), (0, 1)))
    found = pydcrf.refine_instances(np.uint8(200 * (ids > 0)), ids)
    assert_same_objects(found, ids)
    assert np.mean(found == ids) > 0.999


@pytest.mark.parametrize("ids", [0 * ROUGH, 0 * ROUGH + 1], ids=["no object", "one object"])
def test_without_an_outline_nothing_changes(ids):
    found = pydcrf.refine_instances(IMAGE, ids)
    assert found is not ids
    np.testing.assert_array_equal(found, ids)


@pytest.mark.parametrize("names", [[-1, 0, 1], [255, 0, 1]])
def test_another_background(names):
    found = pydcrf.refine_instances(IMAGE, np.take(names, ROUGH), background=names[0])
    np.testing.assert_array_equal(found, np.take(names, pydcrf.refine_instances(IMAGE, ROUGH)))


@pytest.mark.parametrize(("first", "said"), [(1000, {}), (0, {"background": None})])
def test_without_a_background_the_borders_between_objects_move(first, said):
    ids = ROUGH.astype(np.int32) + first
    ids[2:4, 2:4] = first + 9  # The image shows nothing of it.
    found = pydcrf.refine_instances(IMAGE, ids, **said)
    assert found.dtype == ids.dtype and mean_iou(found - first, TRUTH) > 0.95
    assert_same_objects(found + 1, ids + 1)


def test_without_a_background_a_part_that_breaks_off_goes_to_its_neighbour():
    ids = np.repeat([[0] * 10 + [5] * 10 + [9] * 10], 6, axis=0)
    moved = np.repeat([[0] * 12 + [5] * 8 + [9] * 10], 6, axis=0)
    with_crumbs = moved.copy()
    with_crumbs[2, 25], with_crumbs[2, 3] = 0, 9
    np.testing.assert_array_equal(keep_objects(ids, with_crumbs, (1, 1), None), moved)


def test_the_arguments_of_refine():
    expected = pydcrf.refine_instances(IMAGE, ROUGH)
    np.testing.assert_array_equal(pydcrf.refine_instances(IMAGE, ROUGH, iterations=0), ROUGH)
    np.testing.assert_array_equal(pydcrf.refine_instances(IMAGE.T, ROUGH.T).shape, (96, 72))
    mask = np.indices(ROUGH.shape)[1] < 48
    found = pydcrf.refine_instances(np.where(mask[..., None], IMAGE, np.nan), ROUGH, mask=mask)
    np.testing.assert_array_equal(found[~mask], ROUGH[~mask])
    assert np.mean(found[mask] == expected[mask]) > 0.995


@pytest.mark.parametrize(
    ("form", "least"),
    [
        ("exact", 0.97),
        ("dilated", 0.83),
        missed("dilated", 0.84),
        ("coarse", 0.86),
        missed("coarse", 0.875),
    ],
)
def test_real_nuclei(data_dir, form, least):
    stem = data_dir / "formats" / "nuclei_instances_16bit"
    image, truth = tifffile.imread(f"{stem}.photo.tif"), tifffile.imread(f"{stem}.tif")
    coarse = truth[2::4, 2::4].repeat(4, 0).repeat(4, 1)
    ids = {"exact": truth, "dilated": expand_labels(truth, 2), "coarse": coarse}[form]
    found = pydcrf.refine_instances(image, ids)
    assert_same_objects(found, ids)
    assert mean_iou(found, truth) >= least


@pytest.mark.parametrize(
    ("ids", "arguments", "message"),
    [
        (ROUGH / 2, {}, "instance_ids holds 0.5 at index"),
        (np.where(ROUGH, np.nan, 0), {}, "instance_ids holds nan"),
        (ROUGH[:, ::2], {}, r"instance_ids has the shape \(72, 48\).*extent='letterbox'"),
        (ROUGH.astype(int) - 1, {}, "both -1 and 0; pass background=-1"),
        (ROUGH.T, {}, "instance_ids has the shape.*swapped"),
        (np.stack([ROUGH == 1, ROUGH == 2]), {}, "instance_ids has the shape.*refine_masks"),
        (ROUGH, {"extent": "square"}, "^extent must be one of"),
        ("ids.tif", {}, "instance_ids"),
        (ROUGH, {"output": "probs"}, "output"),
    ],
)
def test_bad_input_is_explained(ids, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pydcrf.refine_instances(IMAGE, ids, **arguments)


@pytest.mark.parametrize("axis", [0, -1])
def test_an_axis_of_length_one_is_ignored(axis):
    found = pydcrf.refine_instances(IMAGE, np.expand_dims(ROUGH, axis))
    np.testing.assert_array_equal(found, pydcrf.refine_instances(IMAGE, ROUGH))
