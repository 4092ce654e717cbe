"""The files that each release stored still open, and give the results that they gave."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pydcrf

FOLDER = Path(__file__).with_name("released") / "0.1.0"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))


def marginals(params):
    return pydcrf.refine(
        EXPECTED["image"], logits=EXPECTED["logits"], params=params, output="probs"
    )


def unpickled(name):
    return pickle.loads((FOLDER / name).read_bytes())


@pytest.mark.parametrize("name", ["plain", "learned"])
def test_parameter_files(name):
    assert_allclose(
        marginals(pydcrf.Params.load(FOLDER / f"{name}.json")), EXPECTED[name], atol=2e-3
    )


def test_an_adaptive_file_stands_for_the_default():
    assert_array_equal(marginals(pydcrf.Params.load(FOLDER / "adaptive.json")), marginals(None))


def test_pickled_parameters():
    params = unpickled("params.pickle")
    assert params == pydcrf.Params.load(FOLDER / "learned.json")
    assert_allclose(marginals(params), EXPECTED["learned"], atol=2e-3)


def test_a_pickled_result_of_fit_model():
    model = pydcrf.DenseCRF(200, 3)
    model.setUnary(pydcrf.LogisticUnary(np.zeros((3, 3)), EXPECTED["clues"]))
    model.addPairwiseEnergy(EXPECTED["position"], 1)
    result = unpickled("model_params.pickle").apply(model).inference(5)
    assert_allclose(result, EXPECTED["model"], atol=2e-3)


def test_crf_rnn_weights():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    layer = pydcrf.torch.CrfRnn(4, 5)
    layer.load_state_dict(torch.load(FOLDER / "crfrnn.pt"))
    image = torch.tensor(EXPECTED["image"]).permute(2, 0, 1)
    result = layer(image[None], torch.tensor(EXPECTED["logits"])[None])
    assert_allclose(result.detach(), EXPECTED["layer"], atol=1e-4)


@pytest.mark.parametrize(
    ("file", "given", "least"),
    [
        ("contrast.json", "logits", 0.9999),
        ("scores.json", "logits", 0.99),
        ("fitted.json", "logits", 0.99),
        ("fitted.pickle", "logits", 0.99),
        ("labels.json", "given_labels", 0.99),
        ("scribbles.json", "given_scribbles", 0.97),
    ],
)
def test_parameters_of_version_2_give_their_labels(file, given, least):
    path = FOLDER.with_name("0.2.0") / file
    stored = np.load(path.with_name("expected.npz"))
    if path.suffix == ".json":
        params, written = pydcrf.Params.load(path), json.loads(path.read_text())
        for name in written.keys() - {"format", "version"}:
            assert_array_equal(getattr(params, name), written[name])
    else:
        params = pickle.loads(path.read_bytes())
        assert params == pydcrf.Params.load(path.with_suffix(".json"))
    prediction = {"logits" if given == "logits" else "labels": stored[given]}
    prediction |= {"ignore": 255} if given == "given_scribbles" else {}
    labels = pydcrf.refine(stored["image"], **prediction, params=params)
    assert np.mean(labels == stored[path.stem]) >= least


def test_a_pickle_that_stood_for_the_default_is_the_default():
    marked = pydcrf.Params()
    vars(marked)["adaptive"] = True
    assert pickle.loads(pickle.dumps(marked)) == pydcrf.DEFAULT
