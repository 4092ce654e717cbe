"""A first guess for unknown points, since mean field carries a label only so far.

It is made on an overview of the image, which every block shares.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, counts_along, read_window, windows
from pydcrf._engine.cells import Cells
from pydcrf._engine.winners import NO_LABEL
from pydcrf.inputs.image import WholeImage
from pydcrf.inputs.labels import LabelForm
from pydcrf.refinement.bands import balancing_matrix
from pydcrf.refinement.boxes import at_points

_MOST_CELLS = 2**17
_BLUR, _FLOOD_BLURS = 0.5, (1.5, 0.7, 3.0)  # In cells. The first flood breaks ties.
# A step counts twice where its squared slope is this much of the square of the usual one. So in an
# image that is all noise the way is straight, and in a clean one every edge is a wall.
_WALL = 0.05
_WINDOW_POINTS = 2**22
_SHIFTS = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}


class Guess(NamedTuple):
    """Each cell's row of the scores, or `NO_LABEL` where no known point reaches."""

    rows: NDArray[np.uint16]
    steps: Shape
    gap: float = 0  # in the finest points: how far its outlines usually lie from known points

    def at(self, origin: Sequence[int], shape: Shape) -> NDArray[np.uint16]:
        """The rows for the points of a block."""
        return at_points(self.rows, self.steps, origin, shape)


def by_watershed(image: WholeImage, labels: Any, form: LabelForm) -> Guess:
    """Each stroke floods the image until it meets an edge (Beucher and Meyer 1993).

    One leak through a weak edge can lose a whole region, so floods at three scales vote.
    """
    from scipy.ndimage import gaussian_filter
    from skimage.segmentation import watershed

    steps, features, occupied, rows = _overview(image, labels, form)
    sizes = np.multiply(steps, image.form.spacing) / min(np.multiply(steps, image.form.spacing))
    votes = []
    for blur in _FLOOD_BLURS:
        smooth = gaussian_filter(features, (0, *(blur / sizes)))
        axes = np.flatnonzero(np.greater(rows.shape, 1))
        slopes = (np.gradient(smooth, sizes[axis], axis=axis + 1) for axis in axes)
        squares = sum(
            (np.square(slope).sum(axis=0) for slope in slopes), np.zeros(rows.shape, "f4")
        )
        votes.append(watershed(squares, rows + np.uint16(1), mask=occupied))  # Unknown wraps to 0.
    first, second, third = votes
    return Guess(np.where(second == third, second, first).astype(np.uint16) - 1, steps)


def by_distance(image: WholeImage, labels: Any, form: LabelForm) -> Guess:
    """The nearest known label, where crossing an edge counts as far (Bai and Sapiro 2007)."""
    from scipy.sparse.csgraph import dijkstra

    steps, features, occupied, rows = _overview(image, labels, form)
    sizes = np.multiply(steps, image.form.spacing) / image.form.point_size
    ways = _ways(features, occupied, occupied & (rows == NO_LABEL), sizes / max(steps))
    known = np.flatnonzero(rows != NO_LABEL)
    *_, sources = dijkstra(ways, False, known, return_predecessors=True, min_only=True)
    rows = np.where(sources < 0, NO_LABEL, rows.take(sources, mode="clip")).reshape(rows.shape)

    changes = (np.diff(rows, axis=axis, append=rows.take([-1], axis)) for axis in range(rows.ndim))
    outline = np.flatnonzero(np.any(list(changes), axis=0).ravel() & (sources >= 0))
    here, there = (
        np.transpose(np.unravel_index(c, rows.shape)) for c in (outline, sources[outline])
    )
    gaps = np.linalg.norm((here - there) * sizes, axis=1)
    return Guess(rows, steps, float(gaps.mean()) if gaps.size else 0)


def _ways(
    features: NDArray[np.float32],
    occupied: NDArray[np.bool_],
    is_open: NDArray[np.bool_],
    sizes: NDArray[np.float64],
) -> Any:
    """The cost of each step between an open cell and one that touches it, as a sparse matrix."""
    from scipy.ndimage import gaussian_filter
    from scipy.sparse import coo_array

    smooth = gaussian_filter(features, (0, *(_BLUR / sizes)))
    numbers = np.arange(occupied.size, dtype=np.int32).reshape(occupied.shape)
    ways = []
    offsets = list(itertools.product((-1, 0, 1), repeat=occupied.ndim))
    for offset in offsets[: len(offsets) // 2]:  # The others are the same steps backwards.
        here, there = (tuple(_SHIFTS[way * n] for n in offset) for way in (1, -1))
        is_way = (is_open[here] | is_open[there]) & occupied[here] & occupied[there]
        length = np.linalg.norm(offset * sizes)
        slopes = np.square(smooth[:, *here] - smooth[:, *there]).sum(axis=0)[is_way] / length**2
        wall = _WALL * np.median(slopes) ** 2 + 0.01 if slopes.size else 1
        costs = length * (1 + np.square(np.square(slopes / wall)))
        ways.append((costs, numbers[here][is_way], numbers[there][is_way]))
    costs, *ends = map(np.concatenate, zip(*ways, strict=True))
    return coo_array((costs, ends), (occupied.size,) * 2).tocsr()


def _overview(
    image: WholeImage, labels: Any, form: LabelForm
) -> tuple[Shape, NDArray[np.float32], NDArray[np.bool_], NDArray[np.uint16]]:
    """A cell's size; and each one's features, whether it takes part, and its known points' row."""
    step = 1
    while math.prod(counts_along(image.form.shape, image.form.steps(step))) > _MOST_CELLS:
        step += 1 + step // 8
    steps = image.form.steps(step)
    matrix, grid = balancing_matrix(image, steps), counts_along(image.form.shape, steps)
    features = np.empty((len(matrix), *grid), np.float32)
    occupied, seeds = np.empty(grid, bool), np.full(grid, NO_LABEL, np.uint16)
    count = max(int((_WINDOW_POINTS / math.prod(steps)) ** (1 / len(steps))), 1)
    for window in windows(image.form.shape, tuple(count * step for step in steps)):
        channels, mask, shape = image.read(window)
        cells = Cells(shape, steps, channels, mask, matrix, threads=1)
        corner = [span.start // step for span, step in zip(window, steps, strict=True)]
        place = tuple(slice(low, low + n) for low, n in zip(corner, cells.shape, strict=True))
        features[:, *place], occupied[place] = (
            cells.features.reshape(-1, *cells.shape),
            cells.occupied,
        )
        rows = form.rows(read_window(labels, window))
        strokes = np.nonzero(rows != NO_LABEL if mask is None else (rows != NO_LABEL) & mask)
        seeds[place][tuple(map(np.floor_divide, strokes, steps))] = rows[strokes]
    return steps, features, occupied, seeds
