"""A label image from disk, through `DenseCRF2D` and through the general `DenseCRF`.

Usage: python label_image.py [PHOTO LABELS]. Without files it draws a rough mask of some coins.
`pydcrf refine PHOTO LABELS -o refined.png --preset pydensecrf` does the same in one command.
"""

import sys

import numpy as np
from PIL import Image
from skimage import data, filters

from pydcrf.densecrf import DenseCRF, DenseCRF2D
from pydcrf.io import Options, Pair
from pydcrf.utils import create_pairwise_bilateral, create_pairwise_gaussian, unary_from_labels


def make_sample_files() -> list[str]:
    coins = data.coins()
    rough = filters.gaussian(coins, 6, preserve_range=True) > 120
    Image.fromarray(coins).convert("RGB").save("coins.png")
    Image.fromarray(np.array([[0, 0, 90], [255, 200, 0]], np.uint8)[rough * 1]).save("rough.png")
    return ["coins.png", "rough.png"]


photo_path, labels_path = sys.argv[1:] or make_sample_files()
pair = Pair(photo_path, labels_path, Options(kind="labels", ignore=None))
image, labels = np.atleast_3d(pair.sample["image"]), pair.sample["labels"]
height, width = labels.shape
ids, rows = np.unique(labels, return_inverse=True)
unary = unary_from_labels(rows, len(ids), gt_prob=0.7, zero_unsure=False)

# The class for images makes the features itself.
crf = DenseCRF2D(width, height, len(ids))
crf.setUnaryEnergy(unary)
crf.addPairwiseGaussian(sxy=3, compat=3)
crf.addPairwiseBilateral(sxy=80, srgb=13, rgbim=image, compat=10)
from_2d = crf.inference(5).argmax(axis=0)

# The general class takes any features, one column per point.
general = DenseCRF(width * height, len(ids))
general.setUnaryEnergy(unary)
general.addPairwiseEnergy(create_pairwise_gaussian((3, 3), (height, width)), compat=3)
general.addPairwiseEnergy(create_pairwise_bilateral((80, 80), 13, image, chdim=2), compat=10)
from_general = general.inference(5).argmax(axis=0)

pair.write("refined.png", ids[from_2d].reshape(height, width))
print(f"the two classes agree on {np.mean(from_2d == from_general):.1%} of the pixels")
print(f"refined.png differs from {labels_path} on {np.mean(from_2d != rows.ravel()):.1%}")
