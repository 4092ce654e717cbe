"""What scripts usually do with pydensecrf. Its timed processes must not pay to import pydcrf."""

from collections.abc import Sequence

import cv2
import numpy as np


def usual_recipe(image: np.ndarray, logits: np.ndarray, setting: Sequence[float]) -> np.ndarray:
    """Resize, softmax, unary, inference and argmax. `setting` is the six numbers of a `Params`."""
    from pydensecrf.densecrf import DenseCRF2D
    from pydensecrf.utils import unary_from_softmax

    iterations, gaussian_sxy, gaussian_weight, sxy, srgb, weight = setting
    height, width = image.shape[:2]
    scores = np.stack([cv2.resize(plane, (width, height)) for plane in logits])
    odds = np.exp(scores - scores.max(axis=0))
    crf = DenseCRF2D(width, height, len(logits))
    crf.setUnaryEnergy(unary_from_softmax(odds / odds.sum(axis=0)))
    crf.addPairwiseGaussian(sxy=gaussian_sxy, compat=gaussian_weight)
    crf.addPairwiseBilateral(sxy=sxy, srgb=srgb, rgbim=image, compat=weight)
    return np.argmax(crf.inference(int(iterations)), axis=0).reshape(height, width)
