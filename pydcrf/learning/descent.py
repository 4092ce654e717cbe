"""Minimise an objective with L-BFGS, over arrays that stay near where they started."""

import math
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from pydcrf._base.checks import real_array, whole_number
from pydcrf._base.progress import progress_bar
from pydcrf.learning.losses import Reals
from pydcrf.learning.objective import Objective, Values
from pydcrf.learning.unknowns import Unknown

# Each iteration amplifies small changes, so after several the soft IoU is too rough for a line
# search. Most of its passes use this few instead: they are faster, and lead to a similar place.
_SMOOTH_ITERATIONS = 2
_LOSS = attrgetter("loss")


class _Spent(Exception):
    """No pass over the images is left."""


class _Trial(NamedTuple):
    x: Reals
    loss: float
    gradient: Reals


class Descent:
    """One minimisation. Its settings are checked, and its clock starts, before any other work."""

    def __init__(
        self, regularization: float, passes: int, time_budget: float | None, progress: bool
    ) -> None:
        self._regularization = _at_least_zero(regularization, "regularization")
        self._passes = whole_number(passes, "passes", 1)
        seconds = math.inf if time_budget is None else _at_least_zero(time_budget, "time_budget")
        self._deadline = time.monotonic() + seconds
        self._progress, self.is_cut_short = progress, False
        self._done = 0
        self._pass_seconds = 0.0  # of the slowest

    def minimise(
        self, objective: Objective, unknowns: Sequence[Unknown], *, rough: bool, quiet: bool = False
    ) -> Values:
        """The best values that were tried, which are never worse than the start."""
        full = Regularized(objective, unknowns, self._regularization)
        origin = np.zeros(full.size)
        best = untried = _Trial(origin, math.inf, origin)
        self._bar = progress_bar(None, "pass", self._progress, total=self._passes, desc="Learning")
        with self._bar, suppress(_Spent):
            best = self._try(full, origin, 0)
            if rough and objective.iterations > _SMOOTH_ITERATIONS:
                shallow = objective.with_iterations(_SMOOTH_ITERATIONS)
                smooth = Regularized(shallow, unknowns, self._regularization)
                guess = self._search(smooth, untried, math.ceil(self._passes / 4)).x
                best = min(best, self._try(full, guess, 0), key=_LOSS)
            best = self._search(full, best, 0)
        if not (quiet or best.x.any()):
            warnings.warn(
                f"nothing better than the start was found in {self._done} passes; if time_budget "
                "or passes cut the search short, raise it",
                stacklevel=3,
            )
        return full.values(best.x)

    def _search(self, function: "Regularized", best: _Trial, spare_passes: int) -> _Trial:
        """Run L-BFGS from `best` until it converges or the passes run out."""

        def loss_and_gradient(x: Reals) -> tuple[float, Reals]:
            nonlocal best
            known = best.loss < math.inf and np.array_equal(x, best.x)
            trial = best if known else self._try(function, x, spare_passes)
            best = min(best, trial, key=_LOSS)
            return trial.loss, trial.gradient.copy()

        with suppress(_Spent):
            # Inference is in float32, so smaller gains than this are rounding.
            options = {"ftol": 1e-6, "gtol": 0, "maxcor": 30}
            optimize.minimize(
                loss_and_gradient, best.x, jac=True, method="L-BFGS-B", options=options
            )
        return best

    def _try(self, function: "Regularized", x: Reals, spare_passes: int) -> _Trial:
        """Make one pass, if that leaves `spare_passes`, and the time for one of them."""
        started = time.monotonic()
        expected_end = started + self._pass_seconds * (2 if spare_passes else 1)
        if self._done + spare_passes >= self._passes:
            raise _Spent
        if expected_end >= self._deadline:
            self.is_cut_short = True
            raise _Spent
        trial = _Trial(x.copy(), *function(x))
        self._done += 1
        self._pass_seconds = max(self._pass_seconds, time.monotonic() - started)
        self._bar.update()
        return trial


class Regularized:
    """An objective plus the regulariser, as a function of one flat vector x."""

    def __init__(self, objective: Objective, unknowns: Sequence[Unknown], strength: float) -> None:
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
