"""The matrix that balances an image's channels, against plain NumPy."""

import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from pydcrf._engine.balance import balance

SHAPE, DISTANCE = (90, 120), 8
POINTS = np.arange(0, SHAPE[0] * SHAPE[1], 7)


def matrix_of(image, mask=None, edge_width=0):
    part = image.reshape(len(image), -1), mask, SHAPE, POINTS
    return balance([part], 1, len(image), (1, 1), [1], edge_width)


def differences(image):
    """Of the pairs along the rows: `DISTANCE` points apart, and one point."""
    y, x = (
        np.clip(place + POINTS * prime % 10007 * 4 * DISTANCE // 10007 - 2 * DISTANCE, 0, last)
        for place, prime, last in zip(
            divmod(POINTS, SHAPE[1]),
            (7919, 4271),
            np.subtract(SHAPE, (1, DISTANCE + 2)),
            strict=True,
        )
    )
    first, second, far, beyond = (image[:, y, x + d] * 1.0 for d in (0, 1, DISTANCE, DISTANCE + 1))
    counts = (first != second).any(0) & (far != beyond).any(0)
    return (far - first)[:, counts], (second - first)[:, counts]


def expected_matrix(image, blur):
    far, near = differences(image)
    pairs = far.shape[1]
    contrast = np.c_[[statistics.median_low(row[row > 1e-5 * row.max()]) for row in abs(far)]]
    lengths = np.linalg.norm(far / contrast, axis=0)
    held = far / contrast / np.maximum(lengths / np.sort(lengths)[pairs * 19 // 20], 1)
    mixing = (np.linalg.eigh(held @ held.T)[1] / contrast).T[::-1][:4]
    mixing *= np.sign(mixing.max(1) + mixing.min(1))[:, None]
    usual, edge = np.sort(abs(mixing @ far))[:, [pairs // 2, pairs * 9 // 10]].T
    usual = usual + blur * 0.35 * (edge - 9 * usual).clip(0)
    noise = np.sort(abs(mixing @ near))[:, pairs // 2]
    usual = np.minimum(usual, np.maximum(32 * abs(mixing).sum(1), 2 * noise))
    return mixing * np.c_[6 / usual.max() / (usual / usual.max()).clip(0.2) ** 0.8]


def stripes(channels, width, noise):
    rng = np.random.default_rng(0)
    colours = rng.uniform(30, 225, (channels, SHAPE[0], SHAPE[1] // width))
    image = ndimage.uniform_filter1d(colours.repeat(width, axis=2), 3)
    return (image + rng.normal(0, noise, image.shape)).clip(0, 255)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(("edge_width", "blur"), [(1, 0), (2.25, 0.5), (8, 1)])
@pytest.mark.parametrize(
    ("channels", "width", "noise"), [(1, 8, 1), (1, 8, 40), (3, 40, 1), (7, 20, 5)]
)
def test_the_matrix(channels, width, noise, edge_width, blur, dtype):
    image = stripes(channels, width, noise).astype(dtype)
    assert_allclose(matrix_of(image, None, edge_width), expected_matrix(image, blur), atol=2e-4)


def test_equal_channels_make_one_component():
    grey = stripes(1, 40, 3).astype("f4")
    assert_allclose(matrix_of(grey.repeat(3, axis=0)), matrix_of(grey).repeat(3, 1) / 3, rtol=1e-4)


def test_what_lies_outside_the_mask_does_not_count():
    image, mask = stripes(3, 40, 3).astype("f4"), np.indices(SHAPE)[1] < 70
    assert_array_equal(matrix_of(np.where(mask, image, np.nan), mask), matrix_of(image, mask))


def test_a_drawing_has_no_matrix():
    assert matrix_of(np.indices(SHAPE, "u1")[1:] // 4 * 8) is None
