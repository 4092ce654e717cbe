import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from scipy.special import expit, softmax
from synthetic import make_scene

from pydcrf import PRESETS, Params, Refiner, _engine, refine

SOFT = Params(3, 2, 1, 8, 10, 2)  # Weak enough that the marginals show any mistake.
NO_CRF = Params(iterations=0)
IMAGE, TRUTH, LOGITS = make_scene()
PROBS = softmax(LOGITS, axis=0)
for constant in (IMAGE, TRUTH, LOGITS, PROBS):
    constant.flags.writeable = False  # So every test shows that inputs are not changed.


def marginals(image=IMAGE, params=SOFT, **arguments):
    return refine(image, params=params, output="probs", **arguments)


def expected(image, logits, params=SOFT, spacing=1, mask=None):
    """The marginals by the NumPy model, at the points of `mask` if it is given."""
    shape, labels = logits.shape[1:], len(logits)
    chosen = slice(None) if mask is None else mask.ravel()
    steps = np.broadcast_to(spacing, len(shape))[::-1, None]
    terms = []
    for term, colours in (("gaussian", None), ("bilateral", image)):
        width = np.reshape(getattr(params, f"{term}_sxy"), (-1, 1)) / steps
        tolerance = np.reshape(params.bilateral_srgb, (-1, 1))
        features = reference.grid_features(shape, width, colours, tolerance)
        cost = params.cost(term, labels)
        terms += [
            (reference.Filter(features[:, chosen]), cost if cost.ndim == 2 else np.diag(cost))
        ]
    result = reference.mean_field(logits.reshape(labels, -1)[:, chosen], terms, params.iterations)
    return result.reshape(logits.shape) if mask is None else result


def assert_close(actual, desired):
    assert actual.dtype == np.float32
    assert actual.shape == desired.shape
    assert_allclose(actual, desired, atol=2e-3)


@pytest.mark.parametrize(
    "params",
    [
        SOFT,
        *PRESETS.values(),
        replace(SOFT, gaussian_sxy=(1, 4), bilateral_sxy=(20, 3), bilateral_srgb=(4, 9, 30)),
        replace(SOFT, gaussian_sxy=0.25, bilateral_weight=0),
        replace(SOFT, gaussian_compatibility=[-1, -2, 0, 1, -1]),
        replace(SOFT, bilateral_compatibility=np.random.default_rng(0).normal(size=(5, 5))),
    ],
)
def test_it_computes_the_model(params):
    wanted = expected(IMAGE, LOGITS, params)
    assert_close(marginals(logits=LOGITS, params=params), wanted)
    labels = refine(IMAGE, logits=LOGITS, params=params)
    assert labels.dtype == np.uint8
    assert_array_equal(labels, wanted.argmax(0))


def test_the_default_improves_a_noisy_prediction():
    before = np.mean(LOGITS.argmax(0) != TRUTH)
    assert np.mean(refine(IMAGE, logits=LOGITS) != TRUTH) < before / 3


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((20, 30), 1), ((20, 30), 4), ((20, 30), 9), ((8, 9), 30), ((6, 9, 12), 1), ((6, 9, 12), 6)],
)
def test_grey_bands_and_volumes(shape, channels):
    image, _, logits = make_scene(shape, channels=channels)
    wanted = expected(image, logits)
    assert_close(marginals(image.squeeze(), logits=logits), wanted)
    assert_close(marginals(np.moveaxis(image, -1, 0), logits=logits, channel_axis=0), wanted)


def test_a_thin_volume_is_a_volume_when_told():
    image, _, logits = make_scene((8, 9, 3), channels=1)
    assert_close(
        marginals(image[..., 0], logits=logits, channel_axis=None), expected(image, logits)
    )


def test_spacing_scales_the_spatial_widths():
    image, _, logits = make_scene((6, 9, 12), channels=1)
    spacing = (4, 1, 0.5)
    wanted = expected(image, logits, spacing=spacing)
    assert_close(marginals(image[..., 0], logits=logits, spacing=spacing), wanted)


