"""Losses on the final marginals of a set of images, taken one image at a time."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import one_of
from pydcrf._engine import Floats
from pydcrf.utils import fraction

Reals = NDArray[np.float64]

# Added to a likelihood, so that a true label that the unary rules out costs a finite amount.
_LEAST_LIKELIHOOD = 1e-10
_EDGE_WEIGHT = 0.7
# "both" scores Q to this power, which is nearer to the labels that users get. On Q itself, a soft
# figure rises by mere confidence, and learning spends the weights on that.
_SQUARINGS = 2
_DECISIVE_POWER = 2**_SQUARINGS
# Smaller marginals are raised to this first, or their powers would be denormal and slow.
_LEAST_MARGINAL = 1e-5


class Target(NamedTuple):
    """One image's truth. The set's C classes need not all have a row in each image."""

    rows: NDArray[np.signedinteger[Any]]  # (N,): each point's true row of Q, or -1 for void
    classes: NDArray[np.intp]  # (L,): the class that each row stands for
    edges: NDArray[np.bool_] | None = None  # (N,): the points near a boundary of the truth

    def tally(self, num_classes: int) -> NDArray[np.intp]:
        """The number of points in each class (C,)."""
        return np.bincount(self.classes[self.rows[self.rows >= 0]], minlength=num_classes)


class Share(NamedTuple):
    """One image's part of a loss, and the slopes that make up the gradient for its Q."""

    value: float
    true_slopes: Reals  # per labelled point, for the Q of its true label
    class_slopes: Reals | None = None  # (C,), for a class's Q at every labelled point


class Guess:
    """One image's marginals Q (L, N) beside its truth. It takes `marginals` over as scratch.

    Given `rivals` (C,), Q is sharpened, and shared out among those classes alone.
    """

    def __init__(
        self, marginals: Floats, target: Target, rivals: NDArray[np.bool_] | None = None
    ) -> None:
        self._power = 1 if rivals is None else _DECISIVE_POWER
        if rivals is not None:
            _sharpen(marginals, rivals[target.classes])
        labelled = target.rows >= 0
        points = np.flatnonzero(labelled)
        marginals *= labelled.astype(np.float32)
        self._marginals = marginals
        self._row_classes = target.classes
        self._places = target.rows[points].astype(np.intp), points
        self.true_classes = target.classes[self._places[0]]
        self.edges = np.zeros(len(points), bool) if target.edges is None else target.edges[points]
        self.true_marginals = marginals[self._places].astype(np.float64)

    def hits(self, num_classes: int) -> Reals:
        """Each class's Q (C,), summed over the points that truly belong to it."""
        return np.bincount(self.true_classes, self.true_marginals, num_classes).astype(np.float64)

    def mass(self, num_classes: int) -> Reals:
        """Each class's Q (C,), summed over all labelled points."""
        sums = self._marginals.sum(axis=1)
        return np.bincount(self._row_classes, sums, num_classes).astype(np.float64)

    def logit_gradient(self, share: Share) -> Floats:
        """Carry the slopes g through the softmax, as Q * (g - sum(Q * g)). This uses Q up."""
        gradient = self._marginals
        slopes = np.zeros(len(gradient), np.float32)
        if share.class_slopes is not None:
            slopes[:] = self._power * share.class_slopes[self._row_classes]
        true_part = (self._power * share.true_slopes * self.true_marginals).astype(np.float32)
        expected = np.einsum("l,ln->n", slopes, gradient)
        expected[self._places[1]] += true_part
        for row, slope in zip(gradient, slopes, strict=True):
            row *= slope - expected
        gradient[self._places] += true_part
        return gradient


