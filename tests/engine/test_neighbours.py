"""Mean field over lists of neighbours, against plain NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import softmax
from synthetic import make_scene

import pydcrf
from pydcrf._engine.cells import CellModel
from pydcrf._engine.grid import new_array, release_memory
from pydcrf._engine.training import NeighbourField

COLOUR_WIDTH, BARRED, LEVELS = 5.0, -2000, 32766


def field_of(is_open, colours, unary, terms, iterations=1, most=40, threads=2):
    cells = SimpleNamespace(shape=is_open.shape, features=colours, threads=threads)
    scores = SimpleNamespace(cells=cells, is_open=is_open, unary=unary)
    terms = [(widths, has_colour, [0]) for widths, has_colour in terms]
    model = CellModel(terms, iterations, most, None, (), [COLOUR_WIDTH] * len(colours), (), ())
    return NeighbourField(scores, model, len(unary))


def stencil(widths, shape, most=40):
    """The weights around the middle cell, from the message that one cell sends."""
    size = np.prod(shape)
    unary = np.zeros((3, size), "f4")
    unary[0], unary[0, size // 2] = -100, 100
    field = field_of(np.ones(shape, bool), 0 * unary[:1], unary, [(widths, False)], most=most)
    sent = field.infer(unary, np.float32([[-1e4, 0, 0]]), False)[0][0] - unary[0]
    return sent.reshape(shape) / 1e4


@pytest.mark.parametrize(
    ("widths", "shape"),
    [
        ((0.7, 1.3), (21, 21)),
        ((3, 3), (41, 41)),
        ((9, 4), (101, 51)),
        ((1e-3, 20), (5, 221)),
        ((2, 3, 4), (25, 35, 45)),
        ((0.2, 4, 4), (5, 45, 45)),
    ],
)
@pytest.mark.parametrize("most", [64, 300])
def test_the_neighbours_are_few_and_spread_as_a_gaussian(widths, shape, most):
    weights = stencil(widths, shape, most)
    assert np.count_nonzero(weights > 1e-6) <= most + 1
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    assert_allclose(weights, np.flip(weights), atol=1e-6)
    offsets = np.indices(shape).reshape(len(shape), -1) - np.c_[list(shape)] // 2
    gaussian = np.square(offsets / np.c_[list(widths)]).sum(0)
    gaussian = np.exp(-gaussian / 2) * (gaussian <= 2.5**2)
    found, expected = (np.sqrt(offsets**2 @ x / x.sum()) for x in (weights.ravel(), gaussian))
    assert_allclose(found, expected, rtol=0.12, atol=0.01)


def test_a_short_axis_leaves_a_cell_many_neighbours():
    assert np.count_nonzero(stencil((30, 3, 3), (3, 41, 41), 64) > 1e-6) > 30


def filters(is_open, colours, terms):
    """Each term as a matrix over the cells."""
    places = np.indices(is_open.shape).reshape(is_open.ndim, -1)
    offsets = places[:, None] - places[:, :, None]
    distances = np.square((colours[:, None] - colours[:, :, None]) / COLOUR_WIDTH).sum(0)
    for widths, has_colour in terms:
        weights = stencil(widths, [4 * n + 1 for n in is_open.shape])
        weights = weights[tuple(offsets + np.reshape(weights.shape, (-1, 1, 1)) // 2)]
        weights = weights / weights.max() * is_open.ravel()
        if has_colour:
            weights = np.rint(LEVELS * weights * (1 - distances / 8).clip(0) ** 4)
        yield weights / (weights.sum(1, keepdims=True) + 1e-30)


def mean_field(unary, is_open, matrices, mus, iterations):
    logits, is_free = unary, is_open.ravel() & (unary > BARRED / 2)
    for _ in range(iterations):
        q = softmax(logits, axis=0)
        pairs = zip(matrices, mus, strict=True)
        logits = unary - is_free * sum(mu[:, None] * (q @ matrix.T) for matrix, mu in pairs)
    return logits


@pytest.mark.parametrize(("labels", "channels"), [(2, 3), (3, 1), (7, 2), (4, 5)])
@pytest.mark.parametrize("shape", [(17, 43), (9, 10, 11)])
def test_inference_and_its_gradient(shape, labels, channels):
    rng, rank = np.random.default_rng(0), len(shape)

    def smooth(*leading):
        noise = rng.normal(size=(*leading, *shape))
        return ndimage.gaussian_filter(noise, 2, axes=range(-rank, 0))

    is_open, colours = smooth() > -0.03, rng.uniform(0, 9, (channels, np.prod(shape))).astype("f4")
    is_barred = (smooth(labels) > 0.01).reshape(labels, -1)
    is_barred[is_barred.argmin(0), np.arange(is_open.size)] = False
    unary = np.where(is_barred, BARRED, rng.normal(size=is_barred.shape)).astype("f4")
    terms = [((0.7,) * rank, False), ((3.5,) * rank, True), ((3.5,) * rank, False)]
    mus = np.float32(rng.uniform(1, 2, (3, labels)) * np.c_[[-1, -2, 1.5]])
    release_memory()
    new_array([2**22]).fill(np.nan)  # Spoils what the core reads without having written it.
    field = field_of(is_open, colours, unary, terms, 3)
    logits, history = field.infer(unary, mus, True)
    matrices = list(filters(is_open, colours, terms))
    assert_allclose(logits, mean_field(unary, is_open, matrices, mus, 3), atol=2e-4)

    probe = rng.normal(size=unary.shape).astype("f4")
    for_unary = probe.copy()
    for_mus = field.backward(mus, history, for_unary)
    for _ in range(3):
        steps = 1e-6 * rng.normal(size=unary.shape), 1e-6 * rng.normal(size=mus.shape)
        for own, gradient in (0, for_unary), (1, for_mus):
            above, below = (
                mean_field(
                    *(unary + way * (1 - own) * steps[0], is_open, matrices),
                    *(mus + way * own * steps[1], 3),
                )
                for way in (1, -1)
            )
            change = np.sum((above - below) * probe) / 2
            assert change == pytest.approx(np.sum(gradient * steps[own]), rel=1e-3, abs=2e-8)


def test_threads_change_no_bit():
    rng, shape = np.random.default_rng(0), (150, 201)
    is_open, mus = rng.random(shape) < 0.8, np.full((2, 3), -3, "f4")
    colours, unary = rng.normal(0, 3, (2, 3, is_open.size)).astype("f4")
    results = []
    for threads in 1, 3:
        field = field_of(is_open, colours, unary, [((1, 1), 0), ((4, 4), 1)], 3, threads=threads)
        (logits, history), gradient = field.infer(unary, mus, True), colours.copy()
        results.append((field.backward(mus, history, gradient), logits, gradient))
    for one, other in zip(*results, strict=True):
        assert_array_equal(one, other)


@pytest.mark.parametrize("labels", [2, 4])
def test_a_matrix_lets_each_label_hear_the_others(labels):
    rng, shape = np.random.default_rng(0), (14, 19)
    image, logits = rng.uniform(0, 9, shape), rng.normal(size=(labels, *shape))
    mu = rng.normal(size=(labels, labels))
    params = pydcrf.Params(2, 1, 0, 3.5, COLOUR_WIDTH, 1, None, mu, neighbours=40)
    found = pydcrf.refine(
        image, logits=logits, class_axis=0, params=params, value_range=(0, 255), output="probs"
    )
    (matrix,) = filters(np.ones(shape, bool), image.reshape(1, -1), [((3.5, 3.5), True)])
    q = softmax(logits := logits.reshape(labels, -1), axis=0)
    for _ in range(2):
        q = softmax(logits - (mu + mu.T) / 2 @ q @ matrix.T, axis=0)
    assert_allclose(found.reshape(q.shape), q, atol=1e-4)


def test_the_symmetric_normalization_keeps_its_lattices():
    rng = np.random.default_rng(0)
    given = {"image": rng.uniform(0, 9, (20, 30)), "probs": rng.random((20, 30)), "output": "probs"}
    one, other = (
        pydcrf.refine(**given, params=pydcrf.Params(normalization="symmetric", neighbours=count))
        for count in (0, 40)
    )
    assert_allclose(one, other, atol=2e-3)


def test_a_width_beyond_the_array_weighs_all_cells_alike():
    unary = np.zeros((3, 200), "f4")
    unary[0] = np.where(np.arange(200) < 100, -100, 100)
    field = field_of(np.ones((1, 200), bool), 0 * unary[:1], unary, [((1, 1e4), False)], most=200)
    means = field.infer(unary, np.float32([[-1, 0, 0]]), False)[0][0] - unary[0]
    assert_allclose(means, 0.5, atol=0.08)


def test_a_matrix_that_is_nearly_potts_gives_its_result_where_labels_are_barred():
    image, _, logits = make_scene((90, 110), 5, blob=8)
    given = {"logits": ndimage.gaussian_filter(logits, (0, 4, 4)), "output": "probs"}
    found = pydcrf.refine(image, **given, bilateral_compatibility=1e-7 - np.eye(5))
    assert_allclose(found, pydcrf.refine(image, **given), atol=1e-3)
