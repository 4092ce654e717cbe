"""Seeded synthetic images with known segmentations."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

COLOURS = np.array([[40, 90, 60], [200, 60, 50], [70, 80, 210]])


class Scene(NamedTuple):
    image: np.ndarray  # uint8 (*shape, channels)
    truth: np.ndarray  # uint8 (*shape)
    logits: np.ndarray  # float32 (labels, *shape): the truth, blurred and noisy


def paint(truth, colours, noise=0, rng=None):
    """An image in which each class has its own colour."""
    image = np.asarray(colours)[truth]
    if rng:
        image = image + rng.normal(0, noise, image.shape)
    return image.clip(0, 255).astype(np.uint8)


def one_hot(truth, labels):
    return np.equal.outer(np.arange(labels), truth).astype(float)


def make_scene(shape=(24, 36), labels=5, channels=3, seed=0, blob=4):
    """Blobs about `blob` points in radius, in any number of axes."""
    rng = np.random.default_rng(seed)
    widths = (0, *[blob] * len(shape))
    truth = ndimage.gaussian_filter(rng.normal(size=(labels, *shape)), widths).argmax(0)
    image = paint(truth, rng.uniform(30, 220, (labels, channels)), 2, rng)
    logits = 2 * ndimage.gaussian_filter(one_hot(truth, labels), np.sign(widths))
    return Scene(image, truth.astype("u1"), (logits + rng.normal(size=logits.shape)).astype("f4"))


def disc_sample(seed, noise=3.0, zoom=1):
    """Two discs on a background, with scores at an eighth the size that miss their edges."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((72 * zoom, 96 * zoom)) / zoom
    truth = np.zeros(rows.shape, np.uint8)
    for label, column in (1, 28), (2, 68):
        row, radius = rng.uniform(28, 44), rng.uniform(12, 19)
        truth[np.hypot(rows - row, columns - column) < radius] = label
    image = paint(truth, COLOURS, noise, rng)
    coarse = truth[2 * zoom :: 8 * zoom, 2 * zoom :: 8 * zoom]
    logits = 3 * one_hot(coarse, 3) + rng.normal(0, 0.7, (3, 9, 12))
    return {"image": image, "logits": logits, "truth": truth}


def disc_samples(count, **arguments):
    return [disc_sample(seed, **arguments) for seed in range(count)]
