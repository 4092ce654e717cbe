"""A core in a thin shell keeps to its own edge, and a lone region still finds a distant one."""

import itertools

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

import pydcrf


def radii(ndim, size):
    return np.linalg.norm(np.indices((size,) * ndim).T - size // 2, axis=-1).T


@pytest.mark.parametrize("kind", ["probs", "labels"])
@pytest.mark.parametrize("shell", [3, 4, 6])
@pytest.mark.parametrize(("ndim", "core"), [(2, 4), (2, 8), (2, 16), (3, 4), (3, 8)])
def test_a_core_does_not_flood_its_shell(ndim, core, shell, kind):
    radius = radii(ndim, 2 * (core + shell + 6))
    truth = radius < core
    for offset, noise in itertools.product([-1, -0.6, -0.3, 0.3], [3, 10, 25]):
        image = np.random.default_rng(0).normal(100 * truth + 100 * (radius < core + shell), noise)
        inside = expit(3 * (core + offset - radius))
        given = {"probs": np.stack([1 - inside, inside]), "labels": np.uint8(inside > 0.5)}
        found = pydcrf.refine(image, **{kind: given[kind]})
        assert np.sum(found != truth) <= np.sum(given["labels"] != truth), (offset, noise)


@pytest.mark.parametrize("blur", [0, 1])
def test_an_outline_that_is_partly_on_a_single_edge_is_mended_elsewhere(blur):
    rows, columns = np.indices((96, 96)) - 48
    radius = radii(2, 96)
    truth = radius < 24
    image = np.random.default_rng(0).normal(ndimage.gaussian_filter(100.0 * truth, blur), 3)
    bumps = radius < 24 + 6 * np.maximum(np.sin(3 * np.arctan2(rows, columns)), 0)
    found = pydcrf.refine(image, labels=np.uint8(bumps))
    assert np.sum(found != truth) < 0.2 * np.sum(bumps != truth)
