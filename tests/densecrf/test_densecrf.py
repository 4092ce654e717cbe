"""The two classes: their results, and the odd input that must just work."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import Filter, grid_features, mean_field
from scipy.special import softmax

import pydcrf
from pydcrf import densecrf as dcrf
from pydcrf.utils import create_pairwise_bilateral, create_pairwise_gaussian

H, W, L = 18, 23, 4
N = H * W
RNG = np.random.default_rng(0)
IMAGE = (RNG.integers(0, 30, (H, W, 3)) + 80 * (np.arange(W) > 9)[:, None]).astype(np.uint8)
UNARY = RNG.integers(0, 4, (L, N)).astype(np.float32)
FEATURES = grid_features((H, W), 6, IMAGE, 20)
VECTOR, MATRIX = RNG.normal(-1, 1, L), RNG.normal(0, 1, (L, L))
POTTS = -np.eye(L)


class Named(dcrf.DenseCRF):
    def __init__(self, name):
        super().__init__(N, L)
        self.name = name


class Named2D(dcrf.DenseCRF2D):
    def __init__(self, name):
        super().__init__(W, H, L)
        self.name = name


def model(unary=UNARY, image=IMAGE, compat=3, srgb=20, **options):
    crf = dcrf.DenseCRF2D(W, H, L)
    crf.setUnaryEnergy(unary)
    crf.addPairwiseBilateral(sxy=6, srgb=srgb, rgbim=image, compat=compat, **options)
    return crf


def assert_matches(crf, terms, unary=UNARY):
    result = crf.inference(3)
    assert result.dtype == np.float32
    assert_allclose(result, mean_field(-unary, terms, 3), atol=2e-3)


def layouts(array):
    """The same values, stored in each way that a user may hold them."""
    read_only = array.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + array.astype("f4").tobytes(), "f4", offset=1)
    return [
        *(array.astype(dtype) for dtype in ("f2", "f8", ">f4", "g", "u1", ">u2", "i8")),
        np.asfortranarray(array),
        array[::-1].copy()[::-1],
        array.repeat(2, axis=1)[:, ::2],
        unaligned.reshape(array.shape),
        read_only,
        array.tolist(),
    ]


@pytest.mark.parametrize("normalization", dcrf.NormalizationType)
@pytest.mark.parametrize(
    ("compat", "mu"),
    [(2, 2 * POTTS), (VECTOR, np.diag(VECTOR)), (MATRIX, (MATRIX + MATRIX.T) / 2)],
    ids=["number", "vector", "matrix"],
)
def test_compat_and_normalization(compat, mu, normalization):
    crf = model(compat=compat, normalization=int(normalization))
    assert_matches(crf, [(Filter(FEATURES, normalization), mu)])


def test_width_pairs_are_x_then_y():
    crf = dcrf.DenseCRF2D(W, H, L)
    crf.setUnaryEnergy(UNARY)
    crf.addPairwiseGaussian((1, 4), 2)
    crf.addPairwiseBilateral((9, 3), (5, 10, 20), IMAGE, 3)
    raw = grid_features((H, W), 1, IMAGE)
    gaussian = Filter(raw[:2] / np.float32([[1], [4]]))
    bilateral = Filter(raw / np.float32([[9], [3], [5], [10], [20]]))
    assert_matches(crf, [(gaussian, 2 * POTTS), (bilateral, 3 * POTTS)])


@pytest.mark.parametrize("shape", [(N,), (H, W), (1, N), (N, 1), (2, 9, W), (2, 3, 3, W)])
@pytest.mark.parametrize("unary_first", [True, False])
def test_features_from_any_array_shape(shape, unary_first):
    features = create_pairwise_bilateral(3, 20, IMAGE[..., 0].reshape(shape))
    crf = dcrf.DenseCRF(nvar=N, nlabels=L)
    calls = [lambda: crf.addPairwiseEnergy(features, 3), lambda: crf.setUnaryEnergy(UNARY)]
    for call in calls[::-1] if unary_first else calls:
        call()
    assert_matches(crf, [(Filter(features), 3 * POTTS)])


def test_coordinate_features_are_tiled_in_space():
    for shape in (H, W), (2, 9, W):
        assert dcrf._likely_shape(create_pairwise_gaussian(3, shape)) == shape
    assert dcrf._likely_shape(np.random.default_rng(1).random((3, N))) == (N,)


@pytest.mark.parametrize("count", [1, 2, 7, 32])
def test_any_number_of_features(count):
    features = np.random.default_rng(count).normal(0, 0.3, (count, N)).astype(np.float32)
    crf = dcrf.DenseCRF(N, L)
    crf.setUnaryEnergy(UNARY)
    crf.addPairwiseEnergy(features, 2)
    assert_matches(crf, [(Filter(features), 2 * POTTS)])


def test_steps_change_q_in_place():
    crf = model()
    q, tmp1, tmp2 = crf.startInference()
    assert_allclose(q, softmax(-UNARY, axis=0), atol=1e-6)
    other = np.asfortranarray(q, np.float64)
    for _ in range(3):
        assert crf.stepInference(q, tmp1, tmp2) is None
        crf.stepInference(other, tmp1, tmp2)
    assert_allclose(q, mean_field(-UNARY, [(Filter(FEATURES), 3 * POTTS)], 3), atol=2e-5)
    assert_array_equal(other, q)


def test_kl_divergence_with_impossible_labels():
    unary = UNARY.copy()
    unary[1, ::3] = np.inf
    crf = model(unary)
    q = crf.inference(2)
    assert not q[1, ::3].any()
    expected = np.sum(q * (np.log(np.maximum(q, 1e-20)) + UNARY - 3 * Filter(FEATURES)(q)))
    assert crf.klDivergence(q) == pytest.approx(expected, rel=1e-5)


def test_map_and_the_energies_of_a_labelling():
    crf = model(compat=MATRIX)
    labels = crf.map(3)
    assert_array_equal(labels, crf.inference(3).argmax(axis=0))
    places = labels, np.arange(N)
    costs = (MATRIX + MATRIX.T) / 2 @ Filter(FEATURES)(np.eye(L)[:, labels])
    assert_array_equal(crf.unaryEnergy(labels), UNARY[places])
    assert_allclose(crf.pairwiseEnergy(labels.reshape(H, W)), costs[places] / 2, atol=1e-5)


def test_unary_objects_serve_many_models_and_replace_each_other():
    weights, features = MATRIX[:, :3], FEATURES[:3]
    shared = [(dcrf.ConstUnary(UNARY), UNARY)]
    shared.append((dcrf.LogisticUnary(weights, features), weights @ features))
    for crf in dcrf.DenseCRF(N, L), dcrf.DenseCRF2D(W, H, L):
        for unary, energy in shared:
            assert isinstance(unary, dcrf.Unary)
            crf.setUnary(unary)
            assert_matches(crf, [], energy)
        crf.setUnaryEnergy(2 * weights, features)
        assert_matches(crf, [], 2 * weights @ features)


def test_no_unary_is_zero_energy():
    crf = dcrf.DenseCRF(N, L)
    assert crf.klDivergence(crf.inference(2)) == pytest.approx(-N * np.log(L))
    crf.addPairwiseEnergy(FEATURES, VECTOR)
    assert_matches(crf, [(Filter(FEATURES), np.diag(VECTOR))], 0 * UNARY)


@pytest.mark.parametrize(("w", "h", "labels"), [(1, 1, 3), (9, 1, 3), (1, 9, 3), (4, 3, 1)])
def test_smallest_models(w, h, labels):
    unary, image = UNARY[:labels, : w * h], IMAGE[:h, :w]
    crf = dcrf.DenseCRF2D(w, h, labels)
    crf.setUnaryEnergy(unary)
    crf.addPairwiseBilateral(0.25, 20, image, 2)
    kernel = Filter(grid_features((h, w), 0.25, image, 20))
    assert_matches(crf, [(kernel, -2 * np.eye(labels))], unary)


def test_any_dtype_and_layout_gives_the_same_bits():
    expected = model().inference(2)
    for unary, image in zip(layouts(UNARY), layouts(IMAGE), strict=True):
        assert_array_equal(model(unary, image).inference(2), expected)
    assert_array_equal(model(image=Image.fromarray(IMAGE)).inference(2), expected)
    assert_array_equal(model(UNARY > 1).inference(2), model(1.0 * (UNARY > 1)).inference(2))


def test_features_of_any_dtype_and_layout():
    results = []
    for features in layouts(np.round(FEATURES)):
        crf = dcrf.DenseCRF(N, L)
        crf.addPairwiseEnergy(features, VECTOR)
        results.append(crf.inference(2))
    assert_array_equal(results[1:], results[:-1])


def test_tensors():
    torch = pytest.importorskip("torch")
    unary = torch.tensor(UNARY, requires_grad=True)
    crf = model(unary, torch.tensor(IMAGE), compat=torch.tensor(3.0))
    assert_array_equal(crf.inference(2), model().inference(2))


def test_numpy_scalars():
    crf = dcrf.DenseCRF2D(np.uint8(W), np.uint8(H), np.int64(L))
    crf.setUnaryEnergy(UNARY)
    crf.addPairwiseBilateral(np.float32(6), np.uint8(20), IMAGE, np.uint8(3), np.int64(1))
    assert_array_equal(crf.inference(np.int32(2)), model().inference(2))


@pytest.mark.parametrize(
    ("image", "srgb"),
    [
        (IMAGE[..., 0], 20),
        (IMAGE[..., 0] > 50, 1),
        (IMAGE / 255 - 0.2, 0.1),
        (np.dstack([IMAGE, IMAGE[::-1], IMAGE[:, ::-1]]), 40),
        (IMAGE[..., 0].astype(np.uint16) * 600, 0.5),
    ],
    ids=["grey", "bool", "float", "nine bands", "16-bit"],
)
def test_image_values_are_taken_as_given(image, srgb):
    kernel = Filter(grid_features((H, W), 6, image, srgb))
    assert_matches(model(image=image, srgb=srgb), [(kernel, 3 * POTTS)])


def test_swapped_sizes_are_fine_while_no_image_contradicts_them():
    crf = dcrf.DenseCRF2D(H, W, L)
    crf.setUnaryEnergy(UNARY)
    crf.addPairwiseGaussian(2, 1)
    crf.addPairwiseEnergy(FEATURES, 3)
    assert_matches(crf, [(Filter(grid_features((W, H), 2)), POTTS), (Filter(FEATURES), 3 * POTTS)])


def test_inputs_and_model_do_not_change_each_other():
    originals = [UNARY, IMAGE, FEATURES, MATRIX, VECTOR]
    unary, image, features, matrix, vector = inputs = copy.deepcopy(originals)
    crf, constant = model(unary, image, matrix), dcrf.ConstUnary(unary)
    crf.addPairwiseEnergy(features, vector)
    expected = crf.inference(2)
    for array, original in zip(inputs, originals, strict=True):
        assert_array_equal(array, original)
        array[...] = 1
    assert_array_equal(crf.inference(2), expected)
    assert_array_equal(copy.deepcopy(crf).inference(2), expected)
    assert_array_equal(constant.energy(), UNARY)


@pytest.mark.parametrize("kind", [Named, Named2D])
@pytest.mark.parametrize(
    "unary", [None, dcrf.ConstUnary(UNARY), dcrf.LogisticUnary(MATRIX, FEATURES[:L])]
)
def test_subclasses_pickle(kind, unary):
    crf = kind("mine")
    if unary is not None:
        crf.setUnary(pickle.loads(pickle.dumps(unary)))
    crf.addPairwiseEnergy(create_pairwise_gaussian(2, (H, W)), VECTOR)
    restored = pickle.loads(pickle.dumps(crf))
    assert (type(restored), restored.name) == (kind, "mine")
    assert_array_equal(restored.inference(3), crf.inference(3))


def test_a_copy_takes_new_terms_alone():
    crf = model()
    copy.copy(crf).addPairwiseGaussian(1, 5)
    assert_array_equal(crf.inference(2), model().inference(2))


def test_threads_share_a_model():
    crf = model()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(crf.inference, [3] * 8)), [crf.inference(3)] * 8)


def test_a_model_shows_its_size():
    assert repr(model()) == "<DenseCRF2D: 23 x 18 points, 4 labels, 1 pairwise terms>"


def test_constants():
    assert (pydcrf.CONST_KERNEL, pydcrf.DIAG_KERNEL, pydcrf.FULL_KERNEL) == (0, 1, 2)
    for name in dcrf.__all__:
        assert getattr(pydcrf, name) is getattr(dcrf, name)
    for member in [*dcrf.KernelType, *dcrf.NormalizationType]:
        assert getattr(dcrf, member.name) is member


def test_install_as_pydensecrf():
    script = """
import importlib.util, pydcrf
pydcrf.install_as_pydensecrf()
pydcrf.install_as_pydensecrf()
import pydensecrf.densecrf as dcrf
from pydensecrf import utils
from pydensecrf.utils import unary_from_softmax
assert dcrf is pydcrf.densecrf and utils is pydcrf.utils
assert unary_from_softmax is pydcrf.utils.unary_from_softmax
assert importlib.util.find_spec("pydensecrf")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
