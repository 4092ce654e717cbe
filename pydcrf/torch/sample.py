"""`DenseCRF`'s two passes over one image, on arrays.

They use no PyTorch operation, since its threads would spin beside the core's.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._engine import Floats
from pydcrf._engine.training import Resampling, raise_labels
from pydcrf.params import DEFAULT, Params
from pydcrf.refinement.planner import WholePrediction
from pydcrf.torch.cell_field import CellField

SHARED = ("temperature", "gaussian_weight", "bilateral_weight", "bilateral_contrast")
# A label that is this many logits behind is impossible, and stays finite.
_IMPOSSIBLE = 1e4


class Weights(NamedTuple):
    """The layer's parameters, or the gradients for them."""

    log_factors: Floats  # for `SHARED`
    class_log_factors: Floats  # (2, L)
    bias: Floats


class Sample:
    """One image and all that is measured of its prediction, which the gradient holds constant."""

    def __init__(
        self, prediction: WholePrediction, params: Params, logits: Floats, weights: Weights
    ) -> None:
        prediction.winners()  # This checks the values, even where no CRF follows.
        plan, units = prediction.planner.plan(params), prediction.planner.units(params)
        self._defaults = np.array([getattr(DEFAULT, n) * units[n] for n in SHARED], np.float32)
        self._bias_unit, self._threads = np.float32(units["bias"]), prediction.image.threads
        places = prediction.positions or [np.arange(n, dtype=float) for n in logits.shape[1:]]
        self._upsampling = Resampling(logits.shape[1:], places)
        self._floor = np.float32(logits.max(0).min() - _IMPOSSIBLE * plan.params.temperature)
        self._field = None
        if plan.params.terms:
            scaled = self._scaled(logits, weights)
            self._field = CellField(prediction, plan, scaled, self._upsampling)

    def _values(self, weights: Weights) -> Floats:
        """Those of `SHARED`, in this prediction's logits."""
        return self._defaults * np.exp(weights.log_factors)

    def _scaled(self, logits: Floats, weights: Weights) -> Floats:
        scaled = np.maximum(logits, self._floor).reshape(len(logits), -1)
        scaled /= self._values(weights)[0]
        scaled += self._bias_unit * weights.bias[:, None]
        return scaled

    def _pulls(self, weights: Weights) -> Floats:
        """How strongly each label attracts itself in each term."""
        _, gaussian, bilateral, contrast = self._values(weights)
        near, far = np.exp(weights.class_log_factors)
        return np.stack([gaussian * near, bilateral * far, -contrast * bilateral * far])

    def smooth(
        self, logits: Floats, weights: Weights, out: Floats, record: bool
    ) -> tuple[NDArray[Any] | None, Floats | None]:
        """Fill `out` (L, pixels) with the logits plus what the CRF adds, both interpolated.

        If there is a CRF, this returns each pixel's label, and with `record` the history.
        """
        scaled, field, threads = self._scaled(logits, weights), self._field, self._threads
        self._upsampling(scaled, out, threads=threads)
        if field is None:
            return None, None
        on_cells = field.to_cells(scaled, threads=threads)
        labels, history = field.forward(on_cells, self._pulls(weights), record)
        field.to_pixels(on_cells, out, adds=True, threads=threads)
        return labels, history

    def forward(self, logits: Floats, weights: Weights, out: Floats, record: bool) -> Floats | None:
        """The same, but where a pixel's colour chose another label, a constant raises it."""
        labels, history = self.smooth(logits, weights, out, record)
        if labels is not None:
            raise_labels(out, labels, self._threads)
        return history

    def backward(
        self, grad: Floats, logits: Floats, weights: Weights, history: Floats, out: Floats
    ) -> Weights:
        """From the result's gradient, fill `out` (L, N) with the logits', and give the weights'."""
        field, pulls, threads = self._field, self._pulls(weights), self._threads
        self._upsampling.transposed(grad, out, threads=threads)
        for_pulls = np.zeros_like(pulls)
        if field is not None:
            on_cells = field.to_pixels.transposed(grad, threads=threads)
            for_pulls = field.backward(on_cells, pulls, history)
            field.to_cells.transposed(on_cells, out, adds=True, threads=threads)
        for_bias = self._bias_unit * out.sum(1)
        out /= self._values(weights)[0]
        flat = logits.reshape(out.shape)
        for_temperature = -(out * np.maximum(flat, self._floor)).sum()
        out *= flat >= self._floor
        near, far, wide = pulls * for_pulls  # The gradients for their logarithms.
        shared = np.array([for_temperature, near.sum(), (far + wide).sum(), wide.sum()])
        return Weights(shared, np.stack([near, far + wide]), for_bias)
