"""A prediction of any kind, made ready for inference."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from pydcrf.params import Params
from pydcrf.refinement.image import ImageReading, PreparedImage
from pydcrf.refinement.labels import LabelReading, read_labels
from pydcrf.refinement.scores import Positions, ScoreReading, read_scores
from pydcrf.refinement.summary import Kind, Summary
from pydcrf.refinement.survey import Scan, scan_whole

Reading = ScoreReading | LabelReading


def only_prediction(
    probs: Any, logits: Any, labels: Any, convert: Callable[[Any, str], Any]
) -> tuple[Kind, Any]:
    """The name and converted value of the one argument that was given."""
    arguments: dict[Kind, Any] = {"probs": probs, "logits": logits, "labels": labels}
    given = [kind for kind, value in arguments.items() if value is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"pass exactly one of probs=, logits= and labels=, not {found}")
    return given[0], convert(arguments[given[0]], given[0])


def read_prediction(
    kind: Kind,
    values: Any,
    image: ImageReading,
    mask: Any,
    params: Params | None,
    *,
    class_axis: int | None,
    align_corners: bool,
    confidence: float,
    ignore: int | None,
    num_labels: int | None,
    scan: Scan = scan_whole,
) -> Reading:
    """Check a prediction and its description, and settle what they leave open."""
    if kind == "labels":
        if num_labels is None and params is not None:
            num_labels = params.num_labels
        return read_labels(values, image.shape, mask, confidence, ignore, num_labels, scan)
    if ignore is not None:
        raise ValueError(
            f"ignore={ignore!r} is for hard labels; with {kind}, leave points out by mask="
        )
    reading = read_scores(kind, values, image.shape, class_axis, align_corners, scan)
    if num_labels not in (None, reading.num_labels):
        raise ValueError(
            f"num_labels is {num_labels!r}, but {kind} of the shape {values.shape} give "
            f"{reading.num_labels}; leave num_labels out, or check class_axis"
        )
    return reading


def summarize(image: ImageReading, reading: Reading) -> Summary:
    """What the default parameters may know about a whole image and its prediction."""
    return Summary(
        shape=image.shape,
        channels=image.channels,
        spacing=image.spacing,
        kind=reading.kind,
        score_shape=reading.score_shape,
        num_labels=reading.num_labels,
        unknown_share=reading.unknown_share,
    )


class Prediction:
    """A prediction on the points of a prepared image. It borrows `values`.

    Attributes
    ----------
    scores
        The unary term.
    class_ids : (L,)
        The id that each row of the scores stands for, in the dtype of label output.
    """

    def __init__(
        self,
        image: PreparedImage,
        reading: Reading,
        values: NDArray[Any],
        positions: Positions,
        name: str,
    ) -> None:
        self.reading = reading
        self.values = values
        self.positions = positions
        self.name = name
        self.scores = reading.scores(image.grid, values, positions, image.threads, name)
        self.num_labels = reading.num_labels
        self.class_ids = reading.class_ids
        self.summary = summarize(image.reading, reading)
