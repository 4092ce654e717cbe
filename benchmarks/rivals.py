"""What a user would pick in place of a CRF. Each takes a sample and gives labels."""

from collections.abc import Callable

import cv2
import numpy as np
from scored_sets import VOID, Sample
from skimage import filters, segmentation

# They are in opencv-contrib-python-headless, which replaces opencv-python-headless.
HAS_FILTERS = hasattr(cv2, "ximgproc")


def _filtered(sample: Sample, smooth: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Filter the upsampled probabilities of the labels that pass 0.08 somewhere."""
    logits = sample["logits"].astype(np.float32)
    odds = np.exp(logits - logits.max(axis=0))
    probs = odds / odds.sum(axis=0)
    kept = np.flatnonzero(probs.max(axis=(1, 2)) > 0.08)
    size = sample["image"].shape[1::-1]
    return kept[np.argmax([smooth(cv2.resize(probs[label], size)) for label in kept], axis=0)]


def fast_global_smoother(sample: Sample) -> np.ndarray:
    smoother = cv2.ximgproc.createFastGlobalSmootherFilter(sample["image"], 100, 5)
    return _filtered(sample, smoother.filter)


def guided_filter(sample: Sample) -> np.ndarray:
    stride = max(len(sample["image"]) / sample["logits"].shape[1], 14)
    guided = cv2.ximgproc.createGuidedFilter(sample["image"], round(stride / 2), 50)
    return _filtered(sample, guided.filter)


def _seeds(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The strokes' ids, and the strokes numbered from 1."""
    labels = sample["labels"]
    ids = np.setdiff1d(labels, [VOID])
    return ids, np.where(labels == VOID, 0, np.searchsorted(ids, labels) + 1)


def watershed(sample: Sample) -> np.ndarray:
    ids, seeds = _seeds(sample)
    bands = filters.gaussian(sample["image"], 1, channel_axis=-1).transpose(2, 0, 1)
    edges = np.linalg.norm([filters.sobel(band) for band in bands], axis=0)
    return ids[segmentation.watershed(edges, seeds) - 1]
