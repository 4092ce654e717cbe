"""CRF-RNN's forward and backward passes over a batch, as mean field on the engine.

With the PyTorch layer's sign, each of the two terms is normalized after filtering and has the
compatibility mu = -C W.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf import _engine
from pydcrf._base.checks import finite_range, real_array, whole_number, widths
from pydcrf._base.threads import thread_count
from pydcrf._engine import Floats, Grid, Kernel, NormalizationType, Scores, Term
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.crfrnn.weights import checked_matrices

_AFTER = NormalizationType.NORMALIZE_AFTER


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


def spatial_kernel(
    settings: Settings, grid: Grid, normalization: NormalizationType = _AFTER
) -> Kernel:
    return Kernel(
        grid,
        axis_widths=[settings.theta_gamma] * len(grid.shape),
        normalization=normalization,
        threads=settings.threads,
        name="the positions over theta_gamma",
    )


def bilateral_kernels(
    settings: Settings, grid: Grid, images: NDArray[Any], normalization: NormalizationType = _AFTER
) -> Iterator[Kernel]:
    """One kernel for each of `images`, (B, C, ...) or (C, H, W), built when it is asked for."""
    finite_range(images, "image")  # The engine would name a place in the flattened image.
    for image in images if images.ndim > 3 else [images]:
        yield Kernel(
            grid,
            axis_widths=[settings.theta_alpha] * len(grid.shape),
            channels=image.reshape(len(image), grid.size),
            channel_widths=[settings.theta_beta] * len(image),
            normalization=normalization,
            threads=settings.threads,
            name="image, with its positions over theta_alpha and its values over theta_beta,",
        )


def _item_scores(settings: Settings, grid: Grid, logits: NDArray[Any]) -> Iterator[Scores]:
    """The checked unary term of each item of `logits`, (B, L, ...) or (L, H, W)."""
    for index, item in enumerate(logits if logits.ndim > 3 else [logits]):
        name = f"logits[{index}]" if logits.ndim > 3 else "logits"
        yield Scores.from_array(grid, item, "logits", threads=settings.threads, name=name)


def stack(items: Sequence[Floats], shape: Sequence[int]) -> Floats:
    """The items' results as one array; a lone item is not copied."""
    return (items[0] if len(items) == 1 else np.stack(items)).reshape(shape)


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
        gradients = [
            _engine.backward(self.grid, terms, history, item_grad, threads=self.settings.threads)
            for (terms, history), item_grad in zip(self.items, grads, strict=True)
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            # The gradients for C W_s and C W_b, over the whole batch.
            for_spatial, for_bilateral = -np.sum([g.compatibilities for g in gradients], axis=0)
            return [
                stack([g.scores for g in gradients], grad.shape),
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
    spatial_mu, bilateral_mu = (-matrices[2] @ weights for weights in matrices[:2])
    grid, threads = Grid(shape[2:]), settings.threads
    spatial = Term(spatial_kernel(settings, grid), spatial_mu)

    recording, outputs = Recording(settings, grid, matrices, []), []
    items = zip(
        _item_scores(settings, grid, logits), bilateral_kernels(settings, grid, image), strict=True
    )
    for scores, bilateral in items:
        terms = [spatial, Term(bilateral, bilateral_mu)]
        result = _engine.infer(
            scores, terms, settings.num_iterations, "logits", history=record, threads=threads
        )
        outputs.append(result.values)
        if result.history is not None:
            recording.items.append((terms, result.history))
    return stack(outputs, logits.shape), recording
