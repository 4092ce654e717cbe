"""Winners, outlines, the unary term on cells and the way back, against plain NumPy."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import softmax
from synthetic import one_hot

from pydcrf._engine import sample_positions
from pydcrf._engine.cells import Cells, CellScores, Latitude
from pydcrf._engine.grid import new_array, release_memory
from pydcrf._engine.winners import NO_LABEL, RUNGS, Winners

SHAPES = [
    ((37, 70), (9, 11), (2, 2)),
    ((12, 20, 33), (12, 7, 40), (1, 2, 3)),
    ((30, 41), (30, 41), (1, 1)),
]
LABELS = 5


def interpolated(values, positions):
    places = np.meshgrid(*positions, indexing="ij")
    return np.stack([ndimage.map_coordinates(plane, places, order=1) for plane in values])


def scores_of(shape, grid, mask=None, head_start=0):
    noise = np.random.default_rng(0).normal(0, 12, (LABELS, *grid))
    logits = ndimage.gaussian_filter(noise, (0, *[1.5] * len(grid))).astype("f4")
    logits[0] += head_start * logits.std()
    positions = [sample_positions(*pair, False) for pair in zip(shape, grid, strict=True)]
    winners = Winners.of_scores(logits, "logits", positions, mask, [0] * LABELS, 2, "logits")
    return logits, positions, winners


def per_cell(array, steps):
    """Sums over the last axes."""
    for axis, step in enumerate(steps, -len(steps)):
        array = np.add.reduceat(array, np.arange(0, array.shape[axis], step), axis)
    return array


def shares(counts, total, radius):
    taps = (1 - (np.arange(1 - np.ceil(radius), np.ceil(radius)) / radius) ** 2) ** 2
    blur = lambda x, axis: ndimage.correlate1d(x, taps, axis, mode="constant")  # noqa: E731
    axes = range(-total.ndim, 0)
    return reduce(blur, axes, counts) / reduce(blur, axes, total)


@pytest.mark.parametrize(("shape", "grid", "_"), SHAPES)
def test_winners_are_the_best_labels_of_the_upsampled_scores(shape, grid, _):
    mask = np.random.default_rng(1).random(shape) < 0.8
    logits, positions, winners = scores_of(shape, grid, mask)
    expected = np.where(mask, interpolated(logits, positions).argmax(0), NO_LABEL)
    assert_array_equal(winners.labels, expected)
    boxes = ndimage.find_objects(np.where(mask, expected + 1, 0))
    ends = [[[s.start for s in box], [s.stop for s in box]] for box in boxes if box]
    assert_array_equal(winners.territories(), ends)


def test_a_label_that_is_second_at_every_sample_can_win_between_them():
    logits = np.float32([[[3, 0]], [[0, 3]], [[2, 2]]])
    positions = [np.zeros(1), np.linspace(0, 1, 5)]
    winners = Winners.of_scores(logits, "logits", positions, None, [0] * 3, 1, "logits")
    assert_array_equal(winners.labels, [[0, 0, 2, 1, 1]])


@pytest.mark.parametrize("offset", [0, 4, 13])
def test_outlines_show_the_slope_the_height_and_where_the_edge_lies(offset):
    columns = np.broadcast_to(np.arange(200.0), (300, 200))
    logits = np.float32([0 * columns, np.clip(0.5 * (columns - 99.5), -3, 3)])
    image = np.random.default_rng(0).normal(100 * (columns >= 100 + offset), 1).astype("f4")
    winners = Winners.of_scores(logits, "logits", None, None, [0, 0], 1, "logits")
    found = winners.trace(image.reshape(1, -1), [0, 1], 1000, 1)
    assert found.crossings == len(found.points) == 300
    assert_allclose(found.slope, 0.5)
    assert_allclose(found.height, 3)
    assert RUNGS[np.argmax(np.greater(found.contrasts, 0.5))] == offset + 0.5
    assert found.speckle == 0


@pytest.mark.parametrize("kind", ["scores", "labels"])
@pytest.mark.parametrize(
    ("shape", "grid", "steps", "head_start"),
    [
        *((*each, 0) for each in SHAPES),
        # With few outlines, most cells are passed over.
        ((150, 203), (50, 60), (1, 1), 4),
        ((30, 40, 75), (15, 20, 30), (1, 2, 1), 5),
    ],
)
def test_the_unary_term_on_cells(shape, grid, steps, head_start, kind):
    logits, _, winners = scores_of(shape, grid if kind == "labels" else shape, None, head_start)
    counts = per_cell(one_hot(winners.labels, LABELS), steps)
    total, gain, rank, spread = counts.sum(0), 0.8, len(shape), 7.5 if head_start else 4.5
    if kind == "labels":
        winners = Winners.of_labels(winners.labels, None, [0] * LABELS, (2.5, 0), None)
        logits, weight = 2.5 * counts / total, 1
    else:
        steps, counts = (1,) * rank, one_hot(winners.labels, LABELS)
        total, (second, best) = counts.sum(0), np.sort(logits, 0)[-2:]
        weight = np.minimum(gain * (best - second), 1) ** 2
    share, near = shares(counts * weight, total, spread), shares(counts, total, 2.5)
    changes = [ndimage.correlate1d(near, [-1, 0, 1], 1 + a, mode="nearest") for a in range(rank)]
    slope = np.minimum(np.linalg.norm(changes, axis=0) * 2.5 * 16 / 15, 1)
    lead = gain * (logits.max(0) - logits)
    own_share, own_slope = (np.where(lead == 0, x, np.inf).min(0) for x in (share, slope))
    cost = lead * (1 + 3 * (1 - own_share / 0.2).clip(0))
    cost -= np.minimum(lead, 1.5) * np.minimum(own_slope, slope)
    cost += 9 * (1 - share / 0.002).clip(0) ** 2
    cost = np.where(lead == 0, 0, np.where(share == 0, 2000, cost))

    cells = Cells(shape, steps, np.zeros((1, winners.labels.size), "u1"), None, np.eye(1))
    latitude = Latitude(gain, [spread] * rank, 9, [0] * rank, [2.5] * rank, 1.5)
    release_memory()
    new_array([2**22]).fill(np.nan)  # Spoils what the core reads without having written it.
    found = CellScores(cells, winners, latitude, 2)
    assert_array_equal(found.is_open, (share > 0).sum(0) > 1)
    expected = -cost[found.labels][:, found.is_open]
    assert_allclose(found.unary[:, found.is_open.ravel()], expected, atol=2e-3)


def test_a_label_out_of_reach_is_barred_even_if_its_bias_makes_it_the_best():
    labels = np.zeros((60, 60), "u2")
    labels[30:], labels[24:27, 27:30] = 1, 2
    latitude = Latitude(1, [4, 4], 9, [0, 0], [6, 6], 0.5)

    def unary(labels):
        winners = Winners.of_labels(labels, None, [0, 0, 5], (1, 0), None)
        cells = Cells(labels.shape, (1, 1), np.zeros((1, labels.size), "u1"), None, np.eye(1))
        found = CellScores(cells, winners, latitude, 1)
        return np.where(found.is_open, found.unary.reshape(3, *labels.shape), 1)

    found = unary(labels)
    is_far = (found[2] != 1) & ~ndimage.maximum_filter(labels == 2, 7)
    assert_array_equal(np.unique(found[2, is_far]), [-2000])
    # The core works in groups of cells along a row, which must not show.
    assert_allclose(unary(labels.T), found.transpose(0, 2, 1), atol=2e-3)


@pytest.mark.parametrize(("shape", "grid", "steps"), SHAPES)
def test_a_point_keeps_its_own_scores_and_takes_the_messages_around_it(shape, grid, steps):
    logits, positions, winners = scores_of(shape, grid)
    rng, rank = np.random.default_rng(2), len(shape)
    image = rng.uniform(0, 40, shape).astype("f4")
    cells = Cells(shape, steps, image.reshape(1, -1), None, np.eye(1))
    none = [0] * rank
    scores = CellScores(cells, winners, Latitude(1, none, 0, none, none, 0), 2)
    messages = rng.normal(0, 0.5, (LABELS, *cells.shape)).astype("f4")
    last = scores.unary + messages.reshape(LABELS, -1)
    labels = scores.return_to_points(last.copy(), [0.8] * rank, [10], probs=False)
    probs = scores.return_to_points(last, [0.8] * rank, [10], probs=True)

    places, sums, totals = (np.indices(shape).T + 0.5) / steps, 0, 0
    for side in np.ndindex(*[3] * rank):
        cell = places.astype(int) + side - 1
        index = tuple(cell.clip(0, np.array(cells.shape) - 1).T)
        weight = np.exp(-np.square(places - cell - 0.5).sum(-1).T / (2 * 0.8**2))
        weight /= 1 + ((image - cells.features.reshape(cells.shape)[index]) / 10) ** 2
        weight *= np.all((cell >= 0) & (cell < cells.shape), axis=-1).T
        sums, totals = sums + weight * messages[:, *index], totals + weight
    expected = softmax(interpolated(logits, positions) + sums / totals, axis=0)
    # A point chooses among its own winner and the cells' best labels, which nearly always suffices.
    agrees = labels == expected.argmax(0)
    assert agrees.mean() > 0.99 > np.mean(labels == winners.labels)
    assert_allclose(probs[:, agrees], expected[:, agrees], atol=1e-4)
    assert_array_equal(probs.argmax(0), labels)