@pytest.mark.parametrize("shape", [(1, 1), (1, 17), (17, 1), (2, 3)])
def test_tiny_images(shape):
    image, _, logits = make_scene(shape)
    assert_close(marginals(image, logits=logits), expected(image, logits))


@pytest.mark.parametrize("grid", [(6, 9), (7, 7), (4, 31), (1, 1), (48, 72)])
def test_coarse_scores_are_resized_like_opencv(grid):
    coarse = make_scene(grid).logits

    def resized(planes):
        return np.stack([cv2.resize(plane, (36, 24)) for plane in planes])

    assert_close(marginals(logits=coarse, class_axis=0), expected(IMAGE, resized(coarse)))
    probs = softmax(coarse, axis=0)
    assert_close(marginals(probs=probs), expected(IMAGE, np.log(resized(probs))))


def test_align_corners_in_three_dimensions():
    coarse = make_scene((2, 3, 4)).logits
    wanted = softmax(ndimage.zoom(coarse, (1, 3, 3, 3), order=1), axis=0)
    assert_close(marginals(np.zeros((6, 9, 12)), NO_CRF, logits=coarse, align_corners=True), wanted)


@pytest.mark.usefixtures("traced_arrays")
def test_labels_from_coarse_scores_need_no_array_per_label():
    image, logits = np.zeros((200, 300), "u1"), make_scene((4, 6), labels=300).logits
    tracemalloc.start()
    labels = refine(image, logits=logits, params=NO_CRF)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * image.size
    assert labels.dtype == np.uint16
    assert labels[0, 0] == logits[:, 0, 0].argmax()


@pytest.mark.parametrize("axis", [-1, 1])
def test_the_class_axis_stays_where_it_was(axis):
    result = marginals(logits=np.moveaxis(LOGITS, 0, axis), class_axis=axis)
    assert_array_equal(np.moveaxis(result, axis, 0), marginals(logits=LOGITS))


def test_a_foreground_map_is_two_classes():
    z = LOGITS[0]
    wanted = expected(IMAGE, np.stack([0 * z, z]))
    assert_close(marginals(logits=z), wanted[1])
    assert_close(marginals(probs=expit(z)[None]), wanted[1:])
    assert_close(marginals(logits=z[..., None], class_axis=-1), wanted[1][..., None])
    assert_array_equal(refine(IMAGE, probs=expit(z), params=SOFT), wanted.argmax(0))
    coarse = z[::4, ::4]
    assert_close(marginals(logits=coarse), marginals(logits=np.stack([0 * coarse, coarse]))[1])


def test_a_volume_takes_a_foreground_map():
    image, _, logits = make_scene((6, 9, 12), channels=1)
    wanted = expected(image, np.stack([0 * logits[0], logits[0]]))[1]
    assert_close(marginals(image[..., 0], logits=logits[0]), wanted)


def test_uint8_probabilities_are_over_255_only_if_above_one():
    soft = (255 * PROBS).astype("u1")
    assert_close(marginals(probs=soft), marginals(probs=soft / 255))
    hard = TRUTH == 1
    for same in (hard, hard.astype("u1"), 255 * hard.astype("u1")):
        assert_array_equal(marginals(probs=same), marginals(probs=hard.astype(float)))


def test_probabilities_are_clipped_and_logits_are_not():
    overshooting = 1.4 * PROBS - 0.2
    assert_close(marginals(probs=overshooting), expected(IMAGE, np.log(overshooting.clip(1e-5, 1))))
    sure = np.zeros((2, 24, 36))
    sure[1], sure[1, 9, 9] = -40, 40
    assert refine(IMAGE, logits=sure, params=Params(5, 3, 30, 9, 9, 0)).sum() == 1


