import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pydcrf
from pydcrf import CONST_KERNEL, DIAG_KERNEL, FULL_KERNEL, Params, evaluate, fit, fit_model
from pydcrf.learning.compatibility import COMPATS, sample_problem, with_compats
from pydcrf.learning.descent import Regularized
from pydcrf.learning.losses import LOSSES, choose_loss
from pydcrf.learning.models import model_problem

L = 4
START = Params(3, 1.5, 0.5, 6, 30, 0.5)


def scene(seed, size=24):
    """Coloured blocks, with noisy logits that underrate class 2. Class 3 never occurs."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 3, (size // 6, size // 6)).repeat(6, 0).repeat(6, 1)
    image = (np.eye(3)[truth] * 60 + rng.integers(0, 60, (size, size, 3))).astype(np.uint8)
    logits = rng.normal(0, 1, (L, size, size)) + np.moveaxis(np.eye(L)[truth], -1, 0)
    logits[2] -= 1
    truth[rng.random(truth.shape) < 0.1] = 255
    return {"image": image, "logits": logits, "truth": truth}


def hard(sample, ids=range(L)):
    table = np.full(256, 255)
    table[:L] = ids
    labels, truth = table[sample["logits"].argmax(axis=0)], table[sample["truth"]]
    return {"image": sample["image"], "labels": labels, "truth": truth}


TRAINING, HELD_OUT = [scene(0), scene(1, 30)], [scene(2), scene(3)]


def assert_gradient(function, x, direction, step, rel):
    slope = (function(x + step * direction)[0] - function(x - step * direction)[0]) / (2 * step)
    assert abs(slope) > 1e-4
    assert function(x)[1] @ direction == pytest.approx(slope, rel=rel)


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_are_those_of_the_refined_marginals(loss):
    objective, unknowns, start = sample_problem(
        TRAINING, "matrix", START, choose_loss(loss, 0.5), 255, None
    )
    function = Regularized(objective, unknowns, 0)
    x = np.random.default_rng(0).normal(0, 0.2, function.size)
    params = with_compats(start, function.values(x))
    probs = [
        pydcrf.refine(s["image"], logits=s["logits"], params=params, output="probs")
        for s in TRAINING
    ]
    truth = np.concatenate([sample["truth"].ravel() for sample in TRAINING])
    q = np.hstack([p.reshape(L, -1) for p in probs])[:3, truth != 255]
    one_hot = np.eye(3)[:, truth[truth != 255]]
    weights = one_hot.sum(1) ** -0.5 @ one_hot
    expected = {
        "likelihood": np.average(-np.log((q * one_hot).sum(0)), weights=weights),
        "hamming": np.average(1 - (q * one_hot).sum(0), weights=weights),
        "iou": 1 - np.mean((q * one_hot).sum(1) / (q + one_hot - q * one_hot).sum(1)),
    }
    assert function(x)[0] == pytest.approx(expected[loss], rel=1e-4)


@pytest.mark.parametrize("compat", COMPATS)
@pytest.mark.parametrize("loss", LOSSES)
def test_compat_gradients(loss, compat):
    masked = {**TRAINING[1], "mask": TRAINING[1]["image"][..., 0] < 100}
    samples = [TRAINING[0], masked, hard(HELD_OUT[0], [0, 2, 2, 3])]
    objective, unknowns, _ = sample_problem(
        samples, compat, START, choose_loss(loss, 0.5), 255, None
    )
    function = Regularized(objective, unknowns, 0.01)
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.2, function.size)
    for direction in rng.normal(0, 1, (3, function.size)):
        assert_gradient(function, x, direction, 3e-3, rel=5e-3)


def point_model(seed, compat=2.0, kernel=CONST_KERNEL, points=600, **options):
    """Three stripes along the first feature; the second is noise."""
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1.5, 1.5, (2, points))
    truth = np.digitize(features[0], [-0.5, 0.5])
    clues = np.vstack([np.eye(3)[:, truth] + rng.normal(0, 1, (3, points)), np.ones(points)])
    model = pydcrf.DenseCRF(points, 3)
    model.setUnary(pydcrf.LogisticUnary(-0.5 * np.eye(3, 4), clues))
    model.addPairwiseEnergy(features, compat, kernel, **options)
    return model, truth


def assert_model_gradients(models, truths, loss, spread=0.1):
    """Check each learned array alone, since a large gradient would hide a wrong small one."""
    objective, unknowns = model_problem(models, truths, 2, choose_loss(loss, 0.5), 255)
    function = Regularized(objective, unknowns, 0)
    rng = np.random.default_rng(2)
    x = rng.normal(0, spread, function.size)
    owners = np.repeat(np.arange(len(unknowns)), [unknown.basis.shape[1] for unknown in unknowns])
    for index, unknown in enumerate(unknowns):
        if unknown.basis.count_nonzero():
            direction = rng.normal(0, 1, function.size) * (owners == index)
            assert_gradient(function, x, direction, 2e-3, rel=2e-2)


@pytest.mark.parametrize("normalization", pydcrf.NormalizationType)
@pytest.mark.parametrize(
    ("compat", "kernel", "loss"),
    [
        (2, DIAG_KERNEL, "iou"),
        ([-1, -2, -3], FULL_KERNEL, "hamming"),
        ([[-2, 1, 0], [0, -2, 0], [2, 1, -1]], FULL_KERNEL, "likelihood"),
    ],
)
def test_model_gradients(compat, kernel, loss, normalization):
    if normalization == pydcrf.NO_NORMALIZATION:  # Or the sum over many points saturates Q.
        compat = np.divide(compat, 50)
    model, truth = point_model(0, compat, kernel, points=150, normalization=normalization)
    assert_model_gradients(model, truth, loss, spread=0.01)


def image_model(sample, kernel=DIAG_KERNEL):
    height, width = sample["truth"].shape
    model = pydcrf.DenseCRF2D(width, height, L)
    model.setUnaryEnergy(-sample["logits"].reshape(L, -1))
    model.addPairwiseGaussian((5, 7), 1, CONST_KERNEL)
    model.addPairwiseBilateral((12, 9), 50, sample["image"][..., 0], 2, kernel)
    return model


def test_image_model_gradients():
    models = [image_model(sample, FULL_KERNEL) for sample in TRAINING]
    assert_model_gradients(models, [sample["truth"] for sample in TRAINING], "likelihood")


@pytest.mark.parametrize(("compat", "rank"), [("potts", 0), ("diagonal", 1), ("matrix", 2)])
@pytest.mark.parametrize("loss", LOSSES)
def test_fit_helps_on_other_images(loss, compat, rank, tmp_path):
    params = fit(iter(TRAINING), compat, params=START, loss=loss, passes=12)
    assert evaluate(HELD_OUT, params).after.miou > evaluate(HELD_OUT, START).after.miou + 0.03
    learned = np.array(params.bilateral_compatibility)
    assert learned.ndim == rank
    assert_array_equal(learned, learned.T)
    params.save(tmp_path / "params.json")
    assert Params.load(tmp_path / "params.json") == params


def test_defaults_learn_a_bias_that_potts_cannot():
    matrix, potts = (evaluate(HELD_OUT, fit(TRAINING, *kind)).after for kind in ([], ["potts"]))
    assert matrix.per_class[2].iou > potts.per_class[2].iou + 0.05


def test_the_result_does_not_depend_on_the_threads():
    samples = [scene(0, 120)]
    assert fit(samples, passes=4, threads=1) == fit(samples, passes=4, threads=2)


def test_the_regulariser_holds_the_weights_back():
    free, held = (fit(TRAINING, "potts", params=START, regularization=r) for r in (0, 10))
    assert held.bilateral_weight == pytest.approx(START.bilateral_weight, abs=0.02)
    assert free.bilateral_weight > 1


def test_the_start_is_kept_where_nothing_is_learned():
    start = replace(START, gaussian_weight=0, bilateral_compatibility=[-1, -2, -3, -4])
    with pytest.warns(UserWarning, match="time_budget"):
        params = fit(TRAINING, params=start, time_budget=0)
    assert params == replace(start, bilateral_compatibility=np.diag([-1, -2, -3, -4]))


def test_hard_labels_keep_their_ids():
    samples = [hard(TRAINING[0], [0, 2, 5, 0]), hard(TRAINING[1], [0, 2, 2, 0])]
    params = fit(samples, params=START, passes=10)
    assert params.num_labels == 6
    assert evaluate(samples, params).after.miou > evaluate(samples, START).after.miou + 0.03
    sparse_ids = [hard(sample, [-7, 1000, 90_000, 3]) for sample in TRAINING]
    assert fit(sparse_ids, "potts", params=START, passes=5).bilateral_weight > 1


@pytest.mark.parametrize("loss", LOSSES)
def test_a_true_label_that_is_impossible(loss):
    sample = scene(0)
    sample["logits"][0, :12] = -np.inf
    params = fit([sample], params=START, loss=loss, passes=8)
    assert evaluate([sample], params).after.miou > evaluate([sample], START).after.miou


def test_memory_holds_one_image_at_a_time():
    sample = scene(0, 120)
    peaks = []
    for count in (1, 1, 6):  # The first run pays for the imports.
        tracemalloc.start()
        fit([sample] * count, passes=4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.15 * peaks[1]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "empty"),
        (TRAINING[0], {}, "not one dict"),
        (TRAINING, {"compat": "full"}, "'potts', 'diagonal', 'matrix', not 'full'"),
        (TRAINING, {"loss": "dice"}, "'iou'.*not 'dice'"),
        (TRAINING, {"regularization": -1}, "regularization.*-1"),
        (TRAINING, {"balance": 2}, "balance.*not 2"),
        (TRAINING, {"passes": 0}, "passes"),
        (TRAINING, {"time_budget": np.nan}, "time_budget"),
        (TRAINING, {"void": None}, "sample 0: truth holds 255"),
        (TRAINING, {"params": Params(iterations=0)}, "no term to learn"),
        (TRAINING, {"params": Params(bilateral_compatibility=[1, 2])}, "learned for 2 labels"),
        ([{**TRAINING[0], "truth": np.full((24, 24), 255)}], {}, "void"),
        ([scene(0), {**scene(1), "logits": scene(1)["logits"][:3]}], {}, "sample 1 has 3 labels"),
    ],
)
def test_fit_names_mistakes(samples, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(samples, **options)


@pytest.mark.parametrize("kernel", pydcrf.KernelType)
def test_fit_model_learns_what_the_kernel_names(kernel):
    models, truths = zip(*(point_model(seed, kernel=kernel) for seed in range(10, 14)), strict=True)
    before = models[0].inference(5)
    learned = pickle.loads(pickle.dumps(fit_model(models, truths)))
    assert_array_equal(models[0].inference(5), before)
    changed = learned.feature_maps[0] != np.eye(2)
    assert_array_equal(changed, [np.zeros((2, 2)), np.eye(2), np.ones((2, 2))][kernel])
    if kernel != CONST_KERNEL:
        assert learned.feature_maps[0][0, 0] > 2 * abs(learned.feature_maps[0][1, 1])
    other, truth = point_model(1)
    fitted = learned.apply(other)
    assert np.mean(fitted.map(5) == truth) > np.mean(other.map(5) == truth) + 0.05
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).inference(5), fitted.inference(5))


def test_a_logistic_unary_alone_is_logistic_regression_at_any_scale():
    rng = np.random.default_rng(0)
    features = rng.normal(0, 1, (2, 20_000)) * [[1000], [0.001]]
    true_weights = np.array([0.002, -1000])
    truth = rng.random(20_000) < 1 / (1 + np.exp(-true_weights @ features))
    model = pydcrf.DenseCRF(20_000, 2)
    model.setUnaryEnergy(np.zeros((2, 2)), features)
    weights = fit_model(model, truth, regularization=0).unary_weights
    assert_allclose(weights[0] - weights[1], true_weights, rtol=0.05)


def test_fit_model_on_images():
    learned = fit_model(map(image_model, TRAINING), [s["truth"] for s in TRAINING], passes=15)
    assert learned.unary_weights is None
    model, truth = image_model(HELD_OUT[0]), HELD_OUT[0]["truth"].ravel()
    assert np.mean(learned.apply(model).map(5) == truth) > np.mean(model.map(5) == truth) + 0.03


def test_fit_model_names_mistakes():
    (model, truth), image = point_model(0), image_model(TRAINING[0])
    for arguments, message in [
        (([model], [truth, truth]), "1 models and 2 truths"),
        (([truth], [truth]), "must be a DenseCRF"),
        ((model, truth[1:]), r"truth has shape \(599,\).*\(600,\)"),
        ((model, truth + 1), "truth holds 3"),
        (([model, image], [truth, TRAINING[0]["truth"]]), "sample 1.*same way"),
        ((pydcrf.DenseCRF(600, 3), truth), "nothing to learn"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fit_model(*arguments)
    with pytest.raises(ValueError, match="same way"):
        fit_model(model, truth).apply(image)
