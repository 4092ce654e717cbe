"""Probabilities and logits as a unary term."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import as_float32, first_place
from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Shape, without
from pydcrf._engine import Grid, Scores, check_size
from pydcrf._engine.grid import new_array, without_halves
from pydcrf.inputs.placement import Extent, Positions, covered_shape, positions
from pydcrf.inputs.runs import are_bits_with_strays
from pydcrf.inputs.survey import Piece, Scan
from pydcrf.params import Params
from pydcrf.utils import PROBABILITY_RANGE

LEAST_PROBABILITY = 1e-5
# Classes that sum to less than this leave a point to a background that has no channel.
VACANT_SUM = 0.2
MOST_VACANT_SHARE, MOST_VACANT_POINTS = 0.05, 32
# Loose enough for probabilities that were stored in 16 bits.
_SUM_TOLERANCE = 0.01


@dataclass(frozen=True)
class ScoreForm:
    """How to read scores. It is decided for the whole image, and shared by its blocks."""

    kind: Literal["probs", "logits"]
    class_axis: int | None
    num_labels: int
    foreground: bool  # one map, which stands for the second of two classes
    over_255: bool
    score_shape: Shape
    extent: Extent | None
    align_corners: bool
    unknown_share: float = 0.0

    @property
    def class_ids(self) -> NDArray[Any]:
        return np.arange(self.num_labels, dtype=np.min_scalar_type(self.num_labels - 1))

    def positions(self, shape: Shape) -> Positions:
        """Where the points of an image of `shape` fall on the scores; None if right on them."""
        return positions(shape, self.score_shape, self.extent, self.align_corners)

    def class_first(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """`values` as float32 (L, ...), without a copy if they already are."""
        moved = values[None] if self.class_axis is None else values
        moved = np.moveaxis(moved, self.class_axis, 0) if self.class_axis else moved
        moved = without_halves(moved)
        floats = (
            np.divide(moved, 255, dtype="f4", order="C") if self.over_255 else as_float32(moved)
        )
        if not self.foreground:
            return floats
        both = new_array((2, *floats.shape[1:]))
        if self.kind == "probs":
            both[1:] = floats
            np.subtract(1, floats, out=both[:1])
        else:  # These differ by the logit, as (0, z) would, but leave room for z = +inf.
            floats.clip(-np.inf, 0, out=both[1:])
            np.negative(floats.clip(0, np.inf, out=both[:1]), out=both[:1])
        return both

    def scores(
        self,
        grid: Grid,
        values: NDArray[Any],
        positions: Positions,
        params: Params,
        threads: int | None,
        name: str,
    ) -> Scores:
        with self.checked(values, name, as_logits=params.changes_scores) as (floats, kind):
            floats = params.changed_logits(floats) if params.changes_scores else floats
            return Scores.from_array(
                grid, floats, kind, positions=positions, threads=threads, name=name
            )

    @contextmanager
    def checked(
        self, values: NDArray[Any], name: str, as_logits: bool
    ) -> Iterator[tuple[NDArray[np.float32], Literal["probs", "logits"]]]:
        """The scores as the engine takes them. Its errors get places on the caller's own axes."""
        floats = self.class_first(values)
        least, greatest = PROBABILITY_RANGE
        try:
            if self.kind == "probs" and (floats.min() < least or floats.max() > greatest):
                raise InputError(
                    f"{name} spans {values.min():g} to {values.max():g}, so it holds logits or has "
                    "a wrong scale",
                    Fix("logits"),
                    "scale it to 0..1",
                )
            if self.kind == "probs" and as_logits:
                yield np.log(floats.clip(LEAST_PROBABILITY, 1)), "logits"
            else:
                yield floats, self.kind
        except ValueError:
            if np.isnan(values).any():
                place = first_place(np.isnan(values))
                raise ValueError(
                    f"{name} holds nan at index {place}; replace it with a number"
                ) from None
            raise

    def shaped(self, probs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Marginals (L, ...) in the input's form."""
        if self.foreground:
            probs = probs[1:].copy()  # A view would keep the background alive.
        return probs[0] if self.class_axis is None else np.moveaxis(probs, 0, self.class_axis)


def describe_scores(
    kind: Literal["probs", "logits"],
    values: Any,
    axis: int | None,
    shape: Shape,
    mask: Any,
    extent: Extent | None,
    align_corners: bool,
    scan: Scan,
) -> ScoreForm:
    """Settle how to read scores with this class `axis`, for an image of the spatial `shape`."""
    classes, grid = 1 if axis is None else values.shape[axis], without(values.shape, axis)
    check_size(1, classes)
    over_255 = kind == "probs" and is_over_255(values, axis, scan)
    form = ScoreForm(
        kind, axis, max(classes, 2), classes == 1, over_255, grid, extent, align_corners
    )
    if axis is not None and classes > 1:
        if kind == "logits":
            _refuse_probabilities(values, axis, scan)
        else:
            _refuse_vacancies(form, values, shape, mask, scan)
    return form


def _count_vacant(axis: int | None, least: float, piece: Piece) -> int:
    with np.errstate(over="ignore", invalid="ignore"):
        sums = piece.values.sum(axis, dtype="f4")
    planes = np.moveaxis(piece.values, axis or 0, 0)
    if sums.min() < least and any(least / 5 < p.min() == p.max() for p in planes):
        return 0  # A constant score is a background's, as with class activation maps.
    vacant = (sums < least) & (sums >= 0)  # Logits get an error of their own.
    return int(np.count_nonzero(vacant if piece.mask is None else vacant & piece.mask))


def _count_true(piece: Piece) -> int:
    return int(np.count_nonzero(piece.values))


def _refuse_vacancies(form: ScoreForm, probs: Any, shape: Shape, mask: Any, scan: Scan) -> None:
    """Refuse one sigmoid per object: the background would go to the least unlikely of them."""
    on_the_points = form.score_shape == shape and form.extent is None
    count = partial(_count_vacant, form.class_axis, VACANT_SUM * (255 if form.over_255 else 1))
    vacant = sum(scan(count, probs, "probs", form.class_axis, mask if on_the_points else None))
    share = vacant / math.prod(form.score_shape)
    if vacant and not on_the_points:  # Padding and the points outside the mask may be vacant.
        used = (
            math.prod(shape) if mask is None else sum(scan(_count_true, mask, "mask", None, None))
        )
        share -= 1 - used / math.prod(covered_shape(form.extent, shape))
    if share > MOST_VACANT_SHARE and vacant > MOST_VACANT_POINTS:
        raise InputError(
            f"the probabilities of all classes are near zero on {share:.0%} of the image, as "
            "when each is the sigmoid of one object",
            Fix("pydcrf.refine_masks"),
            "add a background channel, such as 1 minus their maximum",
            Fix("mask", when="to leave those pixels out"),
        )


def is_over_255(probs: Any, axis: int | None, scan: Scan) -> bool:
    """Whether they are bytes in which 255 stands for certain, rather than 1."""
    if probs.dtype != np.uint8:
        return False
    ones, greater = np.sum(scan(_count_ones, probs, "probs", axis, None), axis=0).tolist()
    if are_bits_with_strays(ones, greater):
        raise InputError(
            f"probs holds bytes of 0 and 1, and {greater} above 1, so either 1 or 255 is certain",
            "pass probs=probs / 255",
            "pass probs=probs > 0",
        )
    return bool(greater)


def _count_ones(piece: Piece) -> tuple[int, int]:
    return int(np.count_nonzero(piece.values == 1)), int(np.count_nonzero(piece.values > 1))


def _are_probabilities(axis: int, piece: Piece) -> bool:
    values = piece.values
    within = values.min() >= 0 and values.max() <= 1
    return bool(within and np.abs(values.sum(axis, dtype="f4") - 1).max() <= _SUM_TOLERANCE)


def _refuse_probabilities(logits: Any, axis: int, scan: Scan) -> None:
    check = partial(_are_probabilities, axis)
    # Real logits nearly always show at the first point, which saves reading them all.
    corner = logits[tuple(slice(None if a == axis else 1) for a in range(len(logits.shape)))]
    is_within = all(0 <= value <= 1 for value in np.asarray(corner).ravel().tolist())
    if is_within and all(scan(check, logits, "logits", axis, None)):
        raise InputError(
            "logits lie in 0..1 and sum to 1 over the classes, so they are probabilities",
            Fix("probs"),
        )
