import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from crfrnn_cases import (
    GRADIENT_NAMES,
    RECORDED,
    assert_near,
    assert_same_results,
    counting_lattices,
    random_case,
    recorded_case,
)
from numpy.testing import assert_array_equal
from PIL import Image

from pydcrf.crfrnn import WEIGHT_NAMES, CrfRnn, high_dim_filter


def reference_filters(image, settings, normalization):
    shape = image.shape[1:]
    spatial = reference.grid_features(shape, settings["theta_gamma"])
    bilateral = reference.grid_features(
        shape, settings["theta_alpha"], np.moveaxis(image, 0, -1), settings["theta_beta"]
    )
    return [reference.Filter(features, normalization) for features in (spatial, bilateral)]


def reference_layer(case):
    """The first item's output in float64, as a function of its logits and the matrices."""
    filters = reference_filters(case.image[0], case.settings, reference.AFTER)

    def layer(logits, spatial, bilateral, compatibility):
        if len(compatibility) == 1:  # A foreground, against a background of zero.
            matrices = (matrix * np.eye(2) for matrix in (spatial, bilateral, compatibility))
            both = layer(np.concatenate([0 * logits, logits], axis=1), *matrices)
            return both[:, 1:] - both[:, :1]
        terms = list(
            zip(filters, (-compatibility @ spatial, -compatibility @ bilateral), strict=True)
        )
        rows = logits.reshape(len(compatibility), -1)
        steps = case.settings["num_iterations"]
        return reference.mean_field_logits(rows, terms, steps).reshape(logits.shape)

    return layer


@pytest.mark.parametrize("name", RECORDED)
def test_matches_the_recorded_layer(data_dir, name):
    case, expected = recorded_case(data_dir, name)
    assert_same_results(case.numpy_results(), expected)
    if "default" in name:
        fresh = CrfRnn(case.num_labels, case.settings["num_iterations"])
        assert_near(fresh(case.image, case.logits), expected["output"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"channels": 1},
        {"channels": 7},
        {"shape": (4, 5, 6), "channels": 2},
        {"shape": (1, 1)},
        {"shape": (1, 9)},
        {"shape": (35, 41), "labels": 9},
        {"labels": 1},
        {"iterations": 1},
        {"iterations": 0},
    ],
    ids=str,
)
def test_output_and_gradients_match_finite_differences_of_the_model(options):
    case = random_case(batch=1, **options)
    model, results = reference_layer(case), case.numpy_results()
    point = [value.astype("f8") for value in (case.logits, *case.weights.values())]
    assert_near(results["output"], model(*point))
    rng, step = np.random.default_rng(1), 1e-6
    for index, name in enumerate(GRADIENT_NAMES):
        direction = rng.normal(size=point[index].shape)
        up, down = list(point), list(point)
        up[index], down[index] = point[index] + step * direction, point[index] - step * direction
        slope = np.vdot(case.grad, model(*up) - model(*down)) / (2 * step)
        scale = float(np.linalg.norm(results[name]))  # The slope along a typical direction.
        assert np.vdot(results[name], direction) == pytest.approx(slope, abs=1e-3 * scale), name


def test_one_logit_is_a_foreground():
    case = random_case(labels=1)
    case.logits[0, 0, :2] = -np.inf
    both = CrfRnn(2)(case.image, np.concatenate([np.zeros_like(case.logits), case.logits], axis=1))
    np.testing.assert_allclose(CrfRnn(1)(case.image, case.logits), np.diff(both, axis=1), atol=1e-5)


def test_a_batch_equals_its_items_alone():
    case = random_case(batch=3)
    layer, together = case.numpy_layer(), case.numpy_results()
    sums = dict.fromkeys(WEIGHT_NAMES, 0)
    for i in range(3):
        output, backward = layer.vjp(case.image[i], case.logits[i])
        gradients = backward(case.grad[i])
        assert_array_equal(output, together["output"][i])
        assert_array_equal(gradients["logits"], together["logits"][i])
        sums = {name: sums[name] + gradients[name] for name in sums}
    for name in WEIGHT_NAMES:
        assert_near(together[name], sums[name], 1e-6)


def test_a_batch_shares_its_spatial_lattice_and_backward_builds_none():
    with counting_lattices() as built:
        random_case(batch=3).numpy_results()
    assert built.call_count == 1 + 3