def test_infinite_logits_are_certain():
    logits = LOGITS.copy()
    logits[TRUTH[9, 9], 9, 9] = -np.inf
    result = marginals(logits=logits)
    assert result[TRUTH[9, 9], 9, 9] == 0
    assert_close(result, expected(IMAGE, logits))
    foreground = np.zeros((24, 36))
    foreground[0, :2] = -np.inf, np.inf
    assert marginals(logits=foreground)[0, :2].tolist() == [0, 1]


FORMS = {
    "float64": lambda array: array.astype("f8"),
    "float16": lambda array: array.astype("f2"),
    "long double": lambda array: array.astype(np.longdouble),
    "big-endian": lambda array: array.astype(">f4"),
    "int16": lambda array: array.astype(">i2"),
    "int64": lambda array: array.astype("i8"),
    "Fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "strided": lambda array: array.repeat(2, axis=1)[:, ::2],
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_array_gives_the_same_result(form):
    whole = LOGITS.round()
    assert_array_equal(marginals(form(IMAGE), logits=form(whole)), marginals(logits=whole))
    assert_array_equal(marginals(form(IMAGE), labels=form(TRUTH)), marginals(labels=TRUTH))


def test_pillow_images():
    result = refine(Image.fromarray(IMAGE), labels=Image.fromarray(TRUTH))
    assert_array_equal(result, refine(IMAGE, labels=TRUTH))
    indexed = Image.fromarray(IMAGE).quantize(32)
    wanted = marginals(indexed.convert("RGB"), logits=LOGITS)
    assert_array_equal(marginals(indexed, logits=LOGITS), wanted)


def test_tensors_that_carry_gradients():
    torch = pytest.importorskip("torch")
    image = torch.tensor(IMAGE).permute(2, 0, 1)
    result = marginals(image, logits=torch.tensor(LOGITS, requires_grad=True), channel_axis=0)
    assert_array_equal(result, marginals(logits=LOGITS))


def test_value_ranges():
    wanted = marginals(logits=LOGITS)
    assert_close(marginals(IMAGE / 255, logits=LOGITS), wanted)
    assert_close(marginals(IMAGE.astype("u2") * 257, logits=LOGITS, value_range=(0, 65535)), wanted)
    assert_close(marginals(IMAGE + 1e9, logits=LOGITS, value_range=(1e9, 1e9 + 255)), wanted)
    assert_close(marginals(IMAGE, logits=LOGITS, value_range=(0, 510)), expected(IMAGE / 2, LOGITS))
    bright = IMAGE > 128
    assert_array_equal(marginals(bright, logits=LOGITS), marginals(255 * bright, logits=LOGITS))


@pytest.mark.parametrize("hot", [60_000, 1e30])
def test_other_images_use_percentiles_so_a_hot_pixel_changes_nothing(hot):
    image, _, logits = make_scene((60, 80))
    image = image * 12.0 - 1000
    clean = refine(image, logits=logits, params=SOFT, value_range=np.percentile(image, (0.1, 99.9)))
    assert_array_equal(refine(image, logits=logits, params=SOFT), clean)
    image[tuple(np.argwhere(image == image.max())[0])] = hot
    assert np.sum(refine(image, logits=logits, params=SOFT) != clean) <= 2


@pytest.mark.parametrize("level", [-500.0, 4000])
def test_flat_images_beyond_the_usual_ranges(level):
    flat = np.full((24, 36), level)
    assert_close(
        marginals(flat, logits=LOGITS), expected(np.full((24, 36), 255 * (level > 0)), LOGITS)
    )


def test_hard_labels_are_a_unary_of_that_confidence():
    one_hot = np.moveaxis(np.eye(5)[TRUTH], -1, 0)
    wanted = expected(IMAGE, np.log(np.where(one_hot, 0.6, 0.1)))
    assert_close(marginals(labels=TRUTH, confidence=0.6), wanted)


@pytest.mark.parametrize(
    "ids",
    [
        np.array([0, 7, 20, 128, 255], "u1"),
        np.array([-5, -1, 0, 300, 2**40]),
        np.array([0, 1, 2, 3, 2**64 - 1], "u8"),
        np.array([1, 2, 4, 8, 1e6], "f4"),
    ],
)
def test_hard_labels_keep_their_ids_and_dtype(ids):
    noisy = LOGITS.argmax(0)
    result = refine(IMAGE, labels=ids[noisy], params="irn")
    assert result.dtype == ids.dtype
    assert_array_equal(result, ids[refine(IMAGE, labels=noisy, params="irn")])
    assert np.mean(result == ids[TRUTH]) > 0.95


def test_bool_masks_and_a_single_class():
    result = refine(IMAGE, labels=TRUTH == 1, params=SOFT)
    assert result.dtype == bool
    assert np.mean(result == (TRUTH == 1)) > 0.99
    assert np.all(refine(IMAGE, labels=np.full((24, 36), 9)) == 9)
    assert np.all(marginals(labels=np.full((24, 36), 9)) == np.ones((1, 24, 36)))
    assert np.all(refine(IMAGE, labels=np.where(TRUTH == 1, 9, 0), ignore=0) == 9)


def test_full_confidence_keeps_every_given_label():
    noisy = LOGITS.argmax(0)
    assert_array_equal(refine(IMAGE, labels=noisy, confidence=1, params=SOFT), noisy)


@pytest.mark.parametrize(
    "arguments",
    [{"num_labels": 9, "params": NO_CRF}, {"params": Params(0, gaussian_compatibility=[1] * 9)}],
)
def test_row_i_is_id_i_when_the_label_count_is_known(arguments):
    result = marginals(labels=2 * TRUTH, **arguments)
    assert len(result) == 9
    assert_array_equal(result.argmax(0), 2 * TRUTH)


def test_scribbles_fill_the_image_along_its_edges():
    image = np.zeros((40, 400), "u1")
    image[:, 30:] = 200
    scribbles = np.full(image.shape, 255, "u1")
    scribbles[5:35, 20], scribbles[5:35, 50] = 3, 8
    result = refine(image, labels=scribbles, ignore=255, params=Params(5, 2, 1, 20, 5, 10))
    assert_array_equal(result, np.where(image, 8, 3))


def test_undecided_points_take_the_nearest_label_by_spacing():
    scribbles = np.full((9, 9), -1)
    scribbles[0, 4], scribbles[4, 0] = 1, 2
    for spacing, winner in [((1, 2), 1), ((2, 1), 2)]:
        result = refine(
            np.ones((9, 9)), labels=scribbles, ignore=-1, params=NO_CRF, spacing=spacing
        )
        assert result[4, 4] == winner
        assert result.min() == 1


MASK = np.hypot(*np.ogrid[-12:12, -18:18]) < 11


def test_only_masked_points_take_part():
    spoiled = np.where(MASK[..., None], IMAGE, np.nan)
    result = marginals(spoiled, probs=PROBS, mask=255 * MASK)
    assert_close(result[:, MASK], expected(IMAGE, LOGITS, mask=MASK))
    assert_array_equal(result[:, ~MASK], PROBS[:, ~MASK])
    assert_array_equal(refine(spoiled, logits=LOGITS, mask=MASK, params=SOFT), result.argmax(0))


@pytest.mark.parametrize("mask", [MASK, ~MASK, MASK & False])
def test_other_points_come_back_as_they_went_in(mask):
    coarse = LOGITS[:, ::3, ::3]
    unrefined = marginals(logits=coarse, params=NO_CRF)
    assert_close(marginals(logits=coarse, mask=mask)[:, ~mask], unrefined[:, ~mask])
    labels = np.where(LOGITS[0] > 1, 255, TRUTH)
    result = refine(IMAGE, labels=labels, ignore=255, mask=mask)
    assert_array_equal(result[~mask], labels[~mask])
    assert 255 not in result[mask]


@pytest.fixture
def lattices(monkeypatch):
    """The keyword arguments of each lattice that gets built."""
    built, build = [], _engine.Kernel.__init__

    def record(self, grid, **arguments):
        built.append(arguments)
        build(self, grid, **arguments)

    monkeypatch.setattr(_engine.Kernel, "__init__", record)
    return built


def test_uint8_images_are_read_in_place(lattices):
    refine(IMAGE, logits=LOGITS, params=SOFT)
    assert np.shares_memory(lattices[1]["channels"], IMAGE)


def test_a_refiner_builds_each_lattice_once(lattices):
    heavier = replace(SOFT, iterations=6, bilateral_weight=9)
    wanted = [marginals(logits=LOGITS), marginals(labels=TRUTH, params=heavier)]
    lattices.clear()
    refiner = Refiner(IMAGE, SOFT)
    assert_array_equal(refiner.refine(logits=LOGITS, output="probs"), wanted[0])
    assert_array_equal(refiner.refine(labels=TRUTH, output="probs", params=heavier), wanted[1])
    assert len(lattices) == 2


def test_a_refiner_keeps_only_recent_lattices(lattices):
    refiner = Refiner(IMAGE)
    for width in [*range(1, 9), 8, 1]:
        refiner.refine(logits=LOGITS, params=replace(SOFT, bilateral_sxy=width))
    assert len(lattices) == 1 + 8 + 1


def test_a_refiner_is_not_affected_by_a_reused_buffer():
    frame = IMAGE.copy()
    refiner = Refiner(frame, SOFT)
    frame[:] = 0
    assert_array_equal(refiner.refine(logits=LOGITS, output="probs"), marginals(logits=LOGITS))


def test_a_refiner_pickles_after_use():
    image, truth, logits = make_scene(channels=7)
    refiner = Refiner(image, "deeplab", mask=MASK, spacing=(1, 2), value_range=(0, 99))
    before = refiner.refine(logits=logits, output="probs")
    copy = pickle.loads(pickle.dumps(refiner))
    assert copy.shape == truth.shape
    assert_array_equal(copy.refine(logits=logits, output="probs"), before)


def test_threads_share_a_refiner():
    refiner = Refiner(IMAGE)
    jobs = [
        {"logits": np.roll(LOGITS, i), "params": replace(SOFT, bilateral_sxy=3 + i % 7)}
        for i in range(48)
    ]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda job: refiner.refine(output="probs", **job), jobs))
    assert_array_equal(results, [marginals(**job) for job in jobs])


def test_a_sample_is_prepared_once_and_run_many_times():
    sample = {"image": IMAGE, "labels": 2 * TRUTH, "ignore": 4, "truth": TRUTH}
    refiner, prediction = Refiner.from_sample(sample)
    assert prediction.class_ids.tolist() == [0, 2, 6, 8]
    for params in (SOFT, "irn"):
        wanted = refine(IMAGE, labels=2 * TRUTH, ignore=4, params=params)
        assert_array_equal(refiner.run(prediction, params), wanted)
    with pytest.raises(ValueError, match="another Refiner"):
        Refiner(IMAGE).run(prediction)
    with pytest.raises(ValueError, match="ids 0 to 3"):
        refiner.run(prediction, Params(gaussian_compatibility=[1] * 4))
    with pytest.raises(ValueError, match="not 'logit'"):
        Refiner.from_sample({"image": IMAGE, "logit": LOGITS})


def test_a_masked_array_does_not_lose_its_mask_silently():
    image, probs = np.ma.masked_equal([[0, 9], [9, 9]], 0), np.full((2, 2), 0.9)
    with pytest.raises(ValueError, match=r"image is a masked array.*mask="):
        refine(image, probs=probs)
    assert refine(np.ma.array(image.data), probs=probs).all()
