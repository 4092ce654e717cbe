"""Inputs and expected results that the tests of all three CRF-RNN layers share."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

from pydcrf.crfrnn import WEIGHT_NAMES, CrfRnn, filtering

RECORDED = ["l2_default_it5", "l3_random_it1", "l5_random_it5", "l21_default_it10"]
GRADIENT_NAMES = ("logits", *WEIGHT_NAMES)


class Case(NamedTuple):
    """Channels first, with the PyTorch layer's sign."""

    settings: dict
    weights: dict
    image: np.ndarray
    logits: np.ndarray
    grad: np.ndarray

    @property
    def num_labels(self):
        return self.logits.shape[1]

    def numpy_layer(self, **changes):
        layer = CrfRnn(self.num_labels, **{**self.settings, **changes})
        layer.import_weights(self.weights, "torch")
        return layer

    def numpy_results(self):
        output, backward = self.numpy_layer().vjp(self.image, self.logits)
        return {"output": output, **backward(self.grad)}


def random_case(shape=(11, 14), batch=2, labels=4, channels=3, iterations=3, seed=0):
    rng = np.random.default_rng(seed)
    matrices = (np.eye(labels) + rng.normal(0, 0.5, (3, labels, labels))).astype("f4")
    return Case(
        {"num_iterations": iterations, "theta_alpha": 8, "theta_beta": 40, "theta_gamma": 2},
        dict(zip(WEIGHT_NAMES, matrices, strict=True)),
        rng.integers(0, 256, (batch, channels, *shape)).astype("f4"),
        *rng.normal(size=(2, batch, labels, *shape)).astype("f4"),
    )


def recorded_case(data_dir, name):
    """A case, and the results that crfasrnn_pytorch gave for it."""
    with np.load(data_dir / "crfrnn" / f"{name}.npz") as saved:
        settings = ("num_iterations", "theta_alpha", "theta_beta", "theta_gamma")
        case = Case(
            {key: saved[key].item() for key in settings},
            {key: saved[key] for key in WEIGHT_NAMES},
            *(saved[key] for key in ("image", "logits", "grad_output")),
        )
        gradients = {key: saved[f"grad_{key}"] for key in GRADIENT_NAMES}
        return case, {"output": saved["output"], **gradients}


def assert_near(actual, expected, tolerance=2e-5, name=""):
    """Equal to within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max(), False, name)


def assert_same_results(actual, expected):
    assert_near(actual["output"], expected["output"], 2e-5, "output")
    for name in GRADIENT_NAMES:
        assert_near(actual[name], expected[name], 1e-3, name)


@contextmanager
def counting_lattices():
    """Yields a spy whose `call_count` is the number of lattices built."""
    with mock.patch.object(filtering, "Kernel", wraps=filtering.Kernel) as spy:
        yield spy
