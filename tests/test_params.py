import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from pydcrf import PRESETS, Params
from pydcrf.params import as_params

# What the first release wrote. It must mean the same in every later one.
VERSION_1 = """{
  "format": "pydcrf-params",
  "version": 1,
  "iterations": 7,
  "gaussian_sxy": [1.0, 2.5],
  "gaussian_weight": 3.0,
  "bilateral_sxy": 40.0,
  "bilateral_srgb": 0.1,
  "bilateral_weight": 2.0,
  "gaussian_compatibility": [-1.0, -0.5],
  "bilateral_compatibility": [[-1.0, 0.25],
    [0.75, -2.0]]
}
"""
LEARNED = Params(7, (1, 2.5), 3, 40, 0.1, 2, np.array([-1, -0.5]), [[-1, 0.25], [0.75, -2]])
LATER_FIELDS = {
    "bilateral_contrast": 0.5,
    "normalization": "after",
    "channels": "balanced",
    "cell_size": 2,
    "neighbours": 24,
    "smoothing": 1.5,
    "flood": True,
    "label_slack": 4,
    "temperature": 2.0,
    "bias": [0.25, -0.25],
    "spread": 1.5,
    "slack_weight": 2.0,
    "fill": 0.5,
    "relative": ["spread", "temperature"],
    "strength": 2.0,
}


def test_presets_hold_the_published_numbers():
    assert dataclasses.astuple(Params())[:6] == (5, 2, 1, 10, 3, 7)
    assert {name: dataclasses.astuple(params)[:6] for name, params in PRESETS.items()} == {
        "deeplab": (10, 1, 3, 67, 3, 4),
        "pydensecrf": (5, 3, 3, 80, 13, 10),
        "irn": (10, 3, 3, 50, 5, 10),
        "cutler": (10, 3, 7, 50, 5, 10),
        "saliency": (1, 3, 3, 60, 5, 5),
    }


def test_params_are_immutable_values():
    matrix = -np.eye(2)
    params = Params(np.int8(3), np.float32(2), bilateral_compatibility=matrix)
    matrix[0, 0] = 9
    same = Params(3.0, 2, bilateral_compatibility=[[-1, 0], [0, -1]])
    assert params == same == pickle.loads(pickle.dumps(params)) != Params(3, 2)
    assert hash(params) == hash(same)
    with pytest.raises(dataclasses.FrozenInstanceError):
        params.iterations = 1


def test_cost_is_the_weight_times_the_symmetric_compatibility():
    assert Params().cost("bilateral", 3).tolist() == [-7, -7, -7]
    assert LEARNED.cost("gaussian", 2).tolist() == [-3, -1.5]
    assert LEARNED.cost("bilateral", 2).tolist() == [[-2, 1], [1, -4]]
    with pytest.raises(ValueError, match=r"learned for 2 labels.* has 3"):
        LEARNED.cost("gaussian", 3)


def test_repr_is_code_unless_a_matrix_is_large():
    assert eval(repr(LEARNED)) == LEARNED
    assert "compatibility=<shape (21, 21)>" in repr(Params(gaussian_compatibility=np.eye(21)))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("iterations", value) for value in (-1, 2.5, "5", None)],
        *[("gaussian_sxy", value) for value in (0, -1, np.nan, np.inf, "3", [], [1, 0])],
        *[("bilateral_weight", value) for value in (np.nan, np.inf, -1e13, [1, 2], None)],
        *[("bilateral_contrast", value) for value in (np.nan, "1", [1, 2])],
        *[("cell_size", value) for value in (0, 1.5, 10**6)],
        *[("temperature", value) for value in (0, -1, np.inf)],
        *[("bias", value) for value in (1, [[1, 2], [3, 4]], [np.nan, 0])],
        *[("smoothing", -1), ("flood", "yes"), ("channels", "lab"), ("normalization", "before")],
        *[("normalization", ""), ("slack_weight", []), ("slack_weight", np.ones(2))],
        *[("relative", value) for value in ("spread", ["iterations"])],
        ("strength", 2),
        *[("gaussian_compatibility", value) for value in (1, [], [[1, 2]], [np.nan], [[1], []])],
    ],
)
def test_bad_fields_are_named(field, value):
    with pytest.raises((TypeError, ValueError), match=field):
        Params(**{field: value})


