"""A prediction of any kind, and the arguments that describe it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import rearranged
from pydcrf.inputs.arguments import Kind
from pydcrf.inputs.axes import ChannelAxis, Known, Layout
from pydcrf.inputs.cropped import with_background
from pydcrf.inputs.labels import LabelForm, describe_labels
from pydcrf.inputs.lookalikes import ask_about_objects
from pydcrf.inputs.placement import (
    as_extent,
    checked_extent,
    on_the_image,
    require_shape,
)
from pydcrf.inputs.scores import ScoreForm, describe_scores
from pydcrf.inputs.survey import Scan, scan_whole
from pydcrf.params import Params

PredictionForm = ScoreForm | LabelForm


def only_prediction(
    arguments: Mapping[Kind, Any], convert: Callable[[Any, str], Any]
) -> tuple[Kind, Any]:
    """The name and converted value of the one argument that was given."""
    given = [kind for kind, value in arguments.items() if value is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"pass exactly one of probs=, logits= and labels=, not {found}")
    kind, value = given[0], arguments[given[0]]
    if kind != "labels" and hasattr(value, "getpalette") and value.mode == "P":
        value = value.convert("L")  # PNG optimizers store a soft mask's greys in any order.
    return kind, convert(value, kind)


class Description(NamedTuple):
    """The arguments of `refine` that describe a prediction."""

    class_axis: int | None = None
    extent: Any = None
    align_corners: bool = False
    confidence: float | None = None
    ignore: int | None = None
    num_labels: int | None = None

    def known(self, channel_axis: ChannelAxis, spacing: Any) -> Known:
        """What these, and two arguments that describe the image, say about the axes."""
        is_volume = spacing is not None or channel_axis is None
        extent = as_extent(self.extent)
        return Known(channel_axis, self.class_axis, extent, is_volume, channel_axis != "auto")


def describe_prediction(
    kind: Kind,
    values: Any,
    layout: Layout,
    mask: Any,
    params: Params,
    given: Description,
    scan: Scan = scan_whole,
) -> tuple[Any, PredictionForm]:
    """Check a prediction and its description. Returns it without spare axes, and its form."""
    if kind == "logits" and given.class_axis is None:
        ask_about_objects(values, layout, scan, Fix("class_axis", layout.class_axis))
    values, shape = rearranged(values, layout.axes), layout.image_shape
    num_labels = given.num_labels
    if kind == "labels":
        values = on_the_image(values, shape, given.extent, given.align_corners, kind)
        num_labels = params.num_labels if num_labels is None else num_labels
        return values, describe_labels(
            values, shape, mask, given.confidence, given.ignore, num_labels, scan
        )
    for name, value in ("ignore", given.ignore), ("confidence", given.confidence):
        if value is not None:
            instead = [Fix("mask", when="to leave pixels out")] * (name == "ignore")
            problem = f"is for hard labels, but the prediction holds {kind}"
            raise InputError(problem, "leave it out", *instead, about=name)
    if layout.grid == shape[::-1] and given.extent is None:
        require_shape(layout.grid, shape, f"the grid of {kind}")
    extent = checked_extent(as_extent(given.extent), layout.grid, shape)
    if kind == "logits" and math.prod(values.shape) == math.prod(layout.grid):
        values = with_background(values, scan)
    form = describe_scores(
        kind, values, layout.class_position, shape, mask, extent, given.align_corners, scan
    )
    if num_labels not in (None, form.num_labels):
        raise ValueError(
            f"num_labels is {num_labels!r}, but {kind} of the shape {values.shape} give "
            f"{form.num_labels}; leave num_labels out, or check class_axis"
        )
    return values, form
