"""`DenseCRF` and `DenseCRF2D`, with the names, arguments and results of pydensecrf's.

A model has N points and L labels. It copies what it is given, and never changes an input.
"""

from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import as_float32, finite_range, real_array, whole_number, widths
from pydcrf._engine import Floats, Grid, NormalizationType, Scores, Term, check_size, infer
from pydcrf._engine.threads import thread_count
from pydcrf.densecrf.potentials import (
    ConstUnary,
    KernelType,
    LogisticUnary,
    Pairwise,
    Unary,
    checked_compat,
    private_copy,
)
from pydcrf.utils import PROBABILITY_RANGE, in_colour, label_array

__all__ = [
    "CONST_KERNEL",
    "DIAG_KERNEL",
    "FULL_KERNEL",
    "NORMALIZE_AFTER",
    "NORMALIZE_BEFORE",
    "NORMALIZE_SYMMETRIC",
    "NO_NORMALIZATION",
    "ConstUnary",
    "DenseCRF",
    "DenseCRF2D",
    "KernelType",
    "LogisticUnary",
    "NormalizationType",
    "Unary",
]

CONST_KERNEL, DIAG_KERNEL, FULL_KERNEL = KernelType
NO_NORMALIZATION, NORMALIZE_BEFORE, NORMALIZE_AFTER, NORMALIZE_SYMMETRIC = NormalizationType

_Enum = TypeVar("_Enum", bound=IntEnum)
_SWAPPED = "; width and height look swapped: DenseCRF2D takes (width, height, labels)"