def test_compatibilities_must_agree_on_the_labels():
    with pytest.raises(ValueError, match=r"2 labels.* for 3"):
        Params(gaussian_compatibility=[1, 2], bilateral_compatibility=np.eye(3))


def test_the_file_format_is_stable(tmp_path):
    path = tmp_path / "new folder" / "é.json"
    params = dataclasses.replace(LEARNED, **LATER_FIELDS)
    params.save(path)
    assert json.loads(path.read_text()) == {**json.loads(VERSION_1), "version": 3, **LATER_FIELDS}
    assert Params.load(path) == params


def test_version_1_has_every_later_field_switched_off(tmp_path):
    (tmp_path / "p.json").write_text(VERSION_1)
    params = Params.load(tmp_path / "p.json")
    assert params == LEARNED
    assert (params.terms, params.normalizes_after) == (("gaussian", "bilateral"), False)
    assert (params.channels, params.cell_size, params.smoothing) == ("given", 1, 0)


def test_a_name_is_a_presets_before_it_is_a_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LEARNED.save("irn"), LEARNED.save("mine")
    assert as_params("irn") == PRESETS["irn"]
    assert as_params("mine") == as_params(Path("irn")) == LEARNED


def test_floats_survive_exactly(tmp_path):
    params = Params(bilateral_compatibility=np.random.default_rng(0).normal(size=(9, 9)))
    params.save(str(tmp_path / "p.json"))
    assert Params.load(str(tmp_path / "p.json")) == params


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors_load(tmp_path, encoding):
    (tmp_path / "p.json").write_text(VERSION_1, encoding, newline="\r\n")
    assert Params.load(tmp_path / "p.json") == LEARNED


def test_every_truncation_is_refused(tmp_path):
    for length in range(len(VERSION_1) - 1):
        (tmp_path / "p.json").write_text(VERSION_1[:length])
        with pytest.raises(ValueError, match=r"p\.json: it is cut short"):
            Params.load(tmp_path / "p.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[1, 2]", "lacks .format"),
        (json.dumps({"iterations": 5}), "lacks .format"),
        ("[" * 100_000, "not JSON"),
        (VERSION_1.replace('"version": 1', '"version": 4'), "version is 4.*upgrade"),
        (VERSION_1.replace("iterations", "iters"), "'iterations'.*not 'iters'"),
        (VERSION_1.replace('"iterations": 7,', ""), "lacks iterations"),
        (VERSION_1.replace(": 7,", ': 7, "iterations": 8,'), "'iterations' twice"),
        (VERSION_1.replace('"version": 1', '"version": true'), "version is True"),
        (VERSION_1.replace(": 7,", ': 7, "adaptive": "no",'), "true or false"),
        (VERSION_1.replace("40.0", "1e308"), "bilateral_sxy must be from"),
        (VERSION_1.replace("-2.0", "-1e308"), "bilateral_compatibility holds.*limit"),
        (VERSION_1.replace("40.0", "NaN"), "bilateral_sxy"),
        (VERSION_1.replace("40.0", '"40"'), "bilateral_sxy"),
    ],
    ids=lambda value: value[-20:],
)
def test_foreign_files_are_refused(tmp_path, content, message):
    (tmp_path / "p.json").write_text(content)
    with pytest.raises(ValueError, match=rf"p\.json: .*{message}"):
        Params.load(tmp_path / "p.json")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(self, text, encoding):
        self.write_bytes(text[:10].encode())
        raise OSError("no space left")

    Params().save(tmp_path / "p.json")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        LEARNED.save(tmp_path / "p.json")
    assert Params.load(tmp_path / "p.json") == Params()
    assert [path.name for path in tmp_path.iterdir()] == ["p.json"]
