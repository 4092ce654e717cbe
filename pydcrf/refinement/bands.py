"""An image's channels as a few components, each measured against its own noise and contrast."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, Window
from pydcrf._engine.cells import sample_differences
from pydcrf.inputs.image import WholeImage

# On the balanced scale, nearby points usually differ by this many levels.
USUAL_DIFFERENCE = 6.0
_MOST_COMPONENTS = 4
# Where outlines pass this many usual differences, this much of the rest counts as usual too.
_PLAIN_EDGE, _OF_AN_EDGE = 9, 0.35
_CRISP_AND_BLURRED = 1.5, 3.0  # edges, in points
_ROUNDING = 1e-5
_PLACES = 1500
# A component with less contrast than the first is stretched, but not all the way to it.
_STRETCH_POWER, _LEAST_SHARE = 0.8, 0.2
# In levels of 0..255: what a drawing without noise gets, and the most that edges alone may give.
_NOISELESS_DIFFERENCE, _MOST_DIFFERENCE = 4.0, 32.0

# Windows of an image, each with the indices of some of its points.
Places = Sequence[tuple[Window, NDArray[np.intp]]]


def sample_windows(shape: Shape) -> Iterator[Window]:
    """The whole of an image of usual size, or a few windows spread over a larger one."""
    if math.prod(shape) <= 2**21:
        return iter([tuple(slice(0, size) for size in shape)])
    side, count = (256, 4) if len(shape) == 2 else (64, 3)
    spans = []
    for size in shape:
        starts = {max(int((size - side) * (n + 0.5) / count), 0) for n in range(count)}
        spans.append([slice(start, min(start + side, size)) for start in sorted(starts)])
    return itertools.product(*spans)


def balancing_matrix(
    image: WholeImage, steps: Shape, places: Places = (), edge_width: float = 0
) -> NDArray[np.float32]:
    """The matrix (components, channels) that takes scaled channels to the balanced scale.

    It suits the surroundings of `places`, or without any, the whole image. `edge_width` is
    that of the edges there.
    """
    found, channels = _differences(image, steps, places), image.form.channels
    if found is None:  # Without noise or texture, any edge counts.
        mixing = np.eye(channels) if channels <= _MOST_COMPONENTS else _bins(channels)
        return (mixing * (USUAL_DIFFERENCE / _NOISELESS_DIFFERENCE)).astype(np.float32)
    far = found[0]
    pairs = far.shape[1]
    sizes = np.sort(np.abs(far))
    changed = np.sum(sizes > _ROUNDING * sizes[:, -1:], axis=1)
    contrast = sizes[range(channels), (2 * pairs - changed - 1) // 2]  # The median of those.
    contrast[contrast == 0] = np.inf
    # The strongest edges are held back, or a few of them would decide every component.
    scaled = far / contrast[:, None]
    lengths = np.sqrt(np.einsum("cn,cn->n", scaled, scaled))
    scaled /= np.maximum(lengths / (np.sort(lengths)[pairs * 19 // 20] or np.inf), 1)
    variances, axes = np.linalg.eigh(np.einsum("cn,dn->cd", scaled, scaled))
    is_used = variances > 1e-6 * variances[-1]
    mixing = (axes[:, is_used] / contrast[:, None]).T[::-1][:_MOST_COMPONENTS]
    mixing *= np.sign(mixing[np.arange(len(mixing)), np.abs(mixing).argmax(axis=1), None])
    mixed = np.einsum("kc,dcn->dkn", mixing, found).astype(np.float32)
    ordered = np.sort(np.abs(mixed))
    usual, noise = ordered[..., pairs // 2]
    # Or the colours within a clean, blurred edge would be like neither of its sides.
    blur = np.interp(edge_width, _CRISP_AND_BLURRED, (0, 1))
    usual += blur * _OF_AN_EDGE * (ordered[0, :, pairs * 9 // 10] - _PLAIN_EDGE * usual).clip(0)
    usual = np.minimum(usual, np.maximum(_MOST_DIFFERENCE * np.abs(mixing).sum(axis=1), 2 * noise))
    first = max(usual.max(), 1e-3)
    usual = first * np.maximum(usual / first, _LEAST_SHARE) ** _STRETCH_POWER
    return (mixing * (USUAL_DIFFERENCE / usual)[:, None]).astype(np.float32)


def _bins(channels: int) -> NDArray[np.float64]:
    """The means of a few runs of channels."""
    members = np.arange(channels) * _MOST_COMPONENTS // channels == np.c_[:_MOST_COMPONENTS]
    return members / members.sum(axis=1, keepdims=True)


def _differences(image: WholeImage, steps: Shape, places: Places) -> NDArray[np.float64] | None:
    """(2, channels, pairs): between nearby cells, and between neighbours. None in a drawing."""
    windows: Any = places or [(window, None) for window in sample_windows(image.form.shape)]
    samples = []
    for number, (window, points) in enumerate(windows):
        channels, mask, shape = image.read(window)
        if points is None:
            points = np.random.default_rng(number).integers(math.prod(shape), size=_PLACES)
        some = points[:: len(windows)]
        samples.append(sample_differences(channels, mask, shape, steps, image.form.fine_axes, some))
    found = np.concatenate([each[:2] for each in samples], axis=2, dtype=float)
    tried, noisy = (sum(each.tried for each in samples), sum(each.noisy for each in samples))
    pairs = found.shape[2]
    is_enough = pairs >= max(0.02 * tried, 8) and noisy > 0.1 * pairs and found[0].any()
    return np.ascontiguousarray(found) if is_enough else None
