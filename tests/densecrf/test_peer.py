"""The same script, run on pydcrf and on pydensecrf, gives the same answer.

Only a quick share of the photographs runs unless PYDCRF_TEST_ALL=1.
"""

import os

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from skimage import data

import pydcrf
from pydcrf import densecrf, utils
from pydcrf.cli.bench.agreement import agreement

EVERYTHING = os.environ.get("PYDCRF_TEST_ALL") == "1"
PHOTOGRAPHS = [("voc", 0), ("camvid", 0)]
if EVERYTHING:
    PHOTOGRAPHS = [("voc", index) for index in range(7)]
    PHOTOGRAPHS += [(name, index) for name in ("camvid", "clothing") for index in range(0, 30, 5)]
L = 21
RNG = np.random.default_rng(0)
COMPATS = {
    "number": 4,
    "vector": RNG.uniform(-5, -2, L).astype(np.float32),
    "matrix": (RNG.normal(0, 0.5, (L, L)) - 4 * np.eye(L)).astype(np.float32),
}


def unary_for(image, logits):
    upsampled = [cv2.resize(plane, image.shape[1::-1]) for plane in logits.astype(np.float32)]
    return utils.unary_from_softmax(softmax(np.stack(upsampled), axis=0))


def assert_close(ours, theirs):
    result = agreement(ours, np.array(theirs))
    assert result.close, result


def image_model(module, image, unary, params):
    crf = module.DenseCRF2D(image.shape[1], image.shape[0], len(unary))
    crf.setUnaryEnergy(unary)
    crf.addPairwiseGaussian(sxy=params.gaussian_sxy, compat=params.gaussian_weight)
    crf.addPairwiseBilateral(
        sxy=params.bilateral_sxy,
        srgb=params.bilateral_srgb,
        rgbim=image,
        compat=params.bilateral_weight,
    )
    return crf


@pytest.fixture(scope="module")
def scene():
    image = cv2.resize(data.astronaut(), (112, 96), interpolation=cv2.INTER_AREA)
    return image, unary_for(image, np.load(f"{pydcrf.__path__[0]}/data/astronaut.npy"))


@pytest.fixture(scope="module")
def peer_utils(peer):
    return pytest.importorskip("pydensecrf.utils")


@pytest.mark.parametrize("preset", ["pydensecrf", "deeplab"])
@pytest.mark.parametrize(("name", "index"), PHOTOGRAPHS)
def test_photographs(peer, data_dir, name, index, preset):
    path = sorted((data_dir / name / "images").iterdir())[index]
    image = np.array(Image.open(path).convert("RGB"))
    unary = unary_for(image, np.load(data_dir / name / "logits" / f"{path.stem}.npy"))
    params = pydcrf.PRESETS[preset]
    assert_close(*(image_model(m, image, unary, params).inference(10) for m in (densecrf, peer)))


@pytest.mark.parametrize("normalization", [member.name for member in pydcrf.NormalizationType])
@pytest.mark.parametrize("kind", COMPATS)
@pytest.mark.parametrize("two_d", [True, False], ids=["DenseCRF2D", "DenseCRF"])
def test_each_normalization_and_compat(peer, scene, two_d, kind, normalization):
    image, unary = scene
    height, width = image.shape[:2]

    def run(module):
        options = COMPATS[kind], module.FULL_KERNEL, getattr(module, normalization)
        if two_d:
            crf = module.DenseCRF2D(width, height, L)
            crf.addPairwiseGaussian((2, 1), *options)
            crf.addPairwiseBilateral((20, 30), (13, 9, 11), image, *options)
        else:
            crf = module.DenseCRF(width * height, L)
            crf.addPairwiseEnergy(utils.create_pairwise_gaussian((1, 2), (height, width)), *options)
            crf.addPairwiseEnergy(utils.create_pairwise_bilateral((30, 20), 13, image, 2), *options)
        crf.setUnary(module.ConstUnary(unary))
        return crf.inference(5)

    assert_close(run(densecrf), run(peer))


def test_steps_and_kl_divergence(peer, scene):
    ours, theirs = (image_model(m, *scene, pydcrf.PRESETS["pydensecrf"]) for m in (densecrf, peer))
    our_state, their_state = ours.startInference(), theirs.startInference()
    for _ in range(5):
        assert_close(our_state[0], their_state[0])
        expected = theirs.klDivergence(their_state[0])
        # Against the same sum in float64, pydensecrf's is itself off by 1.4e-5 here.
        assert ours.klDivergence(our_state[0]) == pytest.approx(expected, rel=2e-5)
        ours.stepInference(*our_state)
        theirs.stepInference(*their_state)


def test_logistic_unary(peer, scene):
    features = utils.create_pairwise_bilateral((50, 50), 100, scene[0], 2)
    weights = np.ascontiguousarray(COMPATS["matrix"][:, :5])
    results = []
    for module in densecrf, peer:
        crf = module.DenseCRF(features.shape[1], L)
        crf.setUnary(module.LogisticUnary(L=weights, f=features))
        crf.addPairwiseEnergy(features=features, compat=1)
        results.append(crf.inference(3))
    assert_close(*results)


def test_brain_volume(peer, data_dir):
    with np.load(data_dir / "volume" / "brain.npz") as brain:
        part = np.s_[:] if EVERYTHING else np.s_[50:70]
        volume, mask = brain["image"][part], brain["init"][part] > 0
    results = []
    for module in densecrf, peer:
        crf = module.DenseCRF(volume.size, 2)
        crf.setUnaryEnergy(utils.unary_from_labels(mask, 2, 0.7, zero_unsure=False))
        crf.addPairwiseEnergy(utils.create_pairwise_gaussian((1, 1, 1), volume.shape), 3)
        crf.addPairwiseEnergy(utils.create_pairwise_bilateral((10, 10, 10), (10,), volume), 10)
        results.append(crf.inference(5))
    assert_close(*results)


def test_features_have_the_same_bits(peer_utils, scene):
    image = scene[0]
    for name, arguments in [
        ("create_pairwise_gaussian", {"sdims": (3, 6.67, 0.3), "shape": (5, 40, 30)}),
        ("create_pairwise_bilateral", {"sdims": (67, 3.3), "schan": 13, "img": image, "chdim": 2}),
        ("create_pairwise_bilateral", {"sdims": (7,), "schan": (0.1,), "img": image, "chdim": 2}),
        ("create_pairwise_bilateral", {"sdims": (7, 7), "schan": 0.01, "img": image / 255}),
    ]:
        ours, theirs = (getattr(module, name)(**arguments) for module in (utils, peer_utils))
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_unaries_are_the_same(peer_utils, scene):
    probs, labels = np.exp(-scene[1]), scene[1].argmin(axis=0)
    for name, arguments in [
        ("unary_from_softmax", {"sm": probs}),
        ("unary_from_softmax", {"sm": probs, "scale": 0.8, "clip": 0.02}),
        ("softmax_to_unary", {"sm": probs, "GT_PROB": 0.9}),
        ("unary_from_labels", {"labels": labels, "n_labels": L, "gt_prob": 0.7}),
        ("unary_from_labels", {"labels": labels, "n_labels": L, "gt_prob": 0.7, "zero_unsure": 0}),
        ("compute_unary", {"labels": labels, "M": L}),
    ]:
        ours, theirs = (getattr(module, name)(**arguments) for module in (utils, peer_utils))
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)
