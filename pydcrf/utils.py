"""Unaries and features for `DenseCRF`, as pydensecrf's `utils` makes them.

Every result is a new C-contiguous float32 array, with the N pixels in C order.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import finite_range, first_place, real_array, whole_number, widths
from pydcrf._engine import MAX_FEATURE_VALUE, Floats, check_size
from pydcrf._engine.grid import new_array

__all__ = [
    "compute_unary",
    "create_pairwise_bilateral",
    "create_pairwise_gaussian",
    "softmax_to_unary",
    "unary_from_labels",
    "unary_from_softmax",
]

# Cubic resizing takes probabilities this far out of 0..1.
PROBABILITY_RANGE = (-0.25, 1.25)
# Values per block, so that the several passes over one stay in the cache.
_BLOCK = 2**16


def unary_from_softmax(
    sm: ArrayLike, scale: float | None = None, clip: float | None = 1e-5
) -> Floats:
    """The energy (L, N) of class probabilities: their negated logarithm.

    Parameters
    ----------
    sm : (L, ...)
        Probabilities, with the class axis first. Values beyond -0.25..1.25 draw a warning.
    scale : float, optional
        How far to trust them, in (0, 1]: they become `scale * sm + (1 - scale) / L`.
    clip : float or None, default 1e-5
        They are then clipped to [clip, 1]. With None, a probability of 0 makes a label impossible.

    Examples
    --------
    >>> pydcrf.utils.unary_from_softmax(np.full((2, 3, 4), 0.5)).shape
    (2, 12)
    """
    probs = real_array(sm, "sm")
    if not (probs.ndim and probs.size):
        raise ValueError(f"sm has shape {probs.shape}, but must be (labels, ...) and not empty")
    scale = 1.0 if scale is None else fraction(scale, "scale", one=True)
    floor, ceiling = (0.0, np.inf) if clip is None else (fraction(clip, "clip", zero=True), 1.0)
    unary = new_array(probs.shape)
    blocks = np.nditer(
        [probs, unary],
        ["external_loop", "buffered"],
        [["readonly"], ["writeonly"]],
        [np.result_type(probs.dtype, np.float32), np.float32],
        order="C",
        buffersize=_BLOCK,
    )
    extremes = []
    with blocks, np.errstate(divide="ignore"):
        for block, result in blocks:
            extremes += [block.min(), block.max()]
            scaled = block if scale == 1 else scale * block + (1 - scale) / len(probs)
            clipped = scaled.clip(floor, ceiling)
            np.negative(np.log(clipped, out=clipped), out=result)
    _check_probabilities(probs, np.min(extremes), np.max(extremes))
    return unary.reshape(len(probs), -1)


def _check_probabilities(probs: NDArray[Any], low: float, high: float) -> None:
    if math.isnan(high):
        place = first_place(np.isnan(probs))
        raise ValueError(f"sm holds nan at index {place}; replace it with a probability")
    problem = (
        f"sm spans {low:g} to {high:g}, so it looks like logits or a wrong scale; take the softmax "
        "of logits, or rescale to 0..1"
    )
    if low < 0 and high <= 0:
        raise ValueError(f"no probability is above 0: {problem}")
    if low < PROBABILITY_RANGE[0] or high > PROBABILITY_RANGE[1]:
        warnings.warn(problem, stacklevel=3)


def unary_from_labels(
    labels: ArrayLike, n_labels: int, gt_prob: float, zero_unsure: bool = True
) -> Floats:
    """The energy (L, N) of hard labels.

    Parameters
    ----------
    labels : any shape
        Whole numbers: 0..L with `zero_unsure`, and else 0..L-1.
    n_labels : int
        The number of labels, L, which does not count "unsure".
    gt_prob : float
        The probability of the given label, in (0, 1). The other labels share the rest.
    zero_unsure : bool, default True
        Whether 0 means that all labels are equally likely. Then id i is row i - 1.

    Examples
    --------
    >>> pydcrf.utils.unary_from_labels([2, 1, 2], 2, 0.7).argmin(axis=0).tolist()
    [1, 0, 1]
    """
    count = whole_number(n_labels, "n_labels", 1)
    confidence = fraction(gt_prob, "gt_prob")
    first_id = int(bool(zero_unsure))
    ids = label_array(labels, count - 1 + first_id).ravel()
    check_size(ids.size, count)
    given, other = -np.log([confidence, (1 - confidence) / max(count - 1, 1)]).astype(np.float32)
    unary = new_array((count, ids.size))
    for start in range(0, ids.size, _BLOCK):
        block, own = unary[:, start : start + _BLOCK], ids[start : start + _BLOCK]
        block[:] = other
        places = np.arange(start, start + len(own))
        places += (own - first_id) * ids.size
        unary.ravel()[places] = given  # An unsure point lands in the last row, and is reset next.
        if first_id:
            np.copyto(block, np.float32(math.log(count)), where=own == 0)
    return unary


def label_array(labels: ArrayLike, highest: int, name: str = "labels") -> NDArray[np.intp]:
    """`labels` as indices, which must be whole numbers from 0 to `highest`."""
    array = real_array(labels, name)
    if array.dtype.kind != "f" and array.size and array.min() >= 0 and array.max() <= highest:
        return array.astype(np.intp, copy=False)
    with np.errstate(invalid="ignore"):
        indices = array.astype(np.intp, copy=False)
    bad = (indices < 0) | (indices > highest) | (indices != array)
    if bad.any():
        place = first_place(bad)
        raise ValueError(
            f"{name} holds {array[place]} at index {place}, but each must be a whole number from "
            f"0 to {highest}; map other ids into that range first"
        )
    return indices


def create_pairwise_gaussian(sdims: ArrayLike, shape: Sequence[int]) -> Floats:
    """Features (d, N) that link nearby pixels of an array: its coordinates over `sdims`.

    Parameters
    ----------
    sdims : number or (d,)
        The width along each axis, in array order.
    shape : (d,)
        The array's shape, without any channel axis.

    Examples
    --------
    >>> pydcrf.utils.create_pairwise_gaussian((1, 2), (1, 3)).tolist()
    [[0.0, 0.0, 0.0], [0.0, 0.5, 1.0]]
    """
    sizes = [whole_number(size, "each size in shape", 1) for size in np.ravel(shape)]
    if not sizes or (np.ndim(sdims) and np.size(sdims) != len(sizes)):
        raise ValueError(f"sdims is {sdims!r}, but shape {shape!r} needs one width per axis")
    return _features(sizes, widths(sdims, len(sizes), "sdims"), [], [])


def create_pairwise_bilateral(
    sdims: ArrayLike, schan: ArrayLike, img: ArrayLike, chdim: int | None = -1
) -> Floats:
    """Features (d + C, N) that link nearby, similar pixels: coordinates, then channels.

    Parameters
    ----------
    sdims : number or (d,)
        The width along each spatial axis, in array order.
    schan : number or (C,)
        The width of each channel, in the image's own values.
    img : array
        The image, with d spatial axes and any real dtype.
    chdim : int, default -1
        The channel axis. **-1 means that there is none**; for (h, w, 3) it is 2.

    Notes
    -----
    As in pydensecrf, a sequence that is too short leaves the other axes or channels unscaled.

    Examples
    --------
    >>> pydcrf.utils.create_pairwise_bilateral(80, 13, np.zeros((4, 6, 3)), chdim=2).shape
    (5, 24)
    """
    image = real_array(in_colour(img), "img")
    if chdim is None or chdim == -1:
        channels = image[None]
    else:
        channels = np.moveaxis(image, whole_number(chdim, "chdim", -image.ndim, image.ndim - 1), 0)
    if channels.ndim < 2 or not image.size:
        raise ValueError(f"img has shape {image.shape}, but needs a spatial axis and some pixels")
    if image.dtype.kind == "f":
        finite_range(image, "img")
    axis_widths = _padded_widths(sdims, channels.ndim - 1, "sdims", "spatial axes")
    channel_widths = _padded_widths(schan, len(channels), "schan", "channels")
    return _features(channels.shape[1:], axis_widths, list(channels), channel_widths)


def compute_unary(labels: ArrayLike, M: int, GT_PROB: float = 0.5) -> Floats:
    """`unary_from_labels` under its older name.

    Parameters
    ----------
    labels : array
        Whole numbers from 0, which is "unsure", to M.
    M : int
        The number of labels.
    GT_PROB : float, default 0.5
        The probability of the given label.

    Examples
    --------
    >>> pydcrf.utils.compute_unary([0, 1, 3], 3).shape
    (3, 3)
    """
    return unary_from_labels(labels, M, GT_PROB)


def softmax_to_unary(sm: ArrayLike, GT_PROB: float | None = 1) -> Floats:
    """`unary_from_softmax` under its older name, without the clip.

    Parameters
    ----------
    sm : array of shape (L, ...)
        Probabilities, with the class axis first.
    GT_PROB : float, default 1
        The scale.

    Examples
    --------
    >>> pydcrf.utils.softmax_to_unary(np.full((2, 5), 0.5)).shape
    (2, 5)
    """
    return unary_from_softmax(sm, GT_PROB, None)


def in_colour(image: Any) -> Any:
    """A Pillow image with a palette as RGB, since NumPy would see its indices; else `image`."""
    return image.convert("RGB") if hasattr(image, "getpalette") and image.mode[0] == "P" else image


def fraction(value: Any, name: str, *, zero: bool = False, one: bool = False) -> float:
    """A number between 0 and 1, with either end allowed on request."""
    array = real_array(value, name)
    number = float(array.item()) if array.size == 1 else math.nan
    if not (0 < number < 1 or (zero and number == 0) or (one and number == 1)):
        interval = f"{'[' if zero else '('}0, 1{']' if one else ')'}"
        raise ValueError(f"{name} must be a number in {interval}, not {value!r}")
    return number


def _padded_widths(value: ArrayLike, count: int, name: str, what: str) -> tuple[float, ...]:
    array = real_array(value, name)
    given = array.size if array.ndim else count
    if given > count:
        raise ValueError(
            f"{name} has {given} widths, but the number of {what} in img is {count}; check chdim, "
            "which is 2 for an (h, w, 3) image and -1 for one with no channel axis"
        )
    return widths(value, given, name) + (1.0,) * (count - given)


def _features(
    shape: Sequence[int],
    axis_widths: Sequence[float],
    channels: Sequence[NDArray[Any]],
    channel_widths: Sequence[float],
) -> Floats:
    check_size(math.prod(shape))
    features = new_array((len(shape) + len(channels), *shape))
    sources = [*np.indices(shape, np.float32, sparse=True), *channels]
    for index, width in enumerate([*axis_widths, *channel_widths]):
        with np.errstate(all="ignore"):
            np.divide(sources[index], width, out=features[index], dtype=np.float32)
        if not max(-features[index].min(), features[index].max()) <= MAX_FEATURE_VALUE:
            raise ValueError(
                f"{'sdims' if index < len(shape) else 'schan'} holds {width:g}, too small for "
                f"float32 to resolve; the limit is {MAX_FEATURE_VALUE:,} widths from zero"
            )
    return features.reshape(len(features), -1)
