"""Any array, through any entry point, gives a right result or a clear error, and is unchanged."""

import json
import pickle
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from reference import AFTER, NONE, Filter, grid_features, mean_field, mean_field_logits

import pydcrf
from pydcrf import Params, utils
from pydcrf.crfrnn import CrfRnn, high_dim_filter

# An overflow or a lossy cast that NumPy only warns of is a failure too.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


# Shrinking a failure could take longer than a test may.
PHASES = [Phase.explicit, Phase.generate]


def examples(count):
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, phases=PHASES
    )


FLOATS = ["f2", "f4", "f8", "longdouble"]
SIGNED = [*FLOATS, "i1", "i2", "i4", "i8"]
REALS = [*SIGNED, "u1", "u2", "u4", "u8"]
LAYOUTS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "strided": lambda array: array.repeat(2, -1)[..., ::2],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": lambda array: np.ndarray(array.shape, array.dtype, b" " + array.tobytes(), 1),
}
EXTREMES = [np.nan, np.inf, -np.inf, 1e308, -1e308, 3e38, -3e38, 1e20, 65504, -1, 0, 1e-45, 5e-324]

rngs = st.integers(0, 2**32).map(np.random.default_rng)
planes = st.tuples(st.integers(1, 9), st.integers(1, 9))
shapes = planes | st.tuples(*[st.integers(1, 5)] * 3)
label_counts = st.sampled_from([2, 3, 5, 9, 17])
widths = st.sampled_from([0.25, 0.5, 1, 2, 8, 64, 1024])  # These divide exactly in float32.
extremes = st.sampled_from(EXTREMES)


@contextmanager
def forms(data):
    """Gives arrays a drawn dtype and layout, and checks at the end that none was changed."""
    made = []

    def form(values, dtypes=REALS):
        dtype, layout = data.draw(st.tuples(st.sampled_from(dtypes), st.sampled_from([*LAYOUTS])))
        array = LAYOUTS[layout](np.asarray(values).astype(dtype))
        if data.draw(st.booleans()):
            array.flags.writeable = False
        made.append((array, array.copy()))
        return array

    yield form
    for array, original in made:
        np.testing.assert_array_equal(array, original)


def assert_close(found, expected):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


def whole_numbers(rng, shape, labels, channels=3):
    """An image and logits of small whole numbers, which every dtype holds exactly."""
    logits = rng.integers(-3, 4, (labels, *shape))
    logits.flat[0] = -1  # So that they cannot pass for probabilities.
    return rng.integers(2, 30, (*shape, channels)), logits


def refined(image, logits, params):
    shape, potts = logits.shape[1:], -np.eye(len(logits))
    gaussian = Filter(grid_features(shape, params.gaussian_sxy))
    bilateral = Filter(grid_features(shape, params.bilateral_sxy, image, params.bilateral_srgb))
    terms = [
        (gaussian, params.gaussian_weight * potts),
        (bilateral, params.bilateral_weight * potts),
    ]
    flat = logits.reshape(len(logits), -1)
    return mean_field(flat, terms, params.iterations).reshape(logits.shape)


some_params = st.builds(
    Params, st.integers(0, 3), widths, st.integers(-1, 2), widths, widths, st.integers(0, 3)
)


@examples(40)
@given(st.data(), rngs, st.integers(1, 70), st.integers(1, 18), st.integers(1, 7), widths)
def test_densecrf(data, rng, points, labels, dimensions, width):
    unary, features = rng.integers(0, 6, (labels, points)), rng.integers(0, 9, (dimensions, points))
    compat, normalization = rng.integers(-1, 2, (labels, labels)), rng.integers(1, 4)
    with forms(data) as form:
        crf = pydcrf.DenseCRF(np.int64(points), np.uint8(labels))
        crf.setUnaryEnergy(form(unary))
        crf.addPairwiseEnergy(
            form(features / width, FLOATS), form(compat, SIGNED), 1, normalization
        )
        term = Filter(features / width, normalization), (compat + compat.T) / 2
        assert_close(crf.inference(2), mean_field(-unary, [term], 2))


@examples(40)
@given(st.data(), rngs, planes, label_counts, st.integers(1, 5), some_params)
def test_densecrf2d(data, rng, shape, labels, channels, params):
    image, logits = whole_numbers(rng, shape, labels, channels)
    with forms(data) as form:
        crf = pydcrf.DenseCRF2D(*shape[::-1], labels)
        crf.setUnaryEnergy(form(3 - logits.reshape(labels, -1)))
        crf.addPairwiseGaussian(params.gaussian_sxy, params.gaussian_weight)
        crf.addPairwiseBilateral(
            params.bilateral_sxy, params.bilateral_srgb, form(image), params.bilateral_weight
        )
        found = crf.inference(params.iterations).reshape(logits.shape)
        assert_close(found, refined(image, logits, params))


