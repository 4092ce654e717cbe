"""Minimise an objective with L-BFGS, over arrays that stay near where they started."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from tqdm import tqdm

from pydcrf._checks import real_array, whole_number
from pydcrf.learning.losses import Reals
from pydcrf.learning.objective import Values


class Unknown(NamedTuple):
    """An array to learn, as `start + basis @ x`. The regulariser is the squared length of x.

    So the basis says which changes are possible, and its long columns are the cheap ones.
    """

    start: Reals
    basis: Any  # sparse, (start.size, any)


def compat_unknown(start: Reals) -> Unknown:
    """A number, vector or matrix `compat`. A richer kind has the directions of the simpler ones.

    Changes that many labels share are then cheap, so they are learned first and from few images.
    """
    if start.ndim == 0:
        return Unknown(start, sparse.identity(1))
    identity, ones = sparse.identity(len(start)), sparse.csr_array(np.ones((len(start), 1)))
    basis = sparse.hstack([ones, identity])
    if start.ndim == 2:
        on_diagonal = sparse.identity(start.size, format="csc")[:, :: len(start) + 1]
        # Filtered marginals sum to about 1, so a change to a row and its column is a label's bias.
        biases = sparse.kron(identity, ones) + sparse.kron(ones, identity)
        basis = sparse.hstack([on_diagonal @ basis, biases, sparse.identity(start.size)])
    return Unknown(start, basis)


class _Spent(Exception):
    """No pass over the images is left."""


class Descent:
    """The settings of one minimisation, checked before any work is done."""

    def __init__(
        self, regularization: float, passes: int, time_budget: float | None, progress: bool
    ) -> None:
        self._regularization = _at_least_zero(regularization, "regularization")
        self._passes = whole_number(passes, "passes", 1)
        seconds = math.inf if time_budget is None else _at_least_zero(time_budget, "time_budget")
        self._deadline = time.monotonic() + seconds
        self._hide_bar = None if progress else True  # None: unless on a terminal.

    def minimise(
        self, objective: Callable[[Values], tuple[float, Values]], unknowns: Sequence[Unknown]
    ) -> Values:
        """The best values that were tried, which are never worse than the start."""
        function = Regularized(objective, unknowns, self._regularization)
        best_loss, best = math.inf, np.zeros(function.size)
        done, started = 0, time.monotonic()

        def one_pass(x: Reals) -> tuple[float, Reals]:
            nonlocal best_loss, best, done
            now = time.monotonic()
            if done == self._passes or now + (now - started) / max(done, 1) > self._deadline:
                raise _Spent
            loss, gradient = function(x)
            done += 1
            if loss < best_loss:
                best_loss, best = loss, x.copy()
            bar.set_postfix_str(f"loss {best_loss:.4f}", refresh=False)
            bar.update()
            return loss, gradient

        bar = tqdm(total=self._passes, desc="fit", unit="pass", disable=self._hide_bar)
        with bar, suppress(_Spent):
            # Inference is in float32, so smaller gains than this are rounding.
            options = {"ftol": 1e-6, "gtol": 0, "maxcor": 30}
            optimize.minimize(one_pass, best, jac=True, method="L-BFGS-B", options=options)
        if not best.any():
            warnings.warn(
                f"nothing better than the start was found in {done} passes; if time_budget or "
                "passes cut the search short, raise it",
                stacklevel=3,
            )
        return function.values(best)


class Regularized:
    """An objective plus the regulariser, as a function of one flat vector x."""

    def __init__(
        self,
        objective: Callable[[Values], tuple[float, Values]],
        unknowns: Sequence[Unknown],
        strength: float,
    ) -> None:
        self._objective = objective
        self._starts = [unknown.start for unknown in unknowns]
        self._basis = sparse.block_diag([unknown.basis for unknown in unknowns], "csr")
        self._strength = strength
        self.size: int = self._basis.shape[1]

    def values(self, x: Reals) -> Values:
        changes = np.split(self._basis @ x, np.cumsum([start.size for start in self._starts])[:-1])
        return [
            np.asarray(start + change.reshape(start.shape))
            for start, change in zip(self._starts, changes, strict=True)
        ]

    def __call__(self, x: Reals) -> tuple[float, Reals]:
        loss, gradients = self._objective(self.values(x))
        gradient = self._basis.T @ np.concatenate([part.ravel() for part in gradients])
        return loss + self._strength * float(x @ x) / 2, gradient + self._strength * x


def _at_least_zero(value: Any, name: str) -> float:
    number = real_array(value, name)
    if number.ndim or not 0 <= number < math.inf:
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(number)