def test_size_and_settings_may_change_between_calls():
    layer = random_case().numpy_layer()
    for shape, iterations in [((5, 9), 1), ((9, 5), 4), ((3, 4, 5), 2)]:
        case = random_case(shape, iterations=iterations)
        layer.num_iterations = iterations
        assert_near(layer(case.image, case.logits), case.numpy_results()["output"])


def test_backward_is_repeatable_and_ignores_later_changes():
    case = random_case()
    expected, layer = case.numpy_results(), case.numpy_layer()
    output, backward = layer.vjp(case.image, case.logits)
    for array in (output, case.image, case.logits, layer.compatibility_matrix):
        array[...] = 1
    for _ in range(2):
        for name, gradient in backward(case.grad).items():
            assert_array_equal(gradient, expected[name], strict=True)


def test_same_bits_from_any_thread_count_and_from_many_callers():
    case = random_case((50, 60))
    expected = case.numpy_layer(threads=1)(case.image, case.logits)
    layer = pickle.loads(pickle.dumps(case.numpy_layer(threads=3)))
    with ThreadPoolExecutor(4) as pool:
        for output in pool.map(layer, [case.image] * 4, [case.logits] * 4):
            assert_array_equal(output, expected)


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda a, dtype=dtype: a.astype(dtype)
            for dtype in ("u1", ">u2", "i8", "f2", ">f4", "f8")
        ),
        np.asfortranarray,
        lambda a: a[..., ::-1].copy()[..., ::-1],
        lambda a: np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1),
        read_only,
        np.ndarray.tolist,
    ],
)
def test_any_dtype_and_layout_gives_the_same_bits(convert):
    case = random_case()
    case = case._replace(logits=np.abs(case.logits * 2).round(), grad=np.abs(case.grad).round())
    expected = case.numpy_results()
    output, backward = case.numpy_layer().vjp(convert(case.image), convert(case.logits))
    for name, value in {"output": output, **backward(convert(case.grad))}.items():
        assert_array_equal(value, expected[name], strict=True)


def test_pillow_grey_and_boolean_images():
    case = random_case()
    layer, image, logits = case.numpy_layer(), case.image[0].astype("u1"), case.logits[0]
    for given, planes in [
        (Image.fromarray(image.transpose(1, 2, 0)), image),
        (Image.fromarray(image[0]), image[:1]),
        (image[0], image[:1]),
        (image > 99, (image > 99).astype("f4")),
    ]:
        assert_array_equal(layer(given, logits), layer(planes, logits))


def test_numpy_scalars_as_settings_and_inputs_left_unchanged():
    case, untouched = random_case(), random_case()
    layer = CrfRnn(np.int64(4), np.uint8(3), np.float32(8), np.array(40), np.float16(2))
    layer.import_weights(case.weights, "torch")
    output, backward = layer.vjp(case.image, case.logits)
    backward(case.grad)
    assert_array_equal(output, untouched.numpy_results()["output"])
    for name in ("image", "logits", "grad"):
        assert_array_equal(getattr(case, name), getattr(untouched, name))


def test_minus_infinity_makes_a_label_impossible():
    case = random_case()
    case.logits[0, 1, :4] = -1e4
    expected = case.numpy_results()
    impossible = case.logits == -1e4
    case.logits[impossible] = -np.inf
    actual = case.numpy_results()
    assert_array_equal(np.isneginf(actual["output"]), impossible)
    actual["output"][impossible] = expected["output"][impossible] = 0
    assert_same_results(actual, expected)


