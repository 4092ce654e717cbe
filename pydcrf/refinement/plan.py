"""What is settled for a whole image and its prediction, and shared by its blocks."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape
from pydcrf._engine import NormalizationType
from pydcrf.inputs.image import ImageForm
from pydcrf.params import Params, TermName
from pydcrf.refinement.guesses import Guess


class Plan(NamedTuple):
    """Parameters in pixels and logits, and what they need to know of the whole image."""

    params: Params
    steps: Shape  # the points of a cell along each axis
    matrix: NDArray[np.float32] | None = None  # from scaled channels to features
    guess: Guess | None = None
    ease: float = 0  # the logits that a label gains within the slack

    @property
    def is_on_cells(self) -> bool:
        """Whether it needs more than the classic model on the points."""
        params = self.params
        is_shaped = params.smoothing or params.spread or self.ease or max(self.steps) > 1
        return self.guess is not None or bool(params.terms and (is_shaped or params.neighbours))

    @property
    def pools(self) -> bool:
        """Whether the lattices' features are those of cells, if only of one point each."""
        return self.matrix is not None or self.is_on_cells

    @property
    def normalization(self) -> NormalizationType:
        if self.params.normalizes_after:
            return NormalizationType.NORMALIZE_AFTER
        return NormalizationType.NORMALIZE_SYMMETRIC

    def widths(self, image: ImageForm, term: TermName) -> tuple[float, ...]:
        """A term's spatial widths in cells, in array order."""
        return tuple(map(operator.truediv, image.axis_widths(term, self.params), self.steps))

    def in_cells(self, image: ImageForm, length: float) -> Sequence[float]:
        """A length in the units of the image's spacing, along each axis."""
        return [
            length / (size * step) for size, step in zip(image.spacing, self.steps, strict=True)
        ]

    def slack(self, image: ImageForm) -> float:
        """How far from an outline leads are eased, in the units of the image's spacing."""
        return self.params.label_slack * image.point_size if self.ease else 0

    def reach(self, image: ImageForm, factor: float) -> Shape:
        """In points along each axis: this many times the widest width, and all that shares span."""
        widths = [image.axis_widths(term, self.params) for term in self.params.terms]
        spanned = (max(self.params.spread, self.slack(image)) / step for step in image.spacing)
        along = zip(image.shape, spanned, *widths, strict=True)
        return tuple(
            math.ceil(min(max(span, factor * max(own, default=0)), size))
            for size, span, *own in along
        )
