"""A 1-D sequence: smooth a classifier's flickering frame labels over time, up to the real cuts."""

import numpy as np
from scipy.special import softmax

from pydcrf.densecrf import DenseCRF
from pydcrf.utils import unary_from_softmax

ACTIONS = 4

random = np.random.default_rng(0)
truth = np.repeat([0, 2, 1, 3, 0, 1], [120, 45, 200, 30, 90, 115])  # One action per frame.
probs = softmax(1.5 * np.eye(ACTIONS)[:, truth] + random.normal(size=(ACTIONS, len(truth))), axis=0)
# Any signal that jumps where the action does, such as the frame's mean brightness.
brightness = np.array([40, 150, 90, 200])[truth] + random.normal(0, 8, len(truth))
frame = np.arange(len(truth))

# Each feature is divided by its width: frames within about one unit of each other interact.
crf = DenseCRF(len(truth), ACTIONS)
crf.setUnaryEnergy(unary_from_softmax(probs))
crf.addPairwiseEnergy(np.stack([frame / 3]), compat=2)
crf.addPairwiseEnergy(np.stack([frame / 25, brightness / 15]), compat=6)
smoothed = crf.inference(10).argmax(axis=0)

before, after = np.mean(probs.argmax(axis=0) == truth), np.mean(smoothed == truth)
print(f"accuracy: {before:.1%} before, {after:.1%} after")
