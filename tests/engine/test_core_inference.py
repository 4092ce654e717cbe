"""Mean field and its backward pass, against the NumPy twin."""

import numpy as np
import pytest
import reference
from scipy.ndimage import map_coordinates
from scipy.special import softmax
from test_core_filter import LABEL_COUNTS

from pydcrf._engine import (
    Grid,
    Kernel,
    NormalizationType,
    Scores,
    Term,
    backward,
    infer,
    sample_positions,
)


class Scene:
    """A small two-term model, in the core and in its twin."""

    def __init__(self, labels, kinds=("potts", "potts"), normalization=3, shape=(19, 23)):
        rng = np.random.default_rng(labels)
        self.grid = Grid(shape)
        image = rng.integers(0, 30, (*shape, 3), "u1")
        features = [reference.grid_features(shape, 2), reference.grid_features(shape, 9, image, 11)]
        self.logits = rng.normal(0, 2, (labels, self.grid.size)).astype("f4")
        strength = 0.1 if normalization == reference.NONE else 1.0
        choices = {
            "potts": lambda: np.full(labels, -2.0),
            "diagonal": lambda: rng.normal(size=labels),
            "matrix": lambda: rng.normal(size=(labels, labels)),
        }
        compats = [strength * choices[kind]() for kind in kinds]
        self.terms, self.twins = [], []
        for feature, compat in zip(features, compats, strict=False):
            kind = NormalizationType(normalization)
            self.terms.append(Term(Kernel(self.grid, channels=feature, normalization=kind), compat))
            mu = compat if compat.ndim == 2 else np.diag(compat)
            self.twins.append((reference.Filter(feature, normalization), mu))
        self.scores = Scores.from_array(self.grid, self.logits, "logits")


@pytest.mark.parametrize("labels", LABEL_COUNTS)
@pytest.mark.parametrize("kinds", [("potts", "potts"), ("diagonal", "matrix")])
def test_any_number_of_labels(labels, kinds):
    scene = Scene(labels, kinds)
    expected = reference.mean_field(scene.logits, scene.twins, 3)
    np.testing.assert_allclose(infer(scene.scores, scene.terms, 3).values, expected, atol=1e-5)


@pytest.mark.parametrize("normalization", range(4))
@pytest.mark.parametrize("kinds", [(), ("potts",), ("matrix", "matrix"), ("matrix", "diagonal")])
@pytest.mark.parametrize("iterations", [0, 1, 4])
def test_each_normalization_and_compatibility(normalization, kinds, iterations):
    scene = Scene(5, kinds, normalization)
    expected = reference.mean_field_logits(scene.logits, scene.twins, iterations)
    logits = infer(scene.scores, scene.terms, iterations, "logits").values
    np.testing.assert_allclose(logits, expected, atol=3e-5)


def test_labels_and_confidence_follow_the_marginals():
    scene = Scene(21, shape=(70, 75))
    marginals = infer(scene.scores, scene.terms, 3).values
    result = infer(scene.scores, scene.terms, 3, "labels", confidence=True)
    np.testing.assert_array_equal(result.values, marginals.argmax(axis=0))
    np.testing.assert_array_equal(result.confidence, marginals.max(axis=0))


def test_ties_go_to_the_lowest_label():
    logits = np.zeros((20, 5))
    logits[:3] = -1
    assert (
        infer(Scores.from_array(Grid((5,)), logits, "logits"), [], 2, "labels").values == 3
    ).all()


def test_starting_from_given_marginals_continues_the_iteration():
    scene = Scene(6)
    two = infer(scene.scores, scene.terms, 2, exact=True).values
    three = infer(scene.scores, scene.terms, 3, exact=True).values
    np.testing.assert_array_equal(infer(scene.scores, scene.terms, 1, start=two).values, three)


def test_impossible_labels_stay_at_exactly_zero():
    scene = Scene(7)
    scene.logits[2, ::3] = scene.logits[5] = -np.inf
    scores = Scores.from_array(scene.grid, -scene.logits, "energy", copy=True)
    marginals = infer(scores, scene.terms, 3).values
    assert not marginals[np.isinf(scene.logits)].any()
    np.testing.assert_allclose(
        marginals, reference.mean_field(scene.logits, scene.twins, 3), atol=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "source"),
    [((150, 70), (7, 9)), ((40, 30), (90, 31)), ((9, 33, 40), (4, 5, 1)), ((9000,), (100,))],
)
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_scores_are_interpolated_linearly(shape, source, align_corners, kind):
    values = np.random.default_rng(0).uniform(-0.2, 1.2, (3, *source))
    positions = [
        sample_positions(*sizes, align_corners) for sizes in zip(shape, source, strict=True)
    ]
    places = np.meshgrid(*positions, indexing="ij")
    expected = np.stack([map_coordinates(v, places, order=1, mode="nearest") for v in values])
    scores = Scores.from_array(Grid(shape), values, kind, positions=positions)
    result = infer(scores, [], 0, "logits").values.reshape(expected.shape)
    if kind == "probs":
        result, expected = np.exp(result), expected.clip(1e-5, 1)
    np.testing.assert_allclose(result, expected, atol=1e-6)