@examples(40)
@given(st.data(), rngs, shapes, label_counts, widths)
def test_utils(data, rng, shape, labels, width):
    image, logits = whole_numbers(rng, shape, labels)
    probs, ids = (logits + 4) / 8, rng.integers(0, labels + 1, shape)
    with forms(data) as form:
        expected = -np.log(probs).reshape(labels, -1)
        assert_close(utils.unary_from_softmax(form(probs, FLOATS)), expected)
        chosen = np.where(ids.ravel() - 1 == np.arange(labels)[:, None], 0.6, 0.4 / (labels - 1))
        expected = -np.log(np.where(ids.ravel() == 0, 1 / labels, chosen))
        assert_close(utils.unary_from_labels(form(ids), labels, 0.6), expected)
        places = np.indices(shape).reshape(len(shape), -1) / width
        assert_close(utils.create_pairwise_gaussian(width, form(shape)), places)
        features = utils.create_pairwise_bilateral(width, 2, form(image), len(shape))
        assert_close(features, np.vstack([places, image.reshape(-1, 3).T / 2]))


def through_refiner(image, params, channel_axis, **arguments):
    refiner = pydcrf.Refiner(image, params, channel_axis=channel_axis)
    return pickle.loads(pickle.dumps(refiner)).refine(**arguments)


def through_many(image, params, output, **arguments):
    return next(pydcrf.refine_many([{"image": image, **arguments}], params, output=output))


def through_tiles(image, **arguments):
    pytest.importorskip("dask.array")
    return pydcrf.refine_tiled(image, tile=6, overlap=9, **arguments).compute(scheduler="sync")


every_refine = pytest.mark.parametrize(
    "refine", [pydcrf.refine, through_refiner, through_many, through_tiles]
)


@every_refine
@examples(25)
@given(st.data(), rngs, shapes, label_counts, st.integers(1, 5), some_params)
def test_refining_scores(refine, data, rng, shape, labels, channels, params):
    image, logits = whole_numbers(rng, shape, labels, channels)
    axis = data.draw(st.integers(-1, len(shape)))
    with forms(data) as form:
        if data.draw(st.booleans()):
            scores = {"logits": form(np.moveaxis(logits, 0, axis), SIGNED)}
        else:
            scores = {"probs": form(np.moveaxis(2.0 ** (logits - 3), 0, axis), FLOATS)}
            logits = logits * np.log(2)
        found = refine(
            form(image), params=params, channel_axis=-1, class_axis=axis, output="probs", **scores
        )
        assert_close(np.moveaxis(found, axis, 0), refined(image, logits, params))


@every_refine
@examples(20)
@given(st.data(), rngs, shapes, some_params)
def test_refining_labels(refine, data, rng, shape, params):
    image, labels = whole_numbers(rng, shape, 1)[0], rng.choice([0, 7, 100], shape)
    ids = np.unique(labels)
    chosen = np.equal.outer(ids, labels)
    expected = refined(image, np.log(np.where(chosen, 0.7, 0.3 / max(len(ids) - 1, 1))), params)
    with forms(data) as form:
        given = form(labels)
        found = refine(form(image), labels=given, params=params, channel_axis=-1, output="labels")
    assert found.dtype == given.dtype.newbyteorder("=")
    assert np.all(expected[np.equal.outer(ids, found)].sum() >= expected.max(0).sum() - 2e-3)


@examples(20)
@given(rngs, st.sampled_from(["f4", "f8"]), st.booleans())
def test_the_scale_of_an_image_does_not_matter(rng, dtype, given_range):
    image, logits = whole_numbers(rng, (6, 7), 3)
    image = (image - 16).astype(dtype)

    def at_scale(scale):
        value_range = (-15 * scale, 15 * scale) if given_range else None
        return pydcrf.refine(image * scale, logits=logits, value_range=value_range, output="probs")

    # The largest scale overflows the dtype in a difference, and the smallest in a reciprocal.
    limits = np.finfo(dtype)
    assert_close(at_scale(2.0 ** (limits.maxexp - 4)), at_scale(1.0))
    if given_range:
        assert_close(at_scale(2.0 ** (limits.minexp - 8)), at_scale(1.0))


