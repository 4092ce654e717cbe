import numpy as np
import pytest
from crfrnn_cases import random_case
from numpy.testing import assert_array_equal, assert_equal

from pydcrf.crfrnn import WEIGHT_NAMES, CrfRnn, convert_weights, read_par_files

WEIGHTS = random_case().weights
SPATIAL, BILATERAL, COMPATIBILITY = WEIGHTS.values()


@pytest.mark.parametrize("target", ["torch", "keras", "caffe"])
@pytest.mark.parametrize("source", ["torch", "keras", "caffe"])
def test_only_the_compatibility_changes_sign(source, target):
    sign = -1 if (source == "torch") != (target == "torch") else 1
    converted = convert_weights(WEIGHTS, source, target)
    assert tuple(converted) == WEIGHT_NAMES
    assert_equal(list(converted.values()), [SPATIAL, BILATERAL, sign * COMPATIBILITY])
    assert not any(np.shares_memory(converted[name], WEIGHTS[name]) for name in WEIGHT_NAMES)


@pytest.mark.parametrize(
    "saved",
    [
        {"conv.weight": np.ones(3), **{f"crfrnn.{k}": v for k, v in reversed(WEIGHTS.items())}},
        {f"crfrnn/{name}:0": matrix.astype(">f8") for name, matrix in WEIGHTS.items()},
        [matrix.tolist() for matrix in WEIGHTS.values()],
        [matrix[None, None] for matrix in WEIGHTS.values()],
        WEIGHTS.values(),
    ],
)
def test_weights_as_frameworks_save_them(saved):
    assert_equal(convert_weights(saved, "keras", "keras"), WEIGHTS)


def test_weights_survive_a_file(tmp_path):
    np.savez(tmp_path / "crf.npz", **random_case().numpy_layer().export_weights("caffe"))
    layer = CrfRnn(4)
    with np.load(tmp_path / "crf.npz") as saved:
        layer.import_weights(saved, "caffe")
    assert_equal({name: getattr(layer, name) for name in WEIGHT_NAMES}, WEIGHTS)


@pytest.mark.parametrize(
    ("weights", "source", "message"),
    [
        (WEIGHTS, "pytorch", "source must be one of 'torch', 'keras', 'caffe'"),
        ({}, "torch", "ends in 'spatial_ker_weights', but has none"),
        ({**WEIGHTS, "b.compatibility_matrix": SPATIAL}, "torch", "b.compatibility_matrix"),
        ([SPATIAL, BILATERAL], "torch", "has 2 arrays"),
        ("weights.pth", "torch", "a mapping or a list"),
        ([np.eye(3)] * 3, "torch", r"shape \(3, 3\), but 4 labels"),
        ([SPATIAL, BILATERAL, np.ones(4)], "torch", r"compatibility_matrix has shape \(4,\)"),
        ([SPATIAL, BILATERAL, SPATIAL * np.inf], "torch", "compatibility_matrix holds"),
        ([SPATIAL, np.eye(4) * 1e300, SPATIAL], "torch", "bilateral_ker_weights.*limit"),
    ],
)
def test_bad_weights_are_refused_and_change_nothing(weights, source, message):
    layer = CrfRnn(4)
    with pytest.raises((TypeError, ValueError), match=message):
        layer.import_weights(weights, source)
    assert_equal(vars(layer), vars(CrfRnn(4)))


def read(folder, spatial, bilateral=b"5 5 5"):
    (folder / "spatial.par").write_bytes(spatial)
    (folder / "bilateral.par").write_bytes(bilateral)
    return read_par_files(folder / "spatial.par", str(folder / "bilateral.par"))


def test_caffes_usual_files_give_the_initial_layer(tmp_path):
    layer = CrfRnn(4)
    layer.import_weights(WEIGHTS, "torch")
    layer.import_weights(read(tmp_path, b"3 3 3 3\n", b"5 5 5 5\n"), "caffe")
    assert_equal(vars(layer), vars(CrfRnn(4)))


@pytest.mark.parametrize(
    "text",
    [
        b"3 0.5 -2",
        b"3\r\n0.5\r\n-2\r\n\r\n",
        b"\xef\xbb\xbf 3\t.5\xc2\xa0-2.",
        b"+3.000000000000000000e+00\n5.0E-01\n-2e0\n",
    ],
)
def test_par_files_as_people_save_them(tmp_path, text):
    assert_array_equal(read(tmp_path, text)["spatial_ker_weights"], np.diag([3, 0.5, -2]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "0 entries"),
        (b"3 3", "has 2 numbers and .*bilateral.par has 3"),
        (b"3 0,5 2", "entry 2, '0,5', is not a number"),
        (b"3 3 nan", "entry 3"),
        (b"3 1_0 3", "entry 2"),
        (b"3 3 3e", "entry 3"),
        (b"3 3 3\0", "entry 3"),
        (b"3 3 3e999", "limit"),
        (b"3 3 3e39", "limit"),
        ("3 3 3".encode("utf-16"), "UTF-8"),
        pytest.param(b"3 " * 70_000, "70,000 entries", id="many"),
        pytest.param(b"3" * 10**6 + b"x", "not a number", id="long"),
        pytest.param(b"\0" * 2**22, "larger than", id="large"),
    ],
)
def test_bad_par_files_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"spatial\.par.*{message}"):
        read(tmp_path, text)
