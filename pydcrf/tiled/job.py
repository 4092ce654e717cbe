"""The work on one block, under what was settled for the whole image."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape, inserted
from pydcrf.cluster import in_worker
from pydcrf.inputs.image import ImageForm, as_mask
from pydcrf.inputs.placement import Positions
from pydcrf.inputs.prediction import PredictionForm
from pydcrf.refinement.boxes import Box
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction
from pydcrf.refinement.solve import decided_points, solve_labels, solve_probs
from pydcrf.tiled.scribbles import Patch, Seeds

_OVERLAP_IN_WIDTHS = 3
# Labels travel much farther through unknown points, where no unary term holds them back.
_SCRIBBLE_OVERLAP_IN_WIDTHS = 6

# A block of the image, of the prediction and of the mask.
Inputs = Any


def default_overlap(image: ImageForm, form: PredictionForm, plan: Plan) -> Shape:
    """The margin, along each axis, beyond which points barely affect a block."""
    must_travel = form.unknown_share and plan.guess is None
    factor = _SCRIBBLE_OVERLAP_IN_WIDTHS if must_travel else _OVERLAP_IN_WIDTHS
    return plan.reach(image, factor)


class Threads(NamedTuple):
    """How many threads a block takes."""

    local: int
    on_cluster: int


@dataclass(frozen=True)
class BlockJob:
    """Refines the points of `padded` to get those of `core`."""

    image: ImageForm
    form: PredictionForm
    plan: Plan
    threads: Threads
    core: Box
    padded: Box
    scores: Box
    positions: Positions  # of `padded`, on the whole of the scores
    name: str  # of the prediction's block

    def _prepare(
        self, pixels: NDArray[Any], values: NDArray[Any], mask: NDArray[Any] | None
    ) -> tuple[PreparedImage, Prediction]:
        threads = self.threads.on_cluster if in_worker() else self.threads.local
        image = PreparedImage(pixels, self.image, as_mask(mask), threads, self.padded.start)
        positions = self.positions and list(map(np.subtract, self.positions, self.scores.start))
        return image, Prediction(image, self.form, values, positions, self.name)

    def probs(self, axis: int | None, *inputs: Inputs) -> NDArray[Any]:
        probs = solve_probs(*self._prepare(*inputs), self.plan)
        return probs[inserted(self.core.within(self.padded), axis, slice(None))].copy()

    def labels(self, *inputs: Inputs) -> NDArray[Any]:
        labels, _ = solve_labels(*self._prepare(*inputs), self.plan)
        return labels[self.core.within(self.padded)].copy()

    def seeds(self, *inputs: Inputs) -> Seeds:
        return self._patch(*inputs).seeds()

    def filled_labels(self, seeds: Seeds, *inputs: Inputs) -> NDArray[Any]:
        patch = self._patch(*inputs)
        patch.fill(seeds)
        return patch.labels[self.core.within(patch.box)].copy()

    def _patch(self, *inputs: Inputs) -> Patch:
        image, prediction = self._prepare(*inputs)
        labels, undecided = solve_labels(image, prediction, self.plan)
        assert undecided is not None  # Only labels with unknown points get here.
        box = self.core.grown([1] * labels.ndim, self.image.shape)
        window = box.within(self.padded)
        decided = decided_points(undecided, image.mask)
        return Patch(box, self.image.spacing, labels[window], undecided[window], decided[window])
