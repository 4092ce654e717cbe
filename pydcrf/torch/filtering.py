"""The bilateral filter, with its gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pydcrf._base.checks import widths
from pydcrf._engine.threads import thread_count
from pydcrf.crfrnn.constants import require_constants
from pydcrf.crfrnn.filtering import Filter
from pydcrf.crfrnn.shapes import batch_shape
from pydcrf.torch.dispatch import filtered
from pydcrf.torch.tensors import require_tensors

Widths = float | Sequence[float]


def bilateral_filter(
    values: Tensor,
    images: Tensor,
    sxy: Widths = 20,
    srgb: Widths = 10,
    *,
    normalize: bool = True,
    spacing: Widths | None = None,
    threads: int | None = None,
) -> Tensor:
    """Smooth `values` among nearby pixels of a similar colour, on the permutohedral lattice.

    Parameters
    ----------
    values : torch.Tensor of shape (B, L, H, W), (L, H, W) or (B, L, D, H, W)
        The work is done on their device, in float32. They get gradients of any order.
    images : torch.Tensor
        The same but for the number of channels, and taken as given. They get no gradient, so
        they may not require one.
    sxy : float or sequence of float, default 20
        The spatial width, in pixels or in the units of `spacing`; or (x, y) or (x, y, z).
    srgb : float or sequence of float, default 10
        The width in the images' own units, or one for each channel. The default suits 0..255.
    normalize : bool, default True
        Whether to give weighted means, or else the weighted sums.
    spacing : sequence of float, optional
        The distance between pixels or voxels along each axis, in array order.
    threads : int, optional
        As for `CrfRnn`.

    Returns
    -------
    torch.Tensor
        Shaped like `values`. It is float32, unless they are float64.

    References
    ----------
    Adams, Baek and Davis, "Fast High-Dimensional Filtering Using the Permutohedral Lattice",
    Eurographics 2010.

    Examples
    --------
    >>> import torch
    >>> values = torch.ones(2, 5, 32, 48, requires_grad=True)
    >>> means = pydcrf.torch.bilateral_filter(values, 255 * torch.rand(2, 3, 32, 48))
    >>> torch.allclose(means, values), means.requires_grad
    (True, True)
    """
    axes, channels = check_pair(images, values, "values")
    settings = bilateral(axes, channels, spacing, normalize, threads, sxy=sxy, srgb=srgb)
    result = filtered(settings, images, values)
    return result.to(torch.promote_types(values.dtype, torch.float32))


def check_pair(images: Tensor, values: Tensor, name: str) -> tuple[int, int]:
    """The numbers of spatial axes and of channels, if `values` can be filtered along `images`."""
    require_tensors(images=images, **{name: values})
    require_constants(images=images)
    axes = len(batch_shape(_shape(images), _shape(values), None, name)) - 2
    return axes, int(images.shape[-1 - axes])


def _shape(tensor: Tensor) -> Sequence[int]:
    # Under torch.jit.trace, sizes are tensors.
    return [int(size) for size in tensor.shape] if torch.jit.is_tracing() else tensor.shape


def bilateral(
    axes: int, channels: int, spacing: Any, normalize: bool, threads: Any, **two_widths: Any
) -> Filter:
    """The filter for a spatial and a colour width, which are given under the caller's names."""
    (space, sxy), (colour, srgb) = two_widths.items()
    steps = checked_widths(1 if spacing is None else spacing, axes, "spacing")
    xyz = checked_widths(sxy, axes, space)
    return Filter(
        [width / step for width, step in zip(xyz[::-1], steps, strict=True)],
        checked_widths(srgb, channels, colour),
        bool(normalize),
        threads if threads is None or torch.compiler.is_compiling() else thread_count(threads),
        f"images, with their positions over {space} and their values over {colour},",
    )


def checked_widths(value: Any, count: int, name: str) -> list[float]:
    """`count` widths, from one number or from one each."""
    numbers = value if isinstance(value, list | tuple) else [value]
    # The compiler cannot follow the full check, and plain valid numbers do not need it.
    if len(numbers) in (1, count) and all(
        isinstance(number, int | float) and 0 < number < float("inf") for number in numbers
    ):
        return [float(number) for number in numbers] * (count // len(numbers))
    require_constants(**{name: value})
    return list(torch.compiler.disable(widths)(value, count, name))
