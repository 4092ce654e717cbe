"""A prediction of any kind, made ready for inference."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import inserted, read_window
from pydcrf._engine import Grid, Scores
from pydcrf._engine.winners import NO_LABEL, Winners
from pydcrf.inputs.image import WholeImage, as_mask
from pydcrf.inputs.labels import LabelForm, margin
from pydcrf.inputs.placement import Positions
from pydcrf.inputs.prediction import PredictionForm
from pydcrf.params import Params
from pydcrf.refinement.boxes import Box, scores_under
from pydcrf.refinement.guesses import Guess
from pydcrf.refinement.lattices import PreparedImage

AS_GIVEN = Params(0)


class Prediction:
    """A prediction on the points of a prepared image. It borrows `values`.

    Attributes
    ----------
    class_ids : (L,)
        The id that each row of the scores stands for, in the dtype of label output.
    """

    def __init__(
        self,
        image: PreparedImage,
        form: PredictionForm,
        values: NDArray[Any],
        positions: Positions,
        name: str,
    ) -> None:
        self.image, self.form, self.values, self.positions = image, form, values, positions
        self.num_labels, self.class_ids = form.num_labels, form.class_ids
        self._name = name
        self._scores: tuple[object, Scores] | None = None
        self._winners: tuple[object, Winners] | None = None

    def scores(self, grid: Grid, params: Params = AS_GIVEN) -> Scores:
        """The classic unary term, on all of the points or some."""
        key, latest, form = (grid, params.temperature, params.bias), self._scores, self.form
        if latest is None or latest[0] != key:
            threads = self.image.threads
            if isinstance(form, LabelForm):
                found = form.scores(grid, self.values, params, threads)
            else:
                found = form.scores(grid, self.values, self.positions, params, threads, self._name)
            self._scores = latest = key, found
        return latest[1]

    def winners(
        self,
        params: Params = AS_GIVEN,
        guess: Guess | None = None,
        known: NDArray[np.uint16] | None = None,
    ) -> Winners:
        """The prediction under the bias of `params`, but before their temperature."""
        bias = [params.temperature * each for each in params.bias or [0] * self.num_labels]
        firmness = 1 if params.flood else params.fill
        key, latest = (bias, guess and (params.flood, firmness)), self._winners
        if latest is None or latest[0] != key:
            form, image = self.form, self.image
            if isinstance(form, LabelForm):
                found = self._of_labels(form, bias, guess, firmness)
            else:
                with form.checked(self.values, self._name, any(bias)) as (floats, kind):
                    found = Winners.of_scores(
                        *(floats, kind, self.positions, image.mask, bias),
                        *(image.threads, self._name, known),
                    )
            self._winners = latest = key, found
        return latest[1]

    def _of_labels(
        self, form: LabelForm, bias: list[float], guess: Guess | None, firmness: float
    ) -> Winners:
        rows, lead = form.rows(self.values), margin(self.num_labels, form.confidence)
        if guess is None:
            return Winners.of_labels(rows, self.image.mask, bias, (lead, 0), None)
        guessed = rows == NO_LABEL
        np.copyto(rows, guess.at(self.image.origin, rows.shape), where=guessed)
        leads = lead / (1 - firmness) if firmness < 1 else math.inf, margin(self.num_labels)
        return Winners.of_labels(rows, self.image.mask, bias, leads, guessed)

    def within(self, box: Box) -> "Prediction":
        """The part of it in a box, which must start on a cell's corner."""
        image = self.image
        origin = np.add(image.origin, box.start).tolist()
        return read_part(
            image.whole, self.values, self.form, self.positions, box, origin, image.threads
        )


def read_part(
    image: WholeImage,
    values: Any,
    form: PredictionForm,
    positions: Positions,
    box: Box,
    origin: Any,
    threads: int | None,
) -> Prediction:
    """Read a box of an image and its prediction, which may be of any size."""
    pixels = read_window(image.pixels, inserted(box.window, image.form.channel_axis, slice(None)))
    mask = None if image.mask is None else as_mask(read_window(image.mask, box.window))
    scores, positions = scores_under(box, positions)
    return Prediction(
        PreparedImage(pixels, image.form, mask, threads, origin),
        form,
        read_window(values, inserted(scores.window, form.class_axis, slice(None))),
        positions and list(map(np.subtract, positions, scores.start)),
        form.kind,
    )
