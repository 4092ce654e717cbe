"""Looking at a whole image and its prediction, to turn a setting into a plan."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.cached import cached
from pydcrf._base.lazy import Shape, Window
from pydcrf._engine.winners import Outlines
from pydcrf.inputs.image import WholeImage
from pydcrf.inputs.labels import USUAL_CONFIDENCE, LabelForm, margin
from pydcrf.inputs.prediction import PredictionForm
from pydcrf.params import Params
from pydcrf.refinement import measures
from pydcrf.refinement.bands import balancing_matrix
from pydcrf.refinement.boxes import Box
from pydcrf.refinement.guesses import Guess, by_distance, by_watershed
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.plan import Plan
from pydcrf.refinement.prediction import Prediction, read_part
from pydcrf.refinement.settling import settle, units

# Of a hard label's lead, so that the given label stays the best one.
_USUAL_EASE = 0.9


class Planner:
    """Makes plans for one image and prediction, and looks at each of them only as needed."""

    def __init__(
        self,
        image: WholeImage,
        values: Any,
        form: PredictionForm,
        in_memory: Prediction | None = None,
    ) -> None:
        self._image, self._values, self._form, self._in_memory = image, values, form, in_memory
        self._matrices: dict[Shape, NDArray[np.float32]] = {}

    @cached
    def measures(self) -> measures.Measures:
        gap = self._nearest.gap if self._nearest else 0
        return measures.measure(self._traces(), self._image.form, self._form, gap)

    def _traces(self) -> Iterator[tuple[Window, Outlines]]:
        for box in measures.boxes_to_trace(self._image.form):
            part = self._part(box)
            winners, image = part.winners(guess=self._nearest), part.image
            yield (
                box.window,
                winners.trace(image.windowed, image.form.fine_axes, measures.PLACES, image.threads),
            )

    def _part(self, box: Box) -> Prediction:
        image, form, whole = self._image, self._form, self._in_memory
        if whole:
            return (
                whole if box.stop == image.form.shape and not any(box.start) else whole.within(box)
            )
        return read_part(
            image, self._values, form, form.positions(image.form.shape), box, box.start, None
        )

    @cached
    def _nearest(self) -> Guess | None:
        return self._guess(by_distance)

    @cached
    def _flooded(self) -> Guess | None:
        return self._guess(by_watershed)

    def _guess(self, method: Callable[..., Guess]) -> Guess | None:
        return method(self._image, self._values, self._form) if self._form.unknown_share else None

    def units(self, params: Params) -> Mapping[str, float]:
        """What each number of `params` must be multiplied by, to be in pixels and logits."""
        return units(params, lambda: self.measures)

    def settled(self, params: Params) -> Params:
        """`params` in pixels and logits."""
        return settle(params, self.units(params)) if params.relative else params

    def plan(self, params: Params) -> Plan:
        form = self._form
        params.check_labels(form.num_labels)
        if params.num_labels and not np.array_equal(form.class_ids, range(params.num_labels)):
            raise ValueError(
                f"params were learned for the ids 0 to {params.num_labels - 1}, not for "
                f"{form.class_ids}; renumber the labels"
            )
        params = self.settled(params)
        guess = self._flooded if params.flood else self._nearest if params.fill else None
        if not params.terms:  # Without a CRF, the prediction stays as it is.
            return Plan(params, self._image.form.steps(1), guess=guess)
        steps = self._image.form.steps(params.cell_size)
        matrix = self._balance(steps, params) if params.channels == "balanced" else None
        return Plan(params, steps, matrix, guess, self._ease(params) if params.label_slack else 0)

    def _ease(self, params: Params) -> float:
        if params.slack_weight is not None or not isinstance(self._form, LabelForm):
            return params.slack_weight or 0
        # A higher confidence holds at outlines too.
        lead = margin(self._form.num_labels, min(self._form.confidence, USUAL_CONFIDENCE))
        return _USUAL_EASE * lead / params.temperature

    def _balance(self, steps: Shape, params: Params) -> NDArray[np.float32]:
        if not params.spread and self._in_memory:
            return self._in_memory.image.balance(steps)
        if not params.spread:
            return balancing_matrix(self._image, steps)
        if steps not in self._matrices:  # Only the colours near outlines matter.
            places, width = self.measures.places, self.measures.edge_width
            self._matrices[steps] = balancing_matrix(self._image, steps, places, width)
        return self._matrices[steps]


class WholePrediction(Prediction):
    """The prediction of a whole image, which can tell what parameters need to know of it."""

    def __init__(self, image: PreparedImage, form: PredictionForm, values: NDArray[Any]) -> None:
        super().__init__(image, form, values, form.positions(image.shape), form.kind)
        # Through a proxy, or the circle would keep large arrays until the next collection.
        self.planner = Planner(image.whole, values, form, weakref.proxy(self))
