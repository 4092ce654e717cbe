"""Bad input to the two classes gets an error that says what to fix, and harms nothing."""

import numpy as np
import pytest

from pydcrf import ConstUnary, DenseCRF, DenseCRF2D, LogisticUnary, Unary
from pydcrf.utils import create_pairwise_bilateral, unary_from_softmax

H, W, L = 5, 7, 3
N = H * W
IMAGE = np.full((H, W, 3), 200, np.uint8)


def holding(value, shape, place):
    array = np.ones(shape)
    array[place] = value
    return array


def unary(*arguments):
    return lambda crf: crf.setUnaryEnergy(*arguments)


def gaussian(sxy=1, compat=1, **options):
    return lambda crf: crf.addPairwiseGaussian(sxy, compat, **options)


def bilateral(image=IMAGE, srgb=1):
    return lambda crf: crf.addPairwiseBilateral(1, srgb, image, 1)


def features(array):
    return lambda crf: crf.addPairwiseEnergy(array, 1)


MISTAKES = [
    (unary(holding(np.nan, (L, N), (1, 4))), r"unary holds nan at index \(1, 4\)"),
    (unary(holding(-np.inf, (L, N), (2, 0))), r"unary holds -inf at index \(2, 0\)"),
    (unary(holding(np.inf, (L, N), np.s_[:, 6])), r"every label impossible at point \(6,\)"),
    (unary(np.ones((L + 1, N))), r"\(4, 35\).*\(3, 35\)"),
    (unary(np.ones((N, L))), r"\(35, 3\).*\(3, 35\).*class axis looks last"),
    (unary(np.ones((H, W, L))), "class axis looks last"),
    (unary(unary_from_softmax(np.ones((H, W, L)))), "class axis looks last"),
    (unary(unary_from_softmax(np.ones((1, L, H, W)))), "batch axis"),
    (unary(np.ones((L, H, W))), r"points; flatten it with .reshape\(3, -1\)"),
    (unary(np.ones((L, W, H))), "width and height look swapped"),
    (unary(1.0), r"shape \(\)"),
    (unary(None), "real numbers, not None"),
    (unary(np.ones((L, N), complex)), "real numbers, not dtype complex"),
    (unary(np.ones((L, 2)), np.ones((3, N))), r"\(3, 2\).*\(3, 35\)"),
    (unary(np.ones((L, 2)), np.ones((2, 9))), r"\(3, 9\).*\(3, 35\)"),
    (unary(np.ones((L, 2)), holding(np.inf, (2, N), (1, 1))), r"f holds inf at index \(1, 1\)"),
    (lambda crf: crf.setUnary(ConstUnary(np.ones((L, 9)))), r"\(3, 9\).*\(3, 35\)"),
    (lambda crf: crf.setUnary(LogisticUnary([[np.nan]], [[1]])), "weights holds nan"),
    (lambda crf: crf.setUnary(np.ones((L, N))), "setUnaryEnergy"),
    *((gaussian(sxy), "sxy must be a finite width above 0") for sxy in (0, -1, np.nan, (1, 0))),
    (gaussian((1, 2, 3)), "sxy must be one number or 2"),
    (gaussian(1e-9), "sxy.*limit"),
    (gaussian(compat=np.ones(2)), r"compat has shape \(2,\).*\(3,\) or \(3, 3\)"),
    (gaussian(compat=np.nan), "compat holds nan"),
    (gaussian(compat=-1e30), r"compat holds -1e\+30; the limit"),
    (gaussian(compat="3"), "compat must be.*'3'"),
    (gaussian(kernel=3), "CONST_KERNEL.*FULL_KERNEL.*not 3"),
    (gaussian(normalization="after"), "NO_NORMALIZATION.*NORMALIZE_SYMMETRIC.*not 'after'"),
    (bilateral(srgb=0), "srgb must be a finite width above 0"),
    (bilateral(srgb=(1, 2)), "srgb must be one number or 3"),
    (bilateral(srgb=1e-6), "srgb.*limit"),
    (bilateral(IMAGE.swapaxes(0, 1)), r"\(7, 5, 3\).*\(5, 7\).*width and height look swapped"),
    (bilateral(np.moveaxis(IMAGE, 2, 0)), "channel axis looks first"),
    (bilateral(IMAGE[1:]), r"\(4, 7, 3\).*\(5, 7\)"),
    (bilateral(IMAGE[..., :0]), r"\(5, 7, 0\)"),
    (bilateral(holding(np.nan, (H, W, 3), (1, 2, 0))), r"rgbim holds nan at index \(1, 2, 0\)"),
    (features(np.ones((N, 2))), r"\(35, 2\).*\(d, 35\).*features.T"),
    (features(create_pairwise_bilateral((1, 1), 1, IMAGE)), "chdim=2"),
    (features(np.ones((2, N + 1))), r"needs \(d, 35\)$"),
    (lambda crf: crf.setUnary(Unary()), "override Unary.energy"),
    (features(np.ones((0, N))), "0 features"),
    (features(holding(np.inf, (2, N), (1, 3))), r"features holds inf at index \(1, 3\)"),
    (features(holding(1e12, (2, N), (1, 3))), "limit"),
    (lambda crf: crf.inference(-1), "niter must be from 0.*not -1"),
    (lambda crf: crf.map(2.5), "niter must be a whole number"),
    (lambda crf: crf.stepInference(np.ones((N, L)), None, None), "Q has shape.*looks last"),
    (lambda crf: crf.stepInference(np.ones((L, N), int)), "in place"),
    (lambda crf: crf.stepInference(np.broadcast_to(0.3, (L, N))), "writable"),
    (lambda crf: crf.klDivergence(holding(np.nan, (L, N), (0, 2))), r"Q holds nan.*\(0, 2\)"),
    (lambda crf: crf.klDivergence(holding(1e38, (L, N), (0, 2))), "probabilities"),
    (lambda crf: crf.unaryEnergy(np.full(N, 3)), "labels holds 3"),
    (lambda crf: crf.pairwiseEnergy(np.zeros((W, H))), "width and height look swapped"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_is_named_and_leaves_the_model_as_it_was(mistake, message):
    crf = DenseCRF2D(W, H, L)
    crf.setUnaryEnergy(np.random.default_rng(0).random((L, N)))
    crf.addPairwiseGaussian(1, 2)
    before = crf.inference(2)
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        mistake(crf)
    np.testing.assert_array_equal(crf.inference(2), before)


@pytest.mark.parametrize(
    ("kind", "sizes", "message"),
    [
        (DenseCRF, (0, 2), "nvar must be from 1"),
        (DenseCRF, (5, -2), "nlabels must be from 1"),
        (DenseCRF, (2**31, 2), "refine_tiled"),
        (DenseCRF, (5, 70_000), "tiles"),
        (DenseCRF2D, (-3, -3, 2), "must be from 1"),
        (DenseCRF2D, (2.5, 3, 2), "w must be a whole number"),
        (DenseCRF2D, (np.int32(70_000), np.int32(70_000), 2), "refine_tiled"),
    ],
)
def test_bad_sizes(kind, sizes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(*sizes)
