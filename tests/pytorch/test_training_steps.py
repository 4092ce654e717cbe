"""The steps around the CRF that the loss and the layer leave to the core, and their threads."""

import threading

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

torch = pytest.importorskip("torch", reason="needs the `torch` extra")

from pydcrf._engine.training import Resampling, raise_labels  # noqa: E402
from pydcrf.torch.threads import for_each_image, useful_threads  # noqa: E402


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(("step", "start"), [(1, 0), (2, 0.5), (2, 0), (0.3, -0.35), (3.1, 1.05)])
@pytest.mark.parametrize("shape", [(4, 4), (19, 43), (18, 74), (5, 7, 45)], ids=str)
def test_resampling_interpolates_and_has_its_transpose(shape, step, start, adds):
    rng = np.random.default_rng(0)
    places = [start + step * np.arange(size // step, dtype=float) for size in shape]
    resampling, values = Resampling(shape, places), rng.random((3, *shape), "f4")

    def apply(operator, given, shape):
        before = rng.random(shape, "f4")
        return (operator(given, before.copy(), factor=3, adds=adds) - adds * before) / 3

    grid = np.meshgrid(*places, indexing="ij")
    expected = np.array([map_coordinates(v, grid, order=1, mode="nearest").ravel() for v in values])
    np.testing.assert_allclose(apply(resampling, values, expected.shape), expected, atol=1e-6)
    probe = rng.random(expected.shape, "f4")
    back = apply(resampling.transposed, probe, (3, values[0].size))
    assert np.vdot(back, values) == pytest.approx(np.vdot(probe, expected), rel=1e-5)


@pytest.mark.parametrize("scale", [0, 1, 1e12])
def test_raising_changes_only_the_labels_own_logit(scale):
    rng = np.random.default_rng(0)
    given, labels = scale * rng.standard_normal((5, 9000), "f4"), rng.integers(0, 5, 9000, "u2")
    raise_labels(raised := given.copy(), labels)
    np.testing.assert_array_equal(raised.argmax(0), labels)
    np.testing.assert_array_equal(raised != given, np.arange(5)[:, None] == labels)
    np.testing.assert_allclose(raised.max(0), given.max(0), 2e-5, 2e-5)


def test_images_share_the_threads():
    meeting = threading.Barrier(2, timeout=60)

    def task(index, threads):
        meeting.wait()
        return index, threads

    assert for_each_image(task, 2, 6) == [(0, 3), (1, 3)]
    assert for_each_image(lambda _, n: (threading.get_ident(), n), 1, 6) == [
        (threading.get_ident(), 6)
    ]


def test_tiny_images_get_few_threads():
    assert [useful_threads(16, side**2) for side in (64, 256)] == [3, 16]
