"""CRF as RNN (Zheng et al. 2015) on NumPy arrays: a fixed number of steps, with gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import finite_range, real_array
from pydcrf._engine import Floats, Grid
from pydcrf.crfrnn import passes
from pydcrf.crfrnn.constants import require_constants
from pydcrf.crfrnn.filtering import check_values
from pydcrf.crfrnn.passes import Settings
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.crfrnn.weights import (
    WEIGHT_NAMES,
    Convention,
    Weights,
    convert_weights,
    initial_weights,
    read_par_files,
)
from pydcrf.utils import in_colour

__all__ = ["WEIGHT_NAMES", "CrfRnn", "convert_weights", "high_dim_filter", "read_par_files"]


class CrfRnn:
    """Mean-field steps as a layer from logits to logits, with three matrices to learn.

    Parameters
    ----------
    num_labels : int
        The number of classes, L. One stands for a foreground's logit, beside a background of zero.
    num_iterations : int, default 5
        The number of mean-field steps. The paper trains with 5 and tests with 10.
    theta_alpha, theta_beta : float, default 160 and 3
        The bilateral kernel's widths, in pixels and in the image's own units. The image is not
        rescaled: the default suits values that span 0..255, with or without the mean removed.
    theta_gamma : float, default 3
        The spatial kernel's width, in pixels.
    threads : int, optional
        By default, the cores that this process may use.

    Attributes
    ----------
    spatial_ker_weights, bilateral_ker_weights, compatibility_matrix
        Float32 (L, L), indexed [output, input]. They start as 3I, 5I and I, and have the
        `"torch"` convention. These and the parameters may be changed between calls.

    References
    ----------
    Zheng et al., "Conditional Random Fields as Recurrent Neural Networks", ICCV 2015.

    Examples
    --------
    >>> layer = pydcrf.crfrnn.CrfRnn(num_labels=2)
    >>> out, backward = layer.vjp(np.zeros((3, 4, 5)), np.zeros((2, 4, 5)))
    >>> backward(np.ones_like(out))["compatibility_matrix"].shape
    (2, 2)
    """

    num_labels: int
    num_iterations: int
    theta_alpha: float
    theta_beta: float
    theta_gamma: float
    threads: int | None
    spatial_ker_weights: Floats
    bilateral_ker_weights: Floats
    compatibility_matrix: Floats

    def __init__(
        self,
        num_labels: int,
        num_iterations: int = 5,
        theta_alpha: float = 160,
        theta_beta: float = 3,
        theta_gamma: float = 3,
        *,
        threads: int | None = None,
    ) -> None:
        settings = Settings(
            num_labels, num_iterations, theta_alpha, theta_beta, theta_gamma, threads
        ).checked()
        vars(self).update(settings._asdict(), **initial_weights(settings.num_labels))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({Settings.of(self)})"

    def __call__(self, image: ArrayLike, logits: ArrayLike) -> Floats:
        """Refine `logits` (B, L, H, W) along the edges of `image` (B, C, H, W).

        One image may leave out B, and a volume is (B, C, D, H, W). The result is float32 logits
        of the same shape. The image may have any number of channels, and another size at each
        call. A logit of -inf makes a label impossible; NaN or +inf raises `ValueError`.
        """
        require_constants(", or use pydcrf.torch.CrfRnn", logits=logits)
        return self._forward(image, logits, record=False)[0]

    def vjp(
        self, image: ArrayLike, logits: ArrayLike
    ) -> tuple[Floats, Callable[[ArrayLike], dict[str, Floats]]]:
        """Call the layer, and keep what its gradients need.

        Returns
        -------
        out
            As from a plain call.
        backward
            Takes a loss's gradient for `out`, and returns its gradients under `"logits"` and the
            three matrices' names, at the values they had in this call. It may be called again.
        """
        out, recording = self._forward(image, logits, record=True)
        shape = out.shape

        def backward(grad: ArrayLike) -> dict[str, Floats]:
            grad = real_array(grad, "grad")
            if grad.shape != shape:
                raise ValueError(f"grad has shape {grad.shape}; it must have the output's, {shape}")
            finite_range(grad, "grad")
            return dict(zip(("logits", *WEIGHT_NAMES), recording.backward(grad), strict=True))

        return out, backward

    def import_weights(self, weights: Weights, source: Convention) -> None:
        """Take the matrices of a `"torch"`, `"keras"` or `"caffe"` layer; see `convert_weights`."""
        vars(self).update(convert_weights(weights, source, "torch", num_labels=self.num_labels))

    def export_weights(self, target: Convention) -> dict[str, Floats]:
        """Copies of the three matrices by name, for a `"torch"`, `"keras"` or `"caffe"` layer."""
        return convert_weights(vars(self), "torch", target)

    def _forward(
        self, image: ArrayLike, logits: ArrayLike, *, record: bool
    ) -> tuple[Floats, passes.Recording]:
        inputs = [_channels_first(image), logits, *(getattr(self, name) for name in WEIGHT_NAMES)]
        return passes.forward(Settings.of(self), inputs, record=record)


def _channels_first(image: ArrayLike) -> NDArray[Any]:
    """`image` as an array, with the two layouts that cannot be mistaken made (C, H, W)."""
    array = real_array(in_colour(image), "image")
    from_pillow = hasattr(image, "getbands")
    return np.atleast_3d(array).transpose(2, 0, 1) if from_pillow or array.ndim == 2 else array


def high_dim_filter(
    values: ArrayLike,
    image: ArrayLike,
    *,
    bilateral: bool,
    theta_alpha: float = 160,
    theta_beta: float = 3,
    theta_gamma: float = 3,
    transpose: bool = False,
    threads: int | None = None,
) -> Floats:
    """Apply one of the layer's two Gaussian filters, K, without normalization.

    Parameters
    ----------
    values, image : array
        (B, R, H, W) and (B, C, H, W), or another of `CrfRnn`'s layouts. A tensor that requires a
        gradient is refused: `pydcrf.torch.bilateral_filter` carries one.
    bilateral : bool
        Whether to filter over position and colour, with `theta_alpha` and `theta_beta`, or over
        position alone, with `theta_gamma`.
    theta_alpha, theta_beta, theta_gamma, threads
        As for `CrfRnn`.
    transpose : bool, default False
        Apply K's transpose, which carries a gradient back. K is not quite symmetric.

    Returns
    -------
    ndarray
        Float32, shaped like `values`. For a weighted mean, divide it by the result for ones.

    References
    ----------
    Adams, Baek and Davis, "Fast High-Dimensional Filtering Using the Permutohedral Lattice",
    Eurographics 2010.

    Examples
    --------
    >>> values, image = np.ones((1, 2, 4, 5)), np.zeros((1, 3, 4, 5))
    >>> pydcrf.crfrnn.high_dim_filter(values, image, bilateral=True).shape
    (1, 2, 4, 5)
    """
    require_constants(", or use pydcrf.torch.bilateral_filter", values=values)
    require_constants(image=image)
    settings = Settings(1, 0, theta_alpha, theta_beta, theta_gamma, threads).checked()
    image, values = _channels_first(image), real_array(values, "values")
    batch, _, *sides = batch_shape(image.shape, values.shape, None, "values")
    check_values(values, "values")
    axes = len(sides)
    means = (
        settings.bilateral(axes, image.shape[-1 - axes]) if bilateral else settings.spatial(axes)
    )
    sums = means._replace(normalize=False)
    kernels = sums.kernels(image) if bilateral else [sums.kernel(Grid(sides))] * batch
    return sums.apply(kernels, values, transpose)
