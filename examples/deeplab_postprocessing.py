"""DeepLab-style post-processing: fit a network's coarse softmax maps to the image's edges."""

from importlib.resources import files

import numpy as np
from scipy.special import softmax
from skimage.data import astronaut

import pydcrf

PERSON = 15  # Of the 21 PASCAL VOC classes.

image = astronaut()  # (512, 512, 3)
logits = np.load(files("pydcrf") / "data" / "astronaut.npy")  # (21, 32, 32), from a network
probs = softmax(logits.astype(np.float32), axis=0)

# `refine` upsamples the maps itself. Zero iterations show what the network alone says.
before = pydcrf.refine(image, probs=probs, params=pydcrf.Params(iterations=0))
after = pydcrf.refine(image, probs=probs, params="deeplab")

print(f"person: {np.mean(before == PERSON):.1%} before, {np.mean(after == PERSON):.1%} after")
print(f"changed: {np.mean(before != after):.1%}")