class DenseCRF:
    """A fully connected CRF over points that have any features.

    Parameters
    ----------
    nvar, nlabels : int
        The number of points, N, and of labels, L.
    threads : int, optional
        By default, the cores that this process may use.

    References
    ----------
    Krähenbühl and Koltun, "Efficient Inference in Fully Connected CRFs with Gaussian Edge
    Potentials", NIPS 2011.

    Examples
    --------
    >>> crf = pydcrf.DenseCRF(4, 2)
    >>> crf.setUnaryEnergy([[0, 1, 0, 0], [2, 0, 2, 2]])
    >>> crf.addPairwiseEnergy([[0.0, 0.1, 0.2, 0.3]], compat=5)
    >>> crf.map(5).tolist()
    [0, 0, 0, 0]
    """

    def __init__(self, nvar: int, nlabels: int, *, threads: int | None = None) -> None:
        self._start((_size(nvar, "nvar"),), nlabels, threads)

    def _start(self, shape: tuple[int, ...], nlabels: int, threads: int | None) -> None:
        self._shape = shape
        self._num_labels = _size(nlabels, "nlabels")
        check_size(1, self._num_labels)
        self._threads = None if threads is None else thread_count(threads)
        self._grid = Grid(shape)
        self._scores: Scores | None = None
        self._logistic: LogisticUnary | None = None
        self._pairwise: list[Pairwise] = []
        self._terms: list[Term] = []

    def setUnaryEnergy(self, u: ArrayLike, f: ArrayLike | None = None) -> None:
        """Set or replace the unary energy, -log probability.

        Parameters
        ----------
        u : (L, N), or (L, F) with `f`
            The energy, where +inf makes a label impossible; with `f`, the weights of `u @ f`.
        f : (F, N), optional
            Features of the points.
        """
        if f is None:
            self._set_energy(u, None)
        else:
            self.setUnary(LogisticUnary(u, f))

    def setUnary(self, u: Unary) -> None:
        """Set or replace the unary with a `ConstUnary` or a `LogisticUnary`."""
        if not isinstance(u, Unary):
            raise TypeError(
                f"u must be a ConstUnary or a LogisticUnary, not {type(u).__name__}; "
                "give arrays to setUnaryEnergy"
            )
        self._set_energy(u.energy(), u if isinstance(u, LogisticUnary) else None)

    def addPairwiseEnergy(
        self,
        features: ArrayLike,
        compat: ArrayLike,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        """Add a term that links points whose features are within about 1 of each other.

        Parameters
        ----------
        features : (d, N)
            Already divided by their widths, as `pydcrf.utils.create_pairwise_*` makes them.
        compat : number, (L,) or (L, L)
            A positive number draws linked points to the same label. A vector or a matrix holds
            costs, which have the opposite sign: the number w equals a vector of -w.
        kernel : KernelType, default DIAG_KERNEL
            What `fit_model` may learn about the features. It does not change inference.
        normalization : NormalizationType, default NORMALIZE_SYMMETRIC
            Where to divide by each point's total kernel weight.
        """
        array, points = real_array(features, "features"), self._grid.size
        if array.ndim != 2 or array.shape[1] != points:
            raise ValueError(
                f"features has shape {array.shape}, but the model needs (d, {points})"
                + _features_advice(array.shape, points)
            )
        pairwise = self._describe(compat, kernel, normalization, "features")
        array = private_copy(array)
        if len(self._shape) == 1 and not self._terms:
            self._move_to(_likely_shape(array))
        self._add(pairwise.with_features(array))

    def inference(self, niter: int) -> Floats:
        """The marginals Q, float32 (L, N), after `niter` steps of mean field."""
        steps = whole_number(niter, "niter")
        return infer(self._unary(), self._terms, steps, threads=self._threads).values

    def map(self, niter: int) -> NDArray[np.intp]:
        """Each point's most likely label (N,) after `niter` steps, without storing Q."""
        steps = whole_number(niter, "niter")
        result = infer(self._unary(), self._terms, steps, "labels", threads=self._threads)
        return result.values.astype(np.intp)

    def startInference(self) -> tuple[Floats, Floats, Floats]:
        """The first Q (L, N) for `stepInference`, and two empty arrays for `tmp1` and `tmp2`."""
        return self.inference(0), np.empty((0, 0), np.float32), np.empty((0, 0), np.float32)

    def stepInference(self, Q: NDArray[Any], tmp1: Any = None, tmp2: Any = None) -> None:
        """Take one step of mean field, changing `Q` (L, N) in place. The others are not used."""
        if not (isinstance(Q, np.ndarray) and Q.dtype.kind == "f" and Q.flags.writeable):
            raise TypeError(
                "Q is changed in place, so it must be a writable NumPy array of floats, not this "
                f"{getattr(Q, 'dtype', type(Q).__name__)} one; pass the Q from startInference"
            )
        start = self._marginals(Q)
        Q[...] = infer(self._unary(), self._terms, 1, start=start, threads=self._threads).values

    def klDivergence(self, Q: ArrayLike) -> float:
        """The sum of `Q * (log Q + unary + pairwise costs)`, for marginals `Q` (L, N).

        It settles as inference converges. The pairwise part has no factor of a half.
        """
        marginals = self._marginals(Q)
        total = 0.0
        for q, logits in zip(marginals, self._step_logits(self._unary(), marginals), strict=True):
            logits[q == 0] = 0  # An impossible label with no mass costs nothing.
            total += float(np.sum(q * (np.log(np.maximum(q, 1e-20)) - logits), dtype=np.float64))
        return total

    def unaryEnergy(self, labels: ArrayLike) -> Floats:
        """Each point's unary energy (N,) under `labels` (N,)."""
        return -self._logits()[self._places(labels)]

    def pairwiseEnergy(self, labels: ArrayLike) -> Floats:
        """Each point's share (N,) of the pairwise energy under `labels` (N,).

        A pair's cost is split between its two points, so `unaryEnergy + pairwiseEnergy` sums to
        the energy of the labelling.
        """
        places = self._places(labels)
        one_hot = self._zeros()
        one_hot[places] = 1
        return self._step_logits(self._borrow(self._zeros()), one_hot)[places] / np.float32(-2)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {' x '.join(map(str, self._shape[::-1]))} points, "
            f"{self._num_labels} labels, {len(self._terms)} pairwise terms>"
        )

    def __getstate__(self) -> dict[str, Any]:
        logits = None if self._scores is None else self._logits()
        return {**vars(self), "_grid": self._grid.shape, "_scores": logits, "_terms": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _grid=Grid(state["_grid"]), _pairwise=[], _terms=[])
        if state["_scores"] is not None:
            self._scores = self._borrow(state["_scores"])
        for pairwise in state["_pairwise"]:
            self._add(pairwise)

    def _set_energy(self, u: ArrayLike, logistic: LogisticUnary | None) -> None:
        energy = self._per_label(u, "the unary")
        self._scores = Scores.from_array(
            self._grid, energy, "energy", copy=True, threads=self._threads, name="the unary"
        )
        self._logistic = logistic

    def _describe(self, compat: ArrayLike, kernel: int, normalization: int, name: str) -> Pairwise:
        return Pairwise(
            checked_compat(compat, self._num_labels),
            _member(KernelType, kernel, "kernel"),
            _member(NormalizationType, normalization, "normalization"),
            name,
        )

    def _add(self, pairwise: Pairwise) -> None:
        self._terms.append(pairwise.build(self._grid, self._num_labels, self._threads))
        self._pairwise.append(pairwise)

    def _move_to(self, shape: tuple[int, ...]) -> None:
        """Tile the same points as an array of `shape`. Only the speed depends on this."""
        if shape != self._grid.shape:
            logits = None if self._scores is None else self._logits()
            self._grid = Grid(shape)
            self._scores = None if logits is None else self._borrow(logits)

    def _zeros(self) -> Floats:
        zeros = self._grid._new(self._num_labels)
        zeros.fill(0)
        return zeros

    def _borrow(self, logits: Floats) -> Scores:
        return Scores.from_array(self._grid, logits, "logits", threads=self._threads)

    def _unary(self) -> Scores:
        if self._scores:
            return self._scores
        # Unknown labels give zeros without an (L, N) array, which a system may grant but not have.
        unknown = np.full(self._grid.size, -1, np.int32)
        return Scores.from_labels(self._grid, unknown, self._num_labels, 0.5, threads=self._threads)

    def _logits(self) -> Floats:
        """The negated unary (L, N), exactly. The engine holds the only copy."""
        return infer(self._unary(), [], 0, "logits", threads=self._threads).values

    def _step_logits(self, scores: Scores, marginals: Floats) -> Floats:
        """`scores` less the pairwise costs of `marginals`."""
        return infer(
            scores, self._terms, 1, "logits", start=marginals, threads=self._threads
        ).values

    def _per_label(self, value: ArrayLike, name: str) -> NDArray[Any]:
        array, needed = real_array(value, name), (self._num_labels, self._grid.size)
        if array.shape != needed:
            raise ValueError(
                f"{name} has shape {array.shape}, but the model needs {needed}, labels by points"
                + _per_label_advice(array.shape, needed, self._shape)
            )
        return array

    def _marginals(self, Q: ArrayLike) -> Floats:
        marginals = self._per_label(Q, "Q")
        low, high = finite_range(marginals, "Q")
        if low < PROBABILITY_RANGE[0] or high > PROBABILITY_RANGE[1]:
            raise ValueError(f"Q spans {low:g} to {high:g}, but must hold probabilities")
        return as_float32(marginals)

    def _per_point(self, array: NDArray[Any], name: str) -> NDArray[Any]:
        """`array` as (N,). A `DenseCRF` does not know its points' shape, so it takes any."""
        shaped = len(self._shape) > 1 and array.ndim > 1
        if array.size != self._grid.size or (shaped and array.shape != self._shape):
            raise ValueError(
                f"{name} has shape {array.shape}, but the model needs {self._shape}"
                + (_SWAPPED if array.shape == self._shape[::-1] else "")
            )
        return array.ravel()

    def _places(self, labels: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The index that picks each point's label from an (L, N) array."""
        rows = self._per_point(label_array(labels, self._num_labels - 1), "labels")
        return rows, np.arange(len(rows))


class DenseCRF2D(DenseCRF):
    """A fully connected CRF over the pixels of an image, taken row by row.

    Parameters
    ----------
    w, h, nlabels : int
        The image's width and height, in that order, and the number of labels.
    threads : int, optional
        By default, the cores that this process may use.

    References
    ----------
    Krähenbühl and Koltun, "Efficient Inference in Fully Connected CRFs with Gaussian Edge
    Potentials", NIPS 2011.

    Examples
    --------
    >>> crf = pydcrf.DenseCRF2D(4, 1, 2)
    >>> crf.setUnaryEnergy([[0, 1, 2, 2], [2, 0.9, 0, 0]])
    >>> image = np.uint8([[[0, 0, 0], [0, 0, 0], [255, 255, 255], [255, 255, 255]]])
    >>> crf.addPairwiseBilateral(sxy=3, srgb=13, rgbim=image, compat=5)
    >>> crf.map(5).tolist()
    [0, 0, 1, 1]
    """

    def __init__(self, w: int, h: int, nlabels: int, *, threads: int | None = None) -> None:
        self._start((_size(h, "h"), _size(w, "w")), nlabels, threads)

    def addPairwiseGaussian(
        self,
        sxy: ArrayLike,
        compat: ArrayLike,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        """Add a term that links nearby pixels.

        Parameters
        ----------
        sxy : float or (x, y)
            The width in pixels.
        compat, kernel, normalization
            As for `addPairwiseEnergy`.
        """
        pairwise = self._describe(compat, kernel, normalization, "sxy")
        self._add(pairwise._replace(axis_widths=widths(sxy, 2, "sxy")[::-1]))

    def addPairwiseBilateral(
        self,
        sxy: ArrayLike,
        srgb: ArrayLike,
        rgbim: ArrayLike,
        compat: ArrayLike,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        """Add a term that links nearby pixels of a similar colour.

        Parameters
        ----------
        sxy : number or (x, y)
            The width in pixels.
        srgb : number or (C,)
            The width in the image's own values, which are not rescaled.
        rgbim : (h, w) or (h, w, C)
            The image, of any real dtype.
        compat, kernel, normalization
            See `addPairwiseEnergy`.
        """
        image = real_array(in_colour(rgbim), "rgbim")
        if image.shape[:2] != self._shape or image.ndim > 3 or not image.size:
            raise ValueError(
                f"rgbim has shape {image.shape}, but the model needs {self._shape}, height by "
                "width, and then any channels" + _image_advice(image.shape, self._shape)
            )
        pairwise = self._describe(compat, kernel, normalization, "rgbim over sxy and srgb")
        if image.dtype == np.uint8:
            image = private_copy(image, np.uint8)
        else:
            image = private_copy(image)
            finite_range(image, "rgbim")  # The engine would name the place as (channel, point).
        channels = image.reshape(self._grid.size, -1).T
        self._add(
            pairwise._replace(
                axis_widths=widths(sxy, 2, "sxy")[::-1],
                channels=channels,
                channel_widths=widths(srgb, len(channels), "srgb"),
            )
        )


def _size(value: Any, name: str) -> int:
    """A positive size. The engine refuses those that are too large, and says what to do."""
    return whole_number(value, name, 1, 2**63 - 1)


def _member(enum: type[_Enum], value: Any, name: str) -> _Enum:
    try:
        return enum(value)
    except ValueError:
        valid = ", ".join(f"{member.name} ({member.value})" for member in enum)
        raise ValueError(f"{name} must be one of {valid}, not {value!r}") from None


def _likely_shape(features: Floats) -> tuple[int, ...]:
    """The array's shape if the first features look like its coordinates, and else (N,).

    Tiles that are compact in space share more vertices. A wrong guess only costs time.
    """
    shape, remaining = [], features.shape[1]
    for row in features[:3]:
        stride = int(np.argmax(row[:remaining] != row[0])) or remaining
        if remaining % stride:
            break
        shape.append(remaining // stride)
        remaining = stride
        if remaining == 1:
            return tuple(shape)
    return features.shape[1:]


def _per_label_advice(
    shape: tuple[int, ...], needed: tuple[int, int], model_shape: tuple[int, ...]
) -> str:
    labels, points = needed
    if np.prod(shape) != labels * points or not shape:
        return ""
    if shape[0] == labels:
        swapped = shape[1:] != model_shape and shape[1:] == model_shape[::-1]
        return (_SWAPPED if swapped else "") + f"; flatten it with .reshape({labels}, -1)"
    # `unary_from_softmax` turns class-last scores into (height, width * labels).
    if shape[-1] == labels or (len(shape) == 2 and shape[0] > 1 and shape[1] % labels == 0):
        return "; the class axis looks last: move it first with np.moveaxis(scores, -1, 0)"
    return "; drop any batch axis from the scores"


def _features_advice(shape: tuple[int, ...], points: int) -> str:
    if len(shape) == 2 and shape[0] == points:
        return "; the feature axis looks last: pass features.T"
    if len(shape) == 2 and shape[1] in (3 * points, 4 * points):
        return "; for a colour image, give create_pairwise_bilateral chdim=2"
    return ""


def _image_advice(shape: tuple[int, ...], model_shape: tuple[int, ...]) -> str:
    if shape[:2] != model_shape and shape[:2] == model_shape[::-1]:
        return _SWAPPED
    if shape[1:] == model_shape:
        return "; the channel axis looks first: move it last with np.moveaxis(image, 0, -1)"
    return ""