def _sharpen(marginals: Floats, kept_rows: NDArray[np.bool_]) -> None:
    """In place, make Q the softmax of `_DECISIVE_POWER` times its logits, over `kept_rows`."""
    marginals[~kept_rows] = 0
    total = np.zeros(marginals.shape[1], np.float32)
    for index in np.flatnonzero(kept_rows):
        row = np.maximum(marginals[index], _LEAST_MARGINAL, out=marginals[index])
        for _ in range(_SQUARINGS):
            row *= row
        total += row
    marginals /= np.where(total > 0, total, 1)


Loss = Callable[[Guess], Share]


def _point_weights(counts: NDArray[np.intp], balance: float) -> Reals:
    """The weight (C,) of one point of each class. Those of all points sum to 1."""
    weights = np.maximum(counts, 1) ** -balance
    return weights / (weights @ counts)


def likelihood(counts: NDArray[np.intp], balance: float, guesses: Iterable[Guess]) -> Loss:
    """The weighted mean of -log Q of the true label."""
    class_weights = _point_weights(counts, balance)

    def share(guess: Guess) -> Share:
        marginals = guess.true_marginals + _LEAST_LIKELIHOOD
        weights = class_weights[guess.true_classes]
        return Share(-np.sum(weights * np.log(marginals)), -weights / marginals)

    return share


def hamming(counts: NDArray[np.intp], balance: float, guesses: Iterable[Guess]) -> Loss:
    """The weighted share of points that are expected to be wrong."""
    class_weights = _point_weights(counts, balance)

    def share(guess: Guess) -> Share:
        weights = class_weights[guess.true_classes]
        return Share(np.sum(weights * (1 - guess.true_marginals)), -weights)

    return share


def iou(
    counts: NDArray[np.intp], balance: float, guesses: Iterable[Guess], edge_weight: float = 0
) -> Loss:
    """One less the mean soft intersection over union of the classes in the truth.

    To that it adds `edge_weight` times the share of points near boundaries that are expected to
    be wrong. The sums run over the whole set, so this loss reads `guesses`, in a pass of its own.
    """
    (hits, mass), edges = np.zeros((2, len(counts))), 0
    for guess in guesses:
        hits += guess.hits(len(counts))
        mass += guess.mass(len(counts))
        edges += int(guess.edges.sum())
        del guess  # Or it would outlive the next image's inference.
    unions = np.maximum(counts + mass - hits, 1)
    weights = (counts > 0) / (np.count_nonzero(counts) * unions)
    union_slopes = weights * hits / unions
    value_per_point = (1 - weights @ hits) / counts.sum()

    def share(guess: Guess) -> Share:
        at_edges = guess.edges * (edge_weight / max(edges, 1))
        true_slopes = -(weights + union_slopes)[guess.true_classes] - at_edges
        value = value_per_point * len(true_slopes) + np.sum(at_edges * (1 - guess.true_marginals))
        return Share(value, true_slopes, union_slopes)

    return share


# Each takes the points per class (C,), `fit`'s balance, and all the guesses, made on demand.
LOSSES: dict[str, Callable[[NDArray[np.intp], float, Iterable[Guess]], Loss]] = {
    "both": partial(iou, edge_weight=_EDGE_WEIGHT),
    "iou": iou,
    "likelihood": likelihood,
    "hamming": hamming,
}


class LossMaker(NamedTuple):
    """Calling it with the points per class (C,) and all the guesses gives the loss."""

    name: str
    balance: float

    def __call__(self, counts: NDArray[np.intp], guesses: Iterable[Guess]) -> Loss:
        return LOSSES[self.name](counts, self.balance, guesses)

    def guess(self, marginals: Floats, target: Target, counts: NDArray[np.intp]) -> Guess:
        # A class that these images lack is always wrong in them, but not in the next ones. Were it
        # a rival, learning would favour all other classes until it is never predicted.
        return Guess(marginals, target, counts > 0 if self.name == "both" else None)


def choose_loss(name: str, balance: float) -> LossMaker:
    """The loss that `fit`'s arguments name."""
    return LossMaker(
        one_of(name, LOSSES, "loss"), fraction(balance, "balance", zero=True, one=True)
    )