@pytest.mark.parametrize(
    ("image", "logits", "message"),
    [
        ((2, 4, 5, 6), (2, 3, 5, 6), "arguments look swapped"),
        ((5, 6, 3), (4, 5, 6), "channel axis looks last"),
        ((2, 3, 5, 6), (2, 5, 6, 4), "class axis looks last"),
        ((2, 5, 6, 3), (2, 5, 6, 4), "class axis looks last"),
        ((2, 3, 6, 5), (2, 4, 5, 6), "width and height look swapped"),
        ((1, 7, 5, 6), (4, 7, 5, 6), "a volume needs a batch axis"),
        ((3, 5, 6), (1, 4, 5, 6), "lacks a batch"),
        ((2, 5, 6), (2, 4, 5, 6), "needs a channel axis"),
        ((2, 3, 10, 12), (2, 4, 5, 6), "resize the scores"),
        ((1, 3, 5, 6), (2, 4, 5, 6), "they must be"),
        ((2, 3, 5, 6), (2, 7, 5, 6), r"\(B, 4, H, W\)"),
        ((2, 3, 0, 6), (2, 4, 0, 6), "at least 1"),
        ((), (), "they must be"),
    ],
)
def test_wrong_shapes_are_explained(image, logits, message):
    with pytest.raises(ValueError, match=message) as caught:
        CrfRnn(4)(np.zeros(image), np.zeros(logits))
    assert f"{image} and logits has shape {logits}" in str(caught.value)


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("image", (1, 2, 3, 4), np.nan, r"image holds nan at index \(1, 2, 3, 4\)"),
        ("image", (0, 0, 1, 1), np.inf, r"image holds inf at index \(0, 0, 1, 1\)"),
        ("image", (0, 0, 1, 1), 1e20, "theta_beta.*limit"),
        ("logits", (1, 2, 3, 4), np.nan, r"logits\[1\] holds nan at index \(2, 3, 4\)"),
        ("logits", (0, 2, 3, 4), np.inf, r"logits\[0\] holds inf"),
        ("logits", np.s_[1, :, 3, 4], -np.inf, r"every label impossible at point \(3, 4\)"),
        ("grad", (1, 2, 3, 4), np.nan, r"grad holds nan at index \(1, 2, 3, 4\)"),
    ],
)
def test_bad_values_are_located(name, place, value, message):
    case = random_case()
    getattr(case, name)[place] = value
    with pytest.raises(ValueError, match=message):
        case.numpy_results()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("num_labels", value) for value in (0, 70_000, 2.5, "3")),
        ("num_iterations", -1),
        ("theta_alpha", 0),
        ("theta_beta", np.nan),
        ("theta_gamma", -3),
        ("theta_gamma", (1, 2)),
        ("threads", 0),
    ],
)
def test_bad_settings_are_named_when_given_and_when_assigned(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        CrfRnn(**{"num_labels": 4, name: value})
    case, layer = random_case(), CrfRnn(4)
    setattr(layer, name, value)
    with pytest.raises((TypeError, ValueError), match=name):
        layer(case.image, case.logits)


def test_other_bad_input():
    case = random_case()
    layer = case.numpy_layer()
    with pytest.raises(ValueError, match=r"theta_gamma.*limit"):
        case.numpy_layer(theta_gamma=1e-9)(case.image, case.logits)
    with pytest.raises(TypeError, match="logits must be an array of real numbers"):
        layer(case.image, case.logits + 0j)
    with pytest.raises(ValueError, match=r"grad has shape \(4, 11, 14\).*\(2, 4, 11, 14\)"):
        layer.vjp(case.image, case.logits)[1](case.grad[0])
    with pytest.raises(ValueError, match="refine_tiled"):
        layer(*(np.broadcast_to(0, (n, 50_000, 50_000)) for n in (3, 4)))
    layer.bilateral_ker_weights[1, 2] = np.nan
    with pytest.raises(ValueError, match=r"bilateral_ker_weights holds nan at index \(1, 2\)"):
        layer(case.image, case.logits)


@pytest.mark.parametrize("shape", [(11, 14), (4, 5, 6)])
@pytest.mark.parametrize("bilateral", [False, True])
def test_high_dim_filter_is_the_plain_filter_and_its_transpose(bilateral, shape):
    case = random_case(shape)
    widths = {name: value for name, value in case.settings.items() if "theta" in name}
    forward, back = (
        high_dim_filter(case.logits, case.image, bilateral=bilateral, transpose=flag, **widths)
        for flag in (False, True)
    )
    for i, image in enumerate(case.image):
        kernel = reference_filters(image, widths, reference.NONE)[bilateral]
        transposed, rows = kernel(np.eye(image[0].size)), case.logits[i].reshape(4, -1)
        assert_near(forward[i].reshape(4, -1), rows @ transposed)
        assert_near(back[i].reshape(4, -1), rows @ transposed.T)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "holds nan at"), (3e38, "the limit")])
def test_high_dim_filter_refuses_values_that_it_cannot_sum(value, message):
    with pytest.raises(ValueError, match=message):
        high_dim_filter(np.full((2, 5, 6), value), np.zeros((3, 5, 6)), bilateral=True)


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_a_missing_framework_is_named_with_its_command(framework):
    code = (
        f"import sys; sys.modules['{framework}'] = None; import pydcrf.crfrnn, pydcrf.{framework}"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install {framework}" in result.stderr.splitlines()[-1]
