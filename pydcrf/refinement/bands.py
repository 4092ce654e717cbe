"""An image's channels as a few components, each measured against its own noise and contrast."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, Window
from pydcrf.inputs.image import WholeImage

# On the balanced scale, nearby points usually differ by this many levels.
USUAL_DIFFERENCE = 6.0
_MOST_COMPONENTS = 4
_PAIRS = 3000
# A component with less contrast than the first is stretched, but not all the way to it.
_STRETCH_POWER, _LEAST_SHARE = 0.8, 0.2
# In levels of 0..255: what a drawing without noise gets, and the most that edges alone may give.
_NOISELESS_DIFFERENCE, _MOST_DIFFERENCE = 4.0, 32.0
_PRIMES = np.array([7_919, 4_271, 2_593])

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


def balancing_matrix(image: WholeImage, steps: Shape, places: Places = ()) -> NDArray[np.float32]:
    """The matrix (components, channels) that takes scaled channels to the balanced scale.

    It suits the surroundings of `places`, or without any, the whole image.
    """
    far, near = _differences(image, steps, places)
    channels = image.form.channels
    if not len(far):  # Without noise or texture, any edge counts.
        mixing = np.eye(channels) if channels <= _MOST_COMPONENTS else _bins(channels)
        return (mixing * (USUAL_DIFFERENCE / _NOISELESS_DIFFERENCE)).astype(np.float32)
    contrast = np.array(
        [np.median(band[band > 0]) if band.any() else np.inf for band in np.abs(far.T)]
    )
    # The strongest edges are held back, or a few of them would decide every component.
    scaled = far / contrast
    lengths = np.linalg.norm(scaled, axis=1)
    scaled /= np.maximum(lengths / np.percentile(lengths, 95), 1)[:, None]
    variances, axes = np.linalg.eigh(np.einsum("nc,nd->cd", scaled, scaled))
    is_used = variances > 1e-6 * variances[-1]
    mixing = (axes[:, is_used] / contrast[:, None]).T[::-1][:_MOST_COMPONENTS]
    mixing *= np.sign(mixing[np.arange(len(mixing)), np.abs(mixing).argmax(axis=1), None])
    usual, noise = (
        np.median(np.abs(np.einsum("kc,nc->kn", mixing, d)), axis=1) for d in (far, near)
    )
    usual = np.minimum(usual, np.maximum(_MOST_DIFFERENCE * np.abs(mixing).sum(axis=1), 2 * noise))
    first = max(usual.max(), 1e-3)
    usual = first * np.maximum(usual / first, _LEAST_SHARE) ** _STRETCH_POWER
    return (mixing * (USUAL_DIFFERENCE / usual)[:, None]).astype(np.float32)


def _bins(channels: int) -> NDArray[np.float64]:
    """The means of a few runs of channels."""
    members = np.arange(channels) * _MOST_COMPONENTS // channels == np.c_[:_MOST_COMPONENTS]
    return members / members.sum(axis=1, keepdims=True)


def _scattered(points: NDArray[np.intp], shape: Shape, distance: int, room: Any) -> NDArray[Any]:
    """Coordinates near `points`. Each depends on its own point alone."""
    moves = points[:, None] * _PRIMES[: len(shape)] % 10_007 * (4 * distance) // 10_007
    places = np.transpose(np.unravel_index(points, shape)) + moves - 2 * distance
    return places.clip(0, room - 1)


def _differences(
    image: WholeImage, steps: Shape, places: Places
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Between cells a few apart, and between neighbouring points, (pairs, channels) each.

    Flat ground, such as a scan's background, says nothing about the noise and is left out.
    """
    windows: Any = places or [(window, None) for window in sample_windows(image.form.shape)]
    rng, tried, noisy = np.random.default_rng(0), 0, 0
    far, near = [np.empty((0, image.form.channels))], [np.empty((0, image.form.channels))]
    for window, points in windows:
        channels, mask, shape = image.read(window)
        strides = np.cumprod([1, *shape[:0:-1]])[::-1]
        within = [np.dot(offset, strides) for offset in np.ndindex(*map(min, steps, (2, 2, 2)))]
        for axis in image.form.fine_axes:
            distance = min(4 * max(steps[axis], 2), shape[axis] // 3)
            room = np.subtract(shape, np.minimum(steps, 2)) + 1
            room[axis] -= distance + 1
            if not distance or room.min() < 1:
                continue
            if points is None:
                starts = (
                    rng.integers(room, size=(_PAIRS // len(windows) // 2, len(shape))) @ strides
                )
            else:
                starts = _scattered(points[:: len(windows)], shape, distance, room) @ strides
            ends = np.stack([starts, starts + distance * strides[axis]])
            if mask is not None:
                ends = ends[
                    :,
                    np.all([mask.ravel()[ends + o] for o in (*within, strides[axis])], axis=(0, 1)),
                ]
            # Each of these is (channels, the two ends, pairs).
            places = ends + np.array([-strides[axis], strides[axis], *within])[:, None, None]
            read = np.stack([band[places] for band in channels], axis=1, dtype=np.float32)
            before, after, cell = read[0], read[1], read[2:]
            is_textured = (after != cell[0]).any(axis=0).all(axis=0)
            means = cell.mean(axis=0)
            far.append((means[:, 1] - means[:, 0]).T[is_textured])
            near.append((after[:, 0] - cell[0, :, 0]).T[is_textured])
            tried += ends.shape[1]
            # The clean edges of a drawing change the value once, and noise changes it every time.
            noisy += int(np.sum(is_textured & (before != cell[0]).any(axis=0).all(axis=0)))
    far_pairs, near_pairs = np.concatenate(far), np.concatenate(near)
    is_enough = (
        len(far_pairs) >= max(0.02 * tried, 8) and noisy > 0.1 * len(far_pairs) and far_pairs.any()
    )
    return (far_pairs, near_pairs) if is_enough else (far_pairs[:0], near_pairs[:0])
