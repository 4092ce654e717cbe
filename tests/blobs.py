"""Seeded synthetic images of any shape, with known segmentations."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Scene(NamedTuple):
    image: np.ndarray  # uint8 (*shape, channels)
    truth: np.ndarray  # uint8 (*shape)
    logits: np.ndarray  # float32 (labels, *shape): the truth, blurred and noisy


def make_scene(shape=(24, 36), labels=5, channels=3, seed=0, blob=4):
    """Blobs about `blob` points in radius, each class with a noisy colour of its own."""
    rng = np.random.default_rng(seed)
    widths = (0, *[blob] * len(shape))
    truth = ndimage.gaussian_filter(rng.normal(size=(labels, *shape)), widths).argmax(0)
    image = rng.uniform(30, 220, (labels, channels))[truth] + rng.normal(0, 2, (*shape, channels))
    one_hot = np.moveaxis(np.eye(labels)[truth], -1, 0)
    logits = 2 * ndimage.gaussian_filter(one_hot, np.sign(widths)) + rng.normal(size=one_hot.shape)
    return Scene(image.astype("u1"), truth.astype("u1"), logits.astype("f4"))