@examples(30)
@given(st.data(), rngs, planes, label_counts, st.integers(1, 4), widths, widths, widths)
def test_crfrnn(data, rng, shape, labels, channels, alpha, beta, gamma):
    image, logits = whole_numbers(rng, shape, labels, channels)
    spatial, bilateral = grid_features(shape, gamma), grid_features(shape, alpha, image, beta)
    flat, identity = logits.reshape(labels, -1), np.eye(labels)
    terms = [(Filter(spatial, AFTER), -3 * identity), (Filter(bilateral, AFTER), -5 * identity)]
    with forms(data) as form:
        arrays = form(np.moveaxis(image, -1, 0)), form(logits, SIGNED)
        out, backward = CrfRnn(labels, 1, alpha, beta, gamma).vjp(*arrays)
        assert_close(out.reshape(flat.shape), mean_field_logits(flat, terms, 1))
        assert_close(backward(form(logits, SIGNED))["logits"], backward(logits)["logits"])
        found = high_dim_filter(*arrays[::-1], bilateral=True, theta_alpha=alpha, theta_beta=beta)
        assert_close(found.reshape(flat.shape), Filter(bilateral, NONE)(flat))


@examples(15)
@given(st.data(), rngs, shapes, st.sampled_from([2, 3]))
def test_choosing_parameters(data, rng, shape, labels):
    image, logits = whole_numbers(rng, shape, labels)
    truth = rng.integers(0, labels, shape)
    truth.flat[0] = 1
    plain = {"image": image, "logits": logits, "truth": truth, "class_axis": 0, "spacing": 1}
    with forms(data) as form:
        odd = {**plain, "image": form(image), "logits": form(logits, SIGNED), "truth": form(truth)}
        default = pydcrf.evaluate([odd]).after
        assert default.accuracy == np.mean(
            pydcrf.refine(image, logits=logits, class_axis=0, spacing=1) == truth
        )
        tuned = pydcrf.tune([odd], trials=3, progress=False)
        assert pydcrf.evaluate([plain], tuned).after.miou >= default.miou
        assert pydcrf.fit([odd], passes=2) == pydcrf.fit([plain], passes=2)


def by_class(image, logits, width):
    crf = pydcrf.DenseCRF2D(5, 4, 3)
    crf.setUnaryEnergy(-logits.reshape(3, -1))
    crf.addPairwiseBilateral(3, width, image, 2)
    return crf.inference(2)


def by_utils(image, logits, width):
    crf = pydcrf.DenseCRF(20, 3)
    crf.setUnaryEnergy(utils.unary_from_softmax(logits / 8 + 0.5, 0.9))
    crf.addPairwiseEnergy(utils.create_pairwise_bilateral(width, 3, image, 2), 2)
    return crf.inference(2)


def by_layer(image, logits, width):
    out, backward = CrfRnn(3, 2, width).vjp(np.moveaxis(image, 2, 0), logits)
    return np.concatenate([out, *backward(np.ones(out.shape)).values()], axis=None)


def by_filter(image, logits, width):
    return high_dim_filter(logits, np.moveaxis(image, 2, 0), bilateral=True, theta_beta=width)


def by_logits(image, logits, width):
    params = Params(gaussian_sxy=width)
    return pydcrf.refine(image, logits=logits[:, ::2], params=params, class_axis=0, output="probs")


def by_foreground(image, logits, width):
    return pydcrf.refine(image, logits=logits[0], spacing=width, output="probs")


def by_probs(image, logits, width):
    return pydcrf.refine(image, probs=logits / 8 + 0.5, value_range=(0, width), output="probs")


def by_labels(image, logits, width):
    params = Params(bilateral_weight=width)
    return pydcrf.refine(image, labels=logits[0], ignore=-1, params=params, mask=np.tri(4, 5))


def by_tiles(image, logits, width):
    pytest.importorskip("dask.array")
    params = Params(bilateral_sxy=width)
    return pydcrf.refine_tiled(image, logits=logits, params=params, output="probs").compute()


def by_truth(image, logits, width):
    truth = np.abs(logits[0])  # Beside labels from 0 on, a negative id is an undeclared void.
    sample = {"image": image, "labels": np.eye(4, 5), "truth": truth, "confidence": width / 4}
    return pydcrf.evaluate([sample]).after.miou


def by_fit(image, logits, width):
    sample = {"image": image, "logits": logits, "truth": np.eye(4, 5)}
    params = pydcrf.fit([sample], params=Params(bilateral_weight=width), passes=2)
    return [
        params.gaussian_weight,
        params.bilateral_weight,
        params.temperature,
        *(params.bias or ()),
    ]


