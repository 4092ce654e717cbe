"""Small scenes with known truth, and coarse scores that miss their edges."""

import numpy as np

COLOURS = np.array([[40, 90, 60], [200, 60, 50], [70, 80, 210]])


def scene(seed, noise=3.0, zoom=1):
    """A sample of three classes: two discs on a background, with scores at an eighth the size."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((72 * zoom, 96 * zoom)) / zoom
    truth = np.zeros(rows.shape, np.uint8)
    for label, column in (1, 28), (2, 68):
        row, radius = rng.uniform(28, 44), rng.uniform(12, 19)
        truth[np.hypot(rows - row, columns - column) < radius] = label
    image = COLOURS[truth] + rng.normal(0, noise, (*truth.shape, 3))
    coarse = truth[2 * zoom :: 8 * zoom, 2 * zoom :: 8 * zoom]
    logits = 3.0 * (coarse == np.arange(3)[:, None, None]) + rng.normal(0, 0.7, (3, 9, 12))
    return {"image": image.clip(0, 255).astype(np.uint8), "logits": logits, "truth": truth}


def scenes(count, **arguments):
    return [scene(seed, **arguments) for seed in range(count)]
