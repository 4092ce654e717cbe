"""A first guess for what lies between scribbles, since mean field carries a label only so far.

Each stroke floods an overview of the image until it meets an edge: a seeded watershed (Beucher and
Meyer 1993). One leak through a weak edge can lose a whole region, so floods at three scales vote.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, read_window, windows
from pydcrf._engine.cells import Cells
from pydcrf.inputs.image import WholeImage
from pydcrf.inputs.labels import LabelForm
from pydcrf.refinement.bands import balancing_matrix

_MOST_CELLS = 2**17
_BLURS = (1.5, 0.7, 3.0)  # In cells. The first breaks ties.
_WINDOW_POINTS = 2**22


class Flood(NamedTuple):
    """Each cell's row of the scores, or -1 where no stroke reaches."""

    rows: NDArray[np.int32]
    steps: Shape

    def at(self, origin: Sequence[int], shape: Shape) -> NDArray[np.int32]:
        """The rows for the points of a block."""
        along = zip(origin, shape, self.steps, strict=True)
        return self.rows[np.ix_(*(np.arange(o, o + n) // step for o, n, step in along))]


def flood(image: WholeImage, labels: Any, form: LabelForm) -> Flood:
    from scipy.ndimage import gaussian_filter
    from skimage.segmentation import watershed

    step = 1
    while math.prod(_cells_along(image.form.shape, image.form.steps(step))) > _MOST_CELLS:
        step += 1 + step // 8
    steps = image.form.steps(step)
    features, occupied, seeds = _overview(image, labels, form, steps)
    sizes = np.multiply(steps, image.form.spacing) / min(np.multiply(steps, image.form.spacing))
    votes = []
    for blur in _BLURS:
        squares = np.zeros(seeds.shape, np.float32)
        for band in features:
            smooth = gaussian_filter(band, blur / sizes)
            for axis in np.flatnonzero(np.greater(seeds.shape, 1)):
                squares += np.gradient(smooth, sizes[axis], axis=axis) ** 2
        votes.append(watershed(squares, seeds, mask=occupied))
    first, second, third = votes
    return Flood(np.where(second == third, second, first).astype(np.int32) - 1, steps)


def _cells_along(shape: Shape, steps: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, steps, strict=True))


def _overview(
    image: WholeImage, labels: Any, form: LabelForm, steps: Shape
) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.int32]]:
    """Each cell's features, whether it takes part, and one more than the row of its stroke."""
    matrix, grid = balancing_matrix(image, steps), _cells_along(image.form.shape, steps)
    features = np.empty((len(matrix), *grid), np.float32)
    occupied, seeds = np.empty(grid, bool), np.zeros(grid, np.int32)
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
        strokes = np.nonzero(rows >= 0 if mask is None else (rows >= 0) & mask)
        seeds[place][tuple(map(np.floor_divide, strokes, steps))] = rows[strokes] + 1
    return features, occupied, seeds