def test_interpolation_gives_no_weight_to_an_impossible_neighbour():
    logits = np.array([[0, -np.inf, 0], [0, 0, 0]])
    scores = Scores.from_array(Grid((5,)), logits, "logits", positions=[np.arange(5) / 2])
    np.testing.assert_array_equal(infer(scores, [], 0).values[0], [0.5, 0, 0, 0, 0.5])


def test_hard_labels():
    scores = Scores.from_labels(Grid((3,)), np.array([2, -1, 0]), 3, 0.8)
    expected = [[0.1, 1 / 3, 0.8], [0.1, 1 / 3, 0.1], [0.8, 1 / 3, 0.1]]
    np.testing.assert_allclose(infer(scores, [], 0).values, expected, rtol=1e-6)


@pytest.mark.parametrize("labels", [2, 21])
@pytest.mark.parametrize(
    ("row", "value", "message"),
    [
        (0, np.nan, r"nan at index \(0, 77\)"),
        (1, np.nan, r"nan at index \(1, 77\)"),
        (1, np.inf, r"inf at index \(1, 77\)"),
        (slice(None), -np.inf, r"impossible at point \(77,\)"),
    ],
)
def test_bad_scores_name_their_first_place(labels, row, value, message):
    logits = np.zeros((labels, 20_000))
    logits[row, 77] = logits[row, 15_000] = value
    with pytest.raises(ValueError, match=message):
        Scores.from_array(Grid((20_000,)), logits, "logits")


@pytest.mark.parametrize("labels", [2, 5, 21])
@pytest.mark.parametrize("normalization", range(4))
def test_backward_matches_finite_differences(labels, normalization):
    scene = Scene(labels, ("diagonal", "matrix"), normalization)
    rng = np.random.default_rng(0)
    upstream = rng.normal(size=scene.logits.shape)
    history = infer(scene.scores, scene.terms, 3, "logits", history=True).history
    np.testing.assert_allclose(history[0], softmax(scene.logits, axis=0), atol=1e-6)
    gradients = backward(scene.grid, scene.terms, history, upstream)

    inputs = [scene.logits.astype("f8"), *(mu for _, mu in scene.twins)]
    for index, gradient in enumerate([gradients.scores, *gradients.compatibilities]):
        step = 1e-6 * rng.normal(size=gradient.shape)
        losses = []
        for sign in (1, -1):
            logits, *mus = (x + sign * step if i == index else x for i, x in enumerate(inputs))
            twins = [(twin, mu) for (twin, _), mu in zip(scene.twins, mus, strict=True)]
            losses.append(np.vdot(upstream, reference.mean_field_logits(logits, twins, 3)))
        error = abs(np.vdot(gradient, step) - (losses[0] - losses[1]) / 2)
        assert error < 1e-10 * np.linalg.norm(gradient)


def test_every_thread_count_gives_the_same_bits():
    rng = np.random.default_rng(0)
    grid = Grid((200, 260))
    image = rng.integers(0, 60, (3, grid.size), "u1")
    logits = rng.normal(0, 3, (21, grid.size)).astype("f4")
    logits[6:] -= 20

    def everything(threads):
        options = {"threads": threads}
        gaussian = Kernel(grid, axis_widths=[1, 1], **options)
        bilateral = Kernel(
            grid, axis_widths=[30, 30], channels=image, channel_widths=[9] * 3, **options
        )
        terms = [Term(gaussian, np.full(21, -3.0)), Term(bilateral, np.full(21, -4.0))]
        scores = Scores.from_array(grid, logits, "logits", **options)
        skipping = infer(scores, terms, 4, **options)
        assert skipping.value_share < 0.5
        history = infer(scores, terms, 2, history=True, **options).history
        gradients = backward(grid, terms, history, logits, **options)
        features = bilateral.feature_gradient(logits[:2], history[1, :2], **options)
        return skipping.values, gradients.scores, *gradients.compatibilities, features

    alone = everything(1)
    for threads in (2, 3, 8):
        for result, expected in zip(everything(threads), alone, strict=True):
            np.testing.assert_array_equal(result, expected)


def test_marginals_may_come_with_each_points_best_label_and_confidence():
    scene = Scene(5)
    result = infer(scene.scores, scene.terms, 2, confidence=True)
    np.testing.assert_array_equal(result.best, result.values.argmax(axis=0))
    np.testing.assert_array_equal(result.confidence, result.values.max(axis=0))


@pytest.mark.parametrize(
    ("costs", "message"), [(np.full(5, 1e13), "beyond the limit"), (np.ones(4), "needs 5 labels")]
)
def test_bad_costs_never_reach_the_core(costs, message):
    scene = Scene(5)
    with pytest.raises(ValueError, match=message):
        infer(scene.scores, [Term(scene.terms[0].kernel, costs)], 1)


@pytest.mark.parametrize(
    ("values", "kind", "positions", "message"),
    [
        ([[0, 0.5, np.inf], [1, 0.5, 0]], "probs", None, r"inf at index \(0, 2\)"),
        ([[0, -np.inf], [-np.inf, 0]], "logits", [np.arange(3) / 2], "at a point between two"),
        ([[0, 1], [1, 0]], "logits", [np.arange(2.0)], "positions must cover"),
    ],
)
def test_scores_that_clipping_or_interpolation_would_hide(values, kind, positions, message):
    with pytest.raises(ValueError, match=message):
        Scores.from_array(Grid((3,)), np.array(values), kind, positions=positions)
