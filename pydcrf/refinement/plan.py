"""What is settled for a whole image and its prediction, and shared by its blocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.lazy import Shape
from pydcrf.inputs.image import WholeImage
from pydcrf.inputs.labels import LabelForm
from pydcrf.inputs.placement import covered_shape
from pydcrf.inputs.scores import ScoreForm
from pydcrf.params import Params, Setting, settle
from pydcrf.refinement.bands import balancing_matrix
from pydcrf.refinement.defaults import default_for
from pydcrf.refinement.flood import Flood, flood
from pydcrf.refinement.outlines import has_thin_parts, roughness
from pydcrf.refinement.summary import Summary


class Plan(NamedTuple):
    """Parameters, and what they need to know of the whole image."""

    params: Params
    steps: Shape  # the points of a cell along each axis
    smoothing: float
    matrix: NDArray[np.float32] | None  # from scaled channels to features; None leaves them
    flood: Flood | None

    @property
    def is_on_cells(self) -> bool:
        return self.smoothing > 0 or max(self.steps) > 1


class Planner:
    """Makes plans for one image and prediction, and looks at each of them only as needed."""

    def __init__(
        self,
        image: WholeImage,
        values: Any,
        form: ScoreForm | LabelForm,
        balance: Callable[[Shape], NDArray[np.float32]] | None = None,
    ) -> None:
        """`balance` stands in for `balancing_matrix` on this image, if its results are kept."""
        self._image, self._values, self._form = image, values, form
        self._matrix = balance or partial(balancing_matrix, image)

    @cached_property
    def summary(self) -> Summary:
        image, form = self._image.form, self._form
        spans = zip(
            form.score_shape, image.shape, covered_shape(form.extent, image.shape), strict=True
        )
        cells = tuple(max(round(count * size / span), 1) for count, size, span in spans)
        summary = Summary(
            image.shape, image.spacing, form.kind, cells, form.num_labels, form.unknown_share
        )
        if isinstance(form, LabelForm):
            return replace(summary, roughness=roughness(self._image, self._values, form.ignore))
        if summary.is_large and not summary.is_coarse:
            return replace(summary, has_thin_parts=has_thin_parts(self._values, form))
        return summary

    @cached_property
    def _flood(self) -> Flood | None:
        form = self._form
        is_open = isinstance(form, LabelForm) and form.unknown_share > 0
        return flood(self._image, self._values, form) if is_open else None  # type: ignore[arg-type]

    def plan(self, setting: Setting) -> Plan:
        params, form = settle(setting, lambda: default_for(self.summary)), self._form
        params.check_labels(form.num_labels)
        if params.num_labels and not np.array_equal(form.class_ids, range(params.num_labels)):
            raise ValueError(
                f"params were learned for the ids 0 to {params.num_labels - 1}, not for "
                f"{form.class_ids}; renumber the labels"
            )
        flooded = self._flood if params.flood else None
        if not params.terms:  # Without a CRF, the prediction stays as it is.
            return Plan(params, self._image.form.steps(1), 0, None, flooded)
        steps = self._image.form.steps(params.cell_size)
        matrix = self._matrix(steps) if params.channels == "balanced" else None
        return Plan(params, steps, params.smoothing, matrix, flooded)
