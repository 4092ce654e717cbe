"""A loss over labelled images as a function of some arrays, with its gradient."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pydcrf._engine import Floats, Gradients, Scores, Term, backward, infer
from pydcrf.learning.losses import Guess, Loss, LossMaker, Reals, Target
from pydcrf.tuning.samples import refuse_lone_background

Values = Sequence[Reals]


class Example(Protocol):
    """A labelled image whose CRF depends on the arrays that are being learned."""

    @property
    def target(self) -> Target: ...

    @property
    def needs_steps(self) -> bool:
        """Whether `pull_back` reads the gradient of each iteration."""

    def crf(self, values: Values) -> tuple[Scores, Sequence[Term]]: ...

    def pull_back(
        self,
        values: Values,
        scores: Scores,
        terms: Sequence[Term],
        history: Floats,
        gradients: Gradients,
    ) -> Values:
        """The gradient for each of `values`, from the engine's."""


def compat_gradient(compat: NDArray[Any], cost_gradient: Reals) -> Reals:
    """The gradient for a number, vector or matrix `compat`, from that for its mu (L, L)."""
    if compat.ndim == 0:
        return np.array(-cost_gradient.trace())
    return cost_gradient.diagonal() if compat.ndim == 1 else (cost_gradient + cost_gradient.T) / 2


class Objective:
    """Calling it gives the loss and its gradients. It holds one image's iterations at a time."""

    def __init__(
        self,
        examples: Sequence[Example],
        loss: LossMaker,
        iterations: int,
        threads: int | None,
        classes: Iterable[int] = (),
    ) -> None:
        """`classes` are those of the whole truth, if the examples hold only some of its points."""
        self._examples = examples
        self._loss = loss
        self.iterations = iterations
        self._threads = threads
        num_classes = 1 + max(int(example.target.classes.max()) for example in examples)
        self.tallies = np.array([example.target.tally(num_classes) for example in examples])
        self._counts = self.tallies.sum(axis=0)
        if not self.tallies.any():
            raise ValueError(
                "every pixel of the truth is void, masked or of a class that is never predicted; "
                "give truth with labelled pixels"
            )
        if num_classes > 1:
            refuse_lone_background([*np.flatnonzero(self.tallies.any(axis=0)).tolist(), *classes])

    def with_iterations(self, iterations: int) -> "Objective":
        other = copy.copy(self)
        other.iterations = iterations
        return other

    def __call__(self, values: Values) -> tuple[float, Values]:
        guesses = (self._guess(example, values) for example in self._examples)
        loss = self._loss(self._counts, guesses)
        total, gradients = 0.0, [np.zeros_like(value) for value in values]
        for example in self._examples:
            share, parts = self._share(example, values, loss)
            total += share
            for gradient, part in zip(gradients, parts, strict=True):
                gradient += part
        return total, gradients

    def _guess(self, example: Example, values: Values) -> Guess:
        result = infer(*example.crf(values), self.iterations, exact=True, threads=self._threads)
        return self._loss.guess(result.values, example.target, self._counts)

    def _share(self, example: Example, values: Values, loss: Loss) -> tuple[float, Values]:
        scores, terms = example.crf(values)
        result = infer(scores, terms, self.iterations, history=True, threads=self._threads)
        assert result.history is not None
        guess = self._loss.guess(result.values, example.target, self._counts)
        share = loss(guess)
        gradients = backward(
            scores.grid,
            terms,
            result.history,
            guess.logit_gradient(share),
            steps=example.needs_steps,
            threads=self._threads,
        )
        return float(share.value), example.pull_back(
            values, scores, terms, result.history, gradients
        )
