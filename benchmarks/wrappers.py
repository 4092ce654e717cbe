"""Whole wrappers as people write them: `utils`, the CRF and the argmax are all timed."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from scenes import DATA, scenes, scored_images

from pydcrf import PRESETS, Params
from pydcrf.cli.bench.cases import Array, Job, Library, probabilities, run_image

TINY = Params(5, 0.25, 3, 6.67, 13, 10)  # The usual widths, for scores at a twelfth of the size.


def _with_argmax(marginals: Array) -> Array:
    """Pays for the labels, and returns the marginals so that they can be compared."""
    np.argmax(marginals, axis=0)
    return marginals


def _from_probs(image: Array, probs: Array, params: Params, library: Library) -> Array:
    unary = np.ascontiguousarray(library.utils.unary_from_softmax(probs))
    return _with_argmax(run_image(image, unary, params, None, library))


def two_labels() -> Iterator[Job]:
    def job(image: Array, foreground: Array, library: Library) -> Array:
        probs = np.stack([1 - foreground, foreground])
        return _from_probs(image, probs, PRESETS["cutler"], library)

    return (partial(job, image, 1 - probs[0]) for image, probs in scenes("voc"))


def hard_labels() -> Iterator[Job]:
    def job(image: Array, labels: Array, library: Library) -> Array:
        unary = library.utils.unary_from_labels(labels, 21, gt_prob=0.7, zero_unsure=False)
        return _with_argmax(run_image(image, unary, PRESETS["irn"], None, library))

    return (partial(job, image, probs.argmax(axis=0)) for image, probs in scenes("voc"))


def tiny_calls() -> Iterator[Job]:
    """A training batch of 41 x 41 maps."""
    batch = []
    for image, logits in scored_images("voc"):
        small = cv2.resize(image, (41, 41), interpolation=cv2.INTER_AREA)
        batch.append((small, probabilities(small, logits=logits)))

    def job(library: Library) -> Array:
        return [_from_probs(*sample, TINY, library) for sample in batch * 4][-1]

    yield from [job] * 3


def volume() -> Iterator[Job]:
    with np.load(DATA / "volume" / "brain.npz") as brain:
        image, mask = brain["image"], (brain["init"] > 0).astype(np.uint8)

    def job(library: Library) -> Array:
        utils = library.utils
        crf = library.densecrf.DenseCRF(image.size, 2)
        crf.setUnaryEnergy(utils.unary_from_labels(mask, 2, 0.7, zero_unsure=False))
        crf.addPairwiseEnergy(utils.create_pairwise_gaussian((1, 1, 1), image.shape), 3)
        crf.addPairwiseEnergy(utils.create_pairwise_bilateral((10, 10, 10), (10,), image), 10)
        return _with_argmax(np.asarray(crf.inference(5)))

    yield job


WRAPPERS = two_labels, hard_labels, tiny_calls, volume
