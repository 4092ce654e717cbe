"""CRF as RNN (Zheng et al. 2015) as a module."""

import torch

from pydcrf._engine import Floats
from pydcrf.crfrnn.passes import Settings
from pydcrf.crfrnn.weights import (
    WEIGHT_NAMES,
    Convention,
    Weights,
    convert_weights,
    initial_weights,
)
from pydcrf.torch.dispatch import crf_rnn
from pydcrf.torch.tensors import require_tensors


class CrfRnn(torch.nn.Module):
    """Mean-field steps as a trainable layer from logits to logits.

    The state dict is that of crfasrnn_pytorch's layer. For new work, use `DenseCRF`.

    Parameters
    ----------
    num_labels, num_iterations, theta_alpha, theta_beta, theta_gamma
        As in `pydcrf.crfrnn.CrfRnn`. Assign to an attribute to change it, even after compiling.
    threads : int, optional
        By default, the cores that this process may use, up to `torch.get_num_threads()`.

    Attributes
    ----------
    spatial_ker_weights, bilateral_ker_weights, compatibility_matrix
        Parameters of shape (L, L), indexed [output, input]. They start as 3I, 5I and I.

    References
    ----------
    Zheng et al., "Conditional Random Fields as Recurrent Neural Networks", ICCV 2015.

    Examples
    --------
    >>> import torch
    >>> layer = pydcrf.torch.CrfRnn(num_labels=2)
    >>> layer(torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 4, 5)).sum().backward()
    >>> layer.compatibility_matrix.grad.shape
    torch.Size([2, 2])
    """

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
        super().__init__()
        given = Settings(num_labels, num_iterations, theta_alpha, theta_beta, theta_gamma, threads)
        for name, value in given.checked()._asdict().items():
            setattr(self, name, value)
        for name in WEIGHT_NAMES:
            matrix = torch.empty(self.num_labels, self.num_labels)
            self.register_parameter(name, torch.nn.Parameter(matrix))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the three matrices their initial values."""
        self.import_weights(initial_weights(self.num_labels), "torch")

    def extra_repr(self) -> str:
        return str(Settings.of(self))

    def forward(self, image: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Refine `logits` (B, L, H, W) along the edges of `image` (B, C, H, W).

        One image may leave out B, and a volume is (B, C, D, H, W). The image gets no gradient.
        The work is done in float32. The result has the shape and device of `logits`, and the
        wider of its dtype and the parameters'.
        """
        require_tensors(image=image, logits=logits)
        matrices = [getattr(self, name) for name in WEIGHT_NAMES]
        output = crf_rnn(Settings.of(self), image, logits, *matrices)
        return output.to(torch.promote_types(logits.dtype, matrices[0].dtype))

    def import_weights(self, weights: Weights, source: Convention) -> None:
        """Take the matrices of another layer; see `pydcrf.crfrnn.convert_weights`."""
        matrices = convert_weights(weights, source, "torch", num_labels=self.num_labels)
        with torch.no_grad():
            for name, matrix in matrices.items():
                getattr(self, name).copy_(torch.from_numpy(matrix))

    def export_weights(self, target: Convention) -> dict[str, Floats]:
        """The three matrices by name as arrays, for a `"torch"`, `"keras"` or `"caffe"` layer."""
        matrices = [getattr(self, name).cpu() for name in WEIGHT_NAMES]
        return convert_weights(matrices, "torch", target)
