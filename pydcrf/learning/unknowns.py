"""The directions in which learning may move an array, and what each costs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pydcrf.learning.losses import Reals
from pydcrf.tuning.study import rarity

# Changes that cost the same to the regulariser, chosen by cross-validation on training images.
_SHARED_STEP = 0.5  # of the Potts weight
_TREND_STEP = 0.3  # of every label, per unit of its log frequency
_BIAS_STEP = 1.0  # of one label's bias
_CROSS_STEP = 0.7  # of one label's row and column
_ENTRY_STEP = 1.5  # of one pair of labels
# A class that is in this many images takes half steps of its own; one that is in none takes none.
_HALF_TRUST_IMAGES = 5


class Unknown(NamedTuple):
    """An array to learn, as `start + basis @ x`. The regulariser is the squared length of x.

    So the basis says which changes are possible, and its long columns are the cheap ones.
    """

    start: Reals
    basis: Any  # sparse, (start.size, any)


def _trend_and_trust(tallies: NDArray[np.intp]) -> tuple[Any, Any]:
    # Networks and smoothing both favour common classes, so rare ones tend to need the same help.
    trend = sparse.csr_array(_TREND_STEP * rarity(tallies.sum(axis=0))[:, None])
    # The effective number of images: those with a small share of a class's points hardly count.
    shares = tallies / np.maximum(tallies.sum(axis=0), 1)
    images = shares.sum(axis=0) / np.maximum(np.square(shares).sum(axis=0), 1 / len(tallies))
    return trend, sparse.diags(images / (images + _HALF_TRUST_IMAGES))


def bias_unknown(start: Reals, tallies: NDArray[np.intp]) -> Unknown:
    """A bias for each label, given each image's points per class, (images, L)."""
    trend, trust = _trend_and_trust(tallies)
    return Unknown(start, sparse.hstack([trend, _BIAS_STEP * trust]))


def compat_unknown(start: Reals, tallies: NDArray[np.intp]) -> Unknown:
    """A number, vector or matrix `compat`, given each image's points per class, (images, L).

    A richer kind keeps the directions of the simpler ones. Changes that many labels share are
    then cheap, so they are learned first, from few images, and reach labels that no image has.
    """
    if start.ndim == 0:
        return Unknown(start, sparse.identity(1))
    identity, ones = sparse.identity(len(start)), sparse.csr_array(np.ones((len(start), 1)))
    trend, trust = _trend_and_trust(tallies)
    if start.ndim == 1:
        return Unknown(start, sparse.hstack([_SHARED_STEP * ones, trend, _ENTRY_STEP * trust]))
    on_diagonal = sparse.identity(start.size, format="csc")[:, :: len(start) + 1]
    # Filtered marginals sum to about 1, so a change to a row and its column is a label's bias.
    on_cross = sparse.kron(identity, ones) + sparse.kron(ones, identity)
    directions = [
        _SHARED_STEP * on_diagonal @ ones,
        on_cross @ trend,
        _CROSS_STEP * on_cross @ trust,
        _ENTRY_STEP * sparse.kron(trust, trust),
    ]
    return Unknown(start, sparse.hstack(directions))
