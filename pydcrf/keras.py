"""CRF as RNN (Zheng et al. 2015) as a Keras 3 layer, on TensorFlow, JAX or PyTorch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

try:
    import keras
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pydcrf.keras needs Keras 3 and a back end ({error}); run: pip install keras "
        "tensorflow, or install jax or torch and name it in KERAS_BACKEND",
        name=error.name,
    ) from error

from pydcrf._base.checks import one_of, whole_number
from pydcrf._engine import MAX_LABELS, Floats
from pydcrf._keras_backends import BACKENDS, at_once
from pydcrf.crfrnn.passes import Settings
from pydcrf.crfrnn.weights import (
    WEIGHT_NAMES,
    Convention,
    Weights,
    convert_weights,
    initial_weights,
)

__all__ = ["CrfRnnLayer"]


@keras.saving.register_keras_serializable(package="pydcrf")
class CrfRnnLayer(keras.layers.Layer):
    """Mean-field steps as a trainable layer, called as `layer([logits, image])`.

    The logits are (B, H, W, L) and the image is (B, H, W, C); volumes have a D before H. The
    result is logits of the same shape. The image gets no gradient. The constructor, the sign and
    the initial weights are those of crfasrnn_keras's layer.

    Parameters
    ----------
    image_dims
        (H, W) or None. It sets no limit: each call takes the size from its inputs.
    num_classes
        The number of classes, L. One stands for a foreground's logit.
    theta_alpha, theta_beta, theta_gamma, num_iterations, threads
        As in `pydcrf.crfrnn.CrfRnn`.

    Attributes
    ----------
    spatial_ker_weights, bilateral_ker_weights, compatibility_matrix
        Variables of shape (L, L), indexed [output, input]. They start as I, I and -I.

    References
    ----------
    Zheng et al., "Conditional Random Fields as Recurrent Neural Networks", ICCV 2015.

    Examples
    --------
    >>> layer = pydcrf.keras.CrfRnnLayer(None, num_classes=2)
    >>> tuple(layer([np.zeros((1, 4, 5, 2), "f4"), np.zeros((1, 4, 5, 3), "f4")]).shape)
    (1, 4, 5, 2)
    """

    def __init__(
        self,
        image_dims: Sequence[int | None] | None,
        num_classes: int,
        theta_alpha: float = 160,
        theta_beta: float = 3,
        theta_gamma: float = 3,
        num_iterations: int = 5,
        *,
        threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Mixed precision would round the image, and so move its lattice.
        super().__init__(**{**kwargs, "autocast": False})
        backend = one_of(keras.backend.backend(), BACKENDS, "the Keras back end")
        # XLA cannot call out of a TensorFlow graph, so Keras must leave that graph uncompiled.
        self.supports_jit = backend != "tensorflow"
        self.image_dims = None
        if image_dims is not None:
            self.image_dims = tuple(
                None if size is None else whole_number(size, "image_dims", 1) for size in image_dims
            )
        self.num_classes = whole_number(num_classes, "num_classes", 1, MAX_LABELS)
        given = Settings(num_classes, num_iterations, theta_alpha, theta_beta, theta_gamma, threads)
        for name, value in given.checked()._asdict().items():
            setattr(self, name, value)
        # Within a model's build(), Keras drops assignments and runs the initializers afterwards.
        self._start = initial_weights(self.num_classes, (1, 1, -1))
        for name, matrix in self._start.items():
            start = partial(self._initial_value, name)
            setattr(self, name, self.add_weight(matrix.shape, start, name=name, autocast=False))

    def _initial_value(self, name: str, shape: Any, dtype: Any = None) -> Any:
        return keras.ops.convert_to_tensor(self._start[name].copy(), dtype)

    def build(self, input_shape: Any) -> None:
        self.compute_output_shape(input_shape)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        if len(input_shape) != 2 or not all(isinstance(s, Sequence) for s in input_shape):
            raise ValueError(f"call the layer on [logits, image], not on shapes {input_shape}")
        logits, image = map(tuple, input_shape)
        if not (
            len(logits) == len(image) in (4, 5)
            and logits[-1] in (None, self.num_classes)
            and all(a == b or None in (a, b) for a, b in zip(logits[:-1], image, strict=False))
        ):
            swapped = image[-1] == self.num_classes != logits[-1]
            raise ValueError(
                f"logits has shape {logits} and image has shape {image}; they must be "
                f"(B, H, W, {self.num_classes}) and (B, H, W, C), with a D before H for volumes"
                + ("; the inputs look swapped: the logits come first" if swapped else "")
            )
        return logits

    def call(self, inputs: Sequence[Any], training: bool | None = None) -> Any:
        self.compute_output_shape([tuple(x.shape) for x in inputs])
        logits, image = (keras.ops.moveaxis(_as_float32(x), -1, 1) for x in inputs)
        spatial, bilateral, compatibility = (_as_float32(getattr(self, n)) for n in WEIGHT_NAMES)
        output = BACKENDS[keras.backend.backend()](
            lambda: Settings.of(self),
            training is True,
            image,
            logits,
            spatial,
            bilateral,
            -compatibility,
        )
        return keras.ops.cast(keras.ops.moveaxis(output, 1, -1), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        # The thread count belongs to a machine, not to a saved model.
        names = ("theta_alpha", "theta_beta", "theta_gamma", "num_iterations")
        own = {name: getattr(self, name) for name in ("image_dims", "num_classes", *names)}
        return {**super().get_config(), **own}

    def import_weights(self, weights: Weights, source: Convention) -> None:
        """Take the matrices of another layer; see `pydcrf.crfrnn.convert_weights`."""
        self._start = convert_weights(weights, source, "keras", num_labels=self.num_classes)
        with at_once(keras.backend.backend()):
            self.set_weights([self._start[name] for name in WEIGHT_NAMES])

    def export_weights(self, target: Convention) -> dict[str, Floats]:
        """The three matrices by name as arrays, for a `"torch"`, `"keras"` or `"caffe"` layer."""
        return convert_weights(self.get_weights(), "keras", target)


def _as_float32(value: Any) -> Any:
    return keras.ops.cast(keras.ops.convert_to_tensor(value), "float32")
