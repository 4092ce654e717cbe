import itertools
import pickle
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from synthetic import disc_samples, one_hot, paint

import pydcrf
from pydcrf import CONST_KERNEL, DIAG_KERNEL, FULL_KERNEL, Params, evaluate, fit, fit_model
from pydcrf.learning import descent, fitting, sample_problem
from pydcrf.learning.descent import Descent, Regularized
from pydcrf.learning.losses import LOSSES, choose_loss
from pydcrf.learning.models import model_problem
from pydcrf.learning.sample_problem import COMPATS, SampleProblem
from pydcrf.tuning import search
from pydcrf.tuning.metrics import near_boundaries
from pydcrf.tuning.study import Study

L = 4
START = Params(3, 1.5, 0.5, 6, 30, 0.5)
CONTRAST = replace(START, bilateral_weight=1.5, bilateral_contrast=0.6, temperature=1.3)


def biased(seed, size=24):
    """A sample whose logits underrate class 2. Class 3 never occurs."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 3, (size // 6, size // 6)).repeat(6, 0).repeat(6, 1)
    image = paint(truth, 30 + 60 * np.eye(3), 17, rng)
    logits = one_hot(truth, L) + rng.normal(size=(L, size, size))
    logits[2] -= 1
    truth[rng.random(truth.shape) < 0.1] = 255
    return {"image": image, "logits": logits, "truth": truth}


def hard(sample, ids=range(L)):
    table = np.full(256, 255)
    table[:L] = ids
    labels, truth = table[sample["logits"].argmax(axis=0)], table[sample["truth"]]
    return {"image": sample["image"], "labels": labels, "truth": truth}


TRAINING, HELD_OUT = [biased(0), biased(1, 30)], [biased(2), biased(3)]


def assert_gradient(function, x, direction, step, rel):
    slope = (function(x + step * direction)[0] - function(x - step * direction)[0]) / (2 * step)
    assert abs(slope) > 1e-4
    assert function(x)[1] @ direction == pytest.approx(slope, rel=rel)


def assert_each_gradient(objective, unknowns, spread, step, rel):
    """Check each learned array alone, since a large gradient would hide a wrong small one."""
    function = Regularized(objective, unknowns, 0)
    rng = np.random.default_rng(2)
    x = rng.normal(0, spread, function.size)
    owners = np.repeat(np.arange(len(unknowns)), [unknown.basis.shape[1] for unknown in unknowns])
    for index, unknown in enumerate(unknowns):
        if unknown.basis.count_nonzero():
            direction = rng.normal(0, 1, function.size) * (owners == index)
            assert_gradient(function, x, direction, step, rel)


def problem_of(samples, start, compat, loss):
    study = Study(samples, start, held_out=0, seed=0, time_budget=None, void=255, threads=None)
    return SampleProblem(study, start, compat, True, choose_loss(loss, 0.5))


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_are_those_of_the_refined_marginals(loss):
    problem = problem_of(TRAINING, CONTRAST, "matrix", loss)
    function = Regularized(problem.objective, problem.unknowns, 0)
    x = np.random.default_rng(0).normal(0, 0.2, function.size)
    params = problem.params(function.values(x))
    probs = [
        pydcrf.refine(s["image"], logits=s["logits"], params=params, output="probs")
        for s in TRAINING
    ]
    truth = np.concatenate([sample["truth"].ravel() for sample in TRAINING])
    edges = np.concatenate([near_boundaries(sample["truth"]).ravel() for sample in TRAINING])
    q = np.hstack([p.reshape(L, -1) for p in probs])[:3, truth != 255]
    if loss == "both":
        q = q**4 / np.sum(q**4, axis=0)
    one_hot = np.eye(3)[:, truth[truth != 255]]
    weights, right = one_hot.sum(1) ** -0.5 @ one_hot, (q * one_hot).sum(0)
    iou = np.mean((q * one_hot).sum(1) / (q + one_hot - q * one_hot).sum(1))
    expected = {
        "likelihood": np.average(-np.log(right), weights=weights),
        "hamming": np.average(1 - right, weights=weights),
        "iou": 1 - iou,
        "both": 1 - iou + 0.7 * np.mean(1 - right[edges[truth != 255]]),
    }
    assert function(x)[0] == pytest.approx(expected[loss], rel=1e-4)


@pytest.mark.parametrize("compat", COMPATS)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_gradients_of_temperature_bias_contrast_and_compats(loss, compat):
    masked = {**TRAINING[1], "mask": TRAINING[1]["image"][..., 0] < 100}
    samples = [TRAINING[0], masked, hard(HELD_OUT[0], [0, 2, 2, 3])]
    problem = problem_of(samples, CONTRAST, compat, loss)
    assert [bool(unknown.basis.count_nonzero()) for unknown in problem.unknowns] == [True] * 5
    assert_each_gradient(problem.objective, problem.unknowns, 0.2, 1e-2, rel=5e-3)


@pytest.mark.parametrize("kind", ["logits", "probs", "foreground"])
@pytest.mark.parametrize("cell_size", [1, 3])
def test_the_gradients_with_coarse_scores_on_cells(kind, cell_size, monkeypatch):
    """Unlike the others, these scenes have points that are far from any boundary."""
    monkeypatch.setattr(sample_problem, "_MOST_VALUES", 1 if cell_size > 1 else 10**9)
    samples = disc_samples(2, noise=12)
    for sample in samples:
        logits = sample.pop("logits")
        if kind == "probs":
            sample["probs"] = np.exp(logits) / np.exp(logits).sum(axis=0)
        elif kind == "foreground":
            sample.update(logits=logits[1] - logits[0], truth=sample["truth"] == 1)
        else:
            sample["logits"] = logits
    problem = problem_of(samples, replace(CONTRAST, channels="balanced"), "potts", "both")
    assert problem.objective.tallies.sum() == 2 * 72 * 96 / cell_size**2
    assert_each_gradient(problem.objective, problem.unknowns, 0.2, 1e-2, rel=5e-3)


def test_the_gradients_without_a_gaussian_term():
    problem = problem_of(TRAINING, replace(CONTRAST, gaussian_weight=0), "diagonal", "both")
    assert_each_gradient(problem.objective, problem.unknowns, 0.2, 1e-2, rel=5e-3)


def test_the_gradient_of_the_regulariser():
    problem = problem_of(TRAINING, CONTRAST, "diagonal", "both")
    function = Regularized(problem.objective, problem.unknowns, 0.5)
    x, direction = np.random.default_rng(1).normal(0, 0.3, (2, function.size))
    assert_gradient(function, x, direction, 1e-2, rel=5e-3)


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
    problem = model_problem(models, truths, 2, choose_loss(loss, 0.5), 255)
    assert_each_gradient(*problem, spread, 2e-3, rel=2e-2)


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
    assert (params.bias is None) == (compat == "potts")
    assert (params.iterations, params.bilateral_sxy, params.bilateral_srgb) == (3, 6, 30)
    params.save(tmp_path / "params.json")
    assert Params.load(tmp_path / "params.json") == params


def test_defaults_learn_a_bias_that_potts_cannot():
    params, potts = (
        fit(TRAINING, kind, params=START, regularization=0.05) for kind in (None, "potts")
    )
    assert params.bias[2] > max(params.bias[:2])
    biased, plain = (evaluate(HELD_OUT, setting).after for setting in (params, potts))
    assert biased.per_class[2].iou > plain.per_class[2].iou + 0.05


def test_timid_scores_get_a_low_temperature():
    samples = [{**sample, "logits": sample["logits"] / 5} for sample in TRAINING]
    assert fit(samples, params=START, loss="likelihood").temperature < 0.7


def test_fit_learns_the_widths_and_the_contrast_and_keeps_the_edges():
    samples = [{**s, "logits": np.roll(s["logits"], 1, 2)} for s in disc_samples(5, noise=70)]
    default = replace(pydcrf.DEFAULT, bilateral_sxy=0.25)
    params = fit(samples[:3], params=default, passes=4)
    assert np.mean(params.bilateral_sxy) > default.bilateral_sxy
    assert params.bilateral_contrast != default.bilateral_contrast
    fitted, usual = evaluate(samples[3:], params), evaluate(samples[3:], default)
    assert all(fitted.gain(name) > usual.gain(name) for name in ("miou", "boundary_accuracy"))


def test_a_colour_width_that_is_given_is_not_searched():
    samples = disc_samples(1, noise=70)
    with mock.patch.object(fitting, "climb", return_value=[]) as climb:
        for width in pydcrf.DEFAULT.bilateral_srgb, 9:
            fit(samples, params=replace(pydcrf.DEFAULT, bilateral_srgb=width), passes=1)
    searched = [dict(call.args[2]) for call in climb.call_args_list]
    assert ["bilateral_srgb" in names for names in searched] == [True, False]


def test_learning_takes_larger_cells_as_pixels_times_labels_grow(monkeypatch):
    values = L * sum(sample["truth"].size for sample in TRAINING)
    for most, cell_size in (values, 1), (values - 1, 2), (1, 3):
        monkeypatch.setattr(sample_problem, "_MOST_VALUES", most)
        assert problem_of(TRAINING, START, "potts", "both").opened.cell_size == cell_size


def test_richer_compatibilities_need_more_images(monkeypatch):
    samples = [biased(seed) for seed in range(6)]
    assert fit(samples[:5], params=START).bilateral_compatibility is None
    assert np.ndim(fit(samples, params=START, passes=4).bilateral_compatibility) == 1
    monkeypatch.setattr(fitting, "_LEAST_IMAGES_FOR_MATRIX", 4)
    assert np.ndim(fit(samples, params=START, passes=2).bilateral_compatibility) == 2
    monkeypatch.setattr(fitting, "_LEAST_MATRIX_GAIN", 100)
    assert np.ndim(fit(samples, params=START, passes=2).bilateral_compatibility) == 1


def test_a_class_that_the_images_lack_is_not_learned_away():
    """Class 3 is predicted here and there, and always wrongly."""
    lifted = [{**s, "logits": s["logits"] + np.reshape([0, 0, 0, 2], (L, 1, 1))} for s in TRAINING]
    start = replace(START, gaussian_weight=0.01, bilateral_weight=0.01)
    problems = [problem_of(samples, start, "potts", "both") for samples in (TRAINING, lifted)]
    values = [unknown.start for unknown in problems[0].unknowns]
    (loss, gradients), (lifted_loss, _) = (problem.objective(values) for problem in problems)
    assert lifted_loss == pytest.approx(loss, abs=1e-3)
    assert abs(gradients[1][3]) < abs(gradients[1][2]) / 100


@pytest.mark.parametrize("seed", range(4))
def test_the_result_is_never_worse_than_the_default_on_the_held_out_samples(seed, capsys):
    samples = disc_samples(4, noise=70)
    (index,) = search(samples, trials=1, seed=seed).held_out
    for other in set(range(4)) - {index}:  # What these teach is wrong for the held-out one.
        samples[other]["logits"][1] -= seed
    params = fit(samples, passes=3, seed=seed)
    fitted, default = (evaluate([samples[index]], setting).after for setting in (params, None))
    assert fitted.miou >= default.miou
    rows = [line.rsplit(maxsplit=3) for line in capsys.readouterr().out.splitlines()[3:7]]
    assert [row[0] for row in rows] == ["no CRF", "bias alone", "default", "fitted"]
    assert [row[1] for row in rows[2:]] == [f"{100 * m.miou:.2f}" for m in (default, fitted)]


def test_the_default_is_returned_when_nothing_matches_it():
    samples = disc_samples(2, noise=70)
    (index,) = search(samples, trials=1).held_out
    inputs = {"image": samples[index]["image"], "logits": samples[index]["logits"]}
    samples[index]["truth"] = pydcrf.refine(**inputs)
    with pytest.warns(UserWarning, match="nothing was better"):
        assert fit(samples, passes=3, progress=False) == pydcrf.DEFAULT


def test_volumes():
    def stacked(sample):
        return {
            "image": np.stack([sample["image"]] * 5),
            "logits": np.stack([sample["logits"]] * 5, axis=1),
            "truth": np.stack([sample["truth"]] * 5),
            "spacing": 1,
        }

    unseen = list(map(stacked, HELD_OUT))
    params = fit(map(stacked, TRAINING), passes=4)
    assert evaluate(unseen, params).after.miou > evaluate(unseen).after.miou + 0.03


def test_samples_with_different_classes_get_no_bias():
    fewer = {**biased(1), "logits": biased(1)["logits"][:3]}
    params = fit([biased(0), fewer], params=START, passes=4)
    assert params.num_labels is None
    assert params.bilateral_weight > START.bilateral_weight


def test_the_result_does_not_depend_on_the_threads():
    samples = [biased(0, 120)]
    assert fit(samples, passes=3, threads=1) == fit(samples, passes=3, threads=2)


def test_the_regulariser_holds_the_weights_back():
    free, held = (fit(TRAINING, "potts", params=START, regularization=r) for r in (0, 10))
    assert held.bilateral_weight == pytest.approx(START.bilateral_weight, abs=0.02)
    assert free.bilateral_weight > 1


def test_the_start_is_kept_where_there_is_no_time():
    with pytest.warns(UserWarning, match="time_budget"):
        assert fit(TRAINING, params=START, time_budget=0, progress=False) == START


def test_the_time_budget_ends_the_descent(monkeypatch):
    problem, clock = problem_of(TRAINING, START, "matrix", "both"), itertools.count()
    monkeypatch.setattr(descent, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    Descent(0, 1000, 10, False).minimise(problem.objective, problem.unknowns, rough=False)
    assert 5 < next(clock) <= 12


def test_a_term_of_weight_0_stays_out():
    params = fit(TRAINING, params=replace(START, gaussian_weight=0), passes=4)
    assert params.terms == ("bilateral",)
    assert params.bias is not None


def test_hard_labels_keep_their_ids():
    samples = [hard(TRAINING[0], [0, 2, 5, 0]), hard(TRAINING[1], [0, 2, 2, 0])]
    params = fit(samples, params=START, passes=10)
    assert params.num_labels == 6
    assert evaluate(samples, params).after.miou > evaluate(samples, START).after.miou + 0.03
    sparse_ids = [hard(sample, [-7, 1000, 90_000, 3]) for sample in TRAINING]
    assert fit(sparse_ids, "potts", params=START, passes=5).bilateral_weight > 1


@pytest.mark.parametrize("loss", LOSSES)
def test_a_true_label_that_is_impossible(loss):
    sample = biased(0)
    sample["logits"][0, :12] = -np.inf
    params = fit([sample], params=START, loss=loss, passes=8)
    assert evaluate([sample], params).after.miou > evaluate([sample], START).after.miou


@pytest.mark.usefixtures("traced_arrays")
def test_memory_holds_one_image_at_a_time(monkeypatch):
    monkeypatch.setattr("pydcrf.tuning.study._KEPT_POINTS", 0)
    sample = biased(0, 120)
    peaks = []
    for count in (1, 1, 6):  # The first run pays for the imports.
        tracemalloc.start()
        fit([sample] * count, params=START, passes=2, held_out=0)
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
        (TRAINING, {"held_out": 1}, "held_out"),
        (
            [biased(0), {**biased(1), "logits": biased(1)["logits"][:3]}],
            {"compat": "matrix"},
            "the same classes in all samples",
        ),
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


def test_fit_model_says_when_it_found_nothing():
    with pytest.warns(UserWarning, match="nothing better than the start was found in 1 passes"):
        assert fit_model(*point_model(0), passes=1).compats == (2,)


def test_fit_model_names_mistakes():
    (model, truth), image = point_model(0), image_model(TRAINING[0])
    for arguments, message in [
        (([model], [truth, truth]), "1 models and 2 truths"),
        (([truth], [truth]), "must be a DenseCRF"),
        ((model, truth[1:]), r"truth has shape \(599,\).*\(600,\)"),
        ((model, truth + 1), "truth holds 3"),
        (([model, image], [truth, TRAINING[0]["truth"]]), "sample 1.*same way"),
        ((pydcrf.DenseCRF(600, 3), truth), "nothing to learn"),
        (([pydcrf.DenseCRF(600, n) for n in (3, 4)], [truth] * 2), "4 labels.*of the first"),
        ((model, 0 * truth + 255), "every pixel of the truth is void"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fit_model(*arguments)
    with pytest.raises(ValueError, match="same way"):
        fit_model(model, truth).apply(image)