every_route = pytest.mark.parametrize(
    "run", [value for name, value in [*vars().items()] if name.startswith("by_")]
)


@every_route
def test_ordinary_values_pass(run):
    assert np.isfinite(run(*whole_numbers(np.random.default_rng(0), (4, 5), 3), 3)).all()


@every_route
@examples(50)
@given(rngs, st.sampled_from(["image", "logits", "width"]), extremes, st.sampled_from([1, 60]))
def test_extreme_values_give_finite_results_or_a_clear_error(run, rng, name, value, count):
    image, logits = whole_numbers(rng, (4, 5), 3)
    arguments = {"image": image.astype(float), "logits": logits.astype(float), "width": 3}
    if name == "width":
        arguments[name] = value
    else:
        arguments[name].flat[:count] = value
    try:
        result = run(**arguments)
    except ValueError as error:
        # Ours, unlike NumPy's own, name an argument or say what to do.
        assert any(words in str(error) for words in ("must", ";", "limit"))
    else:
        # The layer returns logits, where an impossible label stays at -inf.
        impossible = run is by_layer and name == "logits" and value < -1e38
        assert np.all(np.isfinite(result) | (impossible and np.isneginf(result)))
        assert not np.isnan(value)


def test_fit_takes_the_largest_logits():
    image, logits = whole_numbers(np.random.default_rng(0), (4, 5), 3)
    assert np.isfinite(by_fit(image, np.full(logits.shape, 3e38), 3)).all()


@pytest.mark.parametrize("run", [by_class, by_utils, by_logits])
def test_a_palette_image_counts_as_its_colours(run):
    image, logits = whole_numbers(np.random.default_rng(0), (4, 5), 3)
    picture = Image.fromarray(image.astype("u1")).quantize(8)
    assert_close(run(picture, logits, 3), run(np.array(picture.convert("RGB")), logits, 3))
    assert_close(CrfRnn(3)(picture, logits), CrfRnn(3)(picture.convert("RGB"), logits))


@pytest.mark.parametrize(
    ("batch", "shape"), [(1, (5, 6, 8)), (1, (1, 2, 24, 32)), (1, (1, 9, 6, 8)), (4, (4, 21, 6, 8))]
)
def test_a_batch_is_not_taken_for_a_volume(batch, shape):
    with pytest.raises(ValueError, match="looks like a batch"):
        pydcrf.refine(np.zeros((batch, 24, 32, 3)), logits=np.zeros(shape))


def test_a_mask_is_not_learned_with_its_foreground_as_void():
    image, logits = whole_numbers(np.random.default_rng(0), (4, 5), 2)
    truth = 255 * np.tri(4, 5)
    with pytest.raises(ValueError, match="void=None"):
        pydcrf.fit([{"image": image, "logits": logits, "truth": truth}])
    crf = pydcrf.DenseCRF2D(5, 4, 2)
    crf.addPairwiseGaussian(1, 1)
    with pytest.raises(ValueError, match="void=None"):
        pydcrf.fit_model(crf, truth)


@pytest.mark.parametrize("run", [pydcrf.evaluate, pydcrf.tune, pydcrf.fit])
@pytest.mark.parametrize(("given_id", "true_id"), [(1, 255), (255, 1)])
def test_masks_that_spell_the_foreground_differently_are_refused(run, given_id, true_id):
    mask = np.tri(4, 5)
    with pytest.raises(ValueError, match=f"{given_id} in labels but {true_id} in truth"):
        run([{"image": mask, "labels": given_id * mask, "truth": true_id * mask}], void=None)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | extremes | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A parameter file's path and its first content."""
    path = tmp_path_factory.mktemp("params") / "params.json"
    Params(bilateral_compatibility=-np.eye(2)).save(path)
    return path, path.read_bytes()


@examples(200)
@given(st.data())
def test_a_damaged_parameter_file_loads_soundly_or_is_named(saved, data):
    path, content = saved
    if data.draw(st.booleans()):
        document = json.loads(content)
        key = data.draw(st.sampled_from([*document, "adaptive"]))
        path.write_text(json.dumps({**document, key: data.draw(json_values)}))
    else:
        place = data.draw(st.integers(0, len(content)))
        path.write_bytes(content[:place] + data.draw(st.binary(max_size=3)) + content[place + 1 :])
    try:
        params = Params.load(path)
    except ValueError as error:
        assert path.name in str(error)
    else:
        params.save(path)
        assert Params.load(path) == params
        assert np.isfinite(params.cost("bilateral", params.num_labels or 2)).all()
