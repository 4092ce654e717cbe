"""CRF-RNN's forward and backward passes over a batch, as mean field on the engine.

With the PyTorch layer's sign, each of the two terms is normalized after filtering and has the
compatibility mu = -C W. One logit z is a foreground's: it runs as the two classes (z, 0), with
each weight times the identity, and the result is the difference of the two.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf import _engine
from pydcrf._base.checks import real_array, whole_number, widths
from pydcrf._engine import Floats, Grid, Scores, Term
from pydcrf._engine.threads import thread_count
from pydcrf.crfrnn.filtering import Filter, stack
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.crfrnn.weights import checked_matrices


class Settings(NamedTuple):
    """What a layer does not learn. The NumPy and PyTorch layers have these as attributes."""

    num_labels: int
    num_iterations: int
    theta_alpha: float
    theta_beta: float
    theta_gamma: float
    threads: int | None

    @classmethod
    def of(cls, layer: Any) -> Self:
        """Read at every call, since users change them: more iterations to test than to train."""
        return cls(*[getattr(layer, name) for name in cls._fields])

    def checked(self) -> "Settings":
        """These settings as valid, plain Python numbers."""
        return Settings(
            whole_number(self.num_labels, "num_labels", 1, _engine.MAX_LABELS),
            whole_number(self.num_iterations, "num_iterations"),
            widths(self.theta_alpha, 1, "theta_alpha")[0],
            widths(self.theta_beta, 1, "theta_beta")[0],
            widths(self.theta_gamma, 1, "theta_gamma")[0],
            None if self.threads is None else thread_count(self.threads),
        )

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._asdict().items())

    def spatial(self, axes: int) -> Filter:
        name = "the positions over theta_gamma"
        return Filter([self.theta_gamma] * axes, [], True, self.threads, name)

    def bilateral(self, axes: int, channels: int) -> Filter:
        name = "image, with its positions over theta_alpha and its values over theta_beta,"
        return Filter(
            [self.theta_alpha] * axes, [self.theta_beta] * channels, True, self.threads, name
        )


def _item_scores(settings: Settings, grid: Grid, logits: NDArray[Any]) -> Iterator[Scores]:
    """The checked unary term of each item of `logits`, (B, L, ...) or (L, H, W)."""
    for index, item in enumerate(logits if logits.ndim > 3 else [logits]):
        name = f"logits[{index}]" if logits.ndim > 3 else "logits"
        if settings.num_labels == 1:
            item = np.concatenate([item, np.zeros_like(item)])
        yield Scores.from_array(grid, item, "logits", threads=settings.threads, name=name)


def _cost(compatibility: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    mu = -compatibility @ weights
    return mu if len(mu) > 1 else mu * np.eye(2)


class Recording(NamedTuple):
    """What a backward pass needs. It reads none of the caller's arrays, so they may change."""

    settings: Settings
    grid: Grid
    matrices: list[NDArray[np.float64]]
    items: list[tuple[list[Term], Floats]]  # each image's terms and history

    def backward(self, grad: NDArray[Any]) -> list[Floats]:
        """The gradients for the logits and the three matrices, from the output's.

        NaN and infinity pass through: loss scaling finds its overflows by them.
        """
        spatial, bilateral, compatibility = self.matrices
        grads = grad.reshape(len(self.items), len(compatibility), self.grid.size)
        if is_foreground := len(compatibility) == 1:
            grads = grads * np.array([[1], [-1]], np.float32)
        gradients = [
            _engine.backward(self.grid, terms, history, item_grad, threads=self.settings.threads)
            for (terms, history), item_grad in zip(self.items, grads, strict=True)
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            # The gradients for C W_s and C W_b, over the whole batch.
            sums = -np.sum([g.compatibilities for g in gradients], axis=0)
            if is_foreground:
                sums = sums.trace(axis1=1, axis2=2)[:, None, None]
            for_spatial, for_bilateral = sums
            return [
                stack([g.scores[: len(compatibility)] for g in gradients], grad.shape),
                (compatibility.T @ for_spatial).astype("f4"),
                (compatibility.T @ for_bilateral).astype("f4"),
                (for_spatial @ spatial.T + for_bilateral @ bilateral.T).astype("f4"),
            ]


def forward(
    settings: Settings, inputs: Sequence[ArrayLike], *, record: bool
) -> tuple[Floats, Recording]:
    """Run the layer on `inputs`: the image, the logits and the three matrices.

    Without `record` the recording has no items, and each image's lattice is freed after use.
    """
    settings = settings.checked()
    image, logits = real_array(inputs[0], "image"), real_array(inputs[1], "logits")
    shape = batch_shape(image.shape, logits.shape, settings.num_labels)
    matrices = [m.astype("f8") for m in checked_matrices(inputs[2:], settings.num_labels)]
    spatial_mu, bilateral_mu = (_cost(matrices[2], weights) for weights in matrices[:2])
    grid, threads = Grid(shape[2:]), settings.threads
    spatial = Term(settings.spatial(len(grid.shape)).kernel(grid), spatial_mu)
    kernels = settings.bilateral(len(grid.shape), image.shape[-1 - len(grid.shape)]).kernels(image)

    recording, outputs = Recording(settings, grid, matrices, []), []
    for scores, bilateral in zip(_item_scores(settings, grid, logits), kernels, strict=True):
        terms = [spatial, Term(bilateral, bilateral_mu)]
        result = _engine.infer(
            scores, terms, settings.num_iterations, "logits", history=record, threads=threads
        )
        values = result.values
        outputs.append(values if settings.num_labels > 1 else values[:1] - values[1:])
        if result.history is not None:
            recording.items.append((terms, result.history))
    return stack(outputs, logits.shape), recording
