"""Samples: dicts of `refine`'s input arguments, with `truth` for `evaluate`, `tune` and `fit`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import first_place, real_array, whole_number
from pydcrf._base.errors import Fix, InputError, naming
from pydcrf.inputs.arguments import required, sorted_arguments
from pydcrf.inputs.runs import common_levels
from pydcrf.params import DEFAULT, Params
from pydcrf.refinement.refiner import BorrowingRefiner
from pydcrf.refinement.solve import solve

_FOREGROUNDS = (1, 255, 65_535)


class Sample:
    """A sample made ready for inference under many parameters. It keeps its latest lattices.

    Attributes
    ----------
    name
        What errors call it.
    truth, valid
        Class ids as the result has them, and where they are not void.
    """

    def __init__(
        self,
        sample: Mapping[str, Any],
        index: int,
        void: int | None,
        threads: int | None,
        params: Params = DEFAULT,
    ) -> None:
        self.given = sample
        self.name = (isinstance(sample, Mapping) and sample.get("name")) or f"sample {index}"
        with naming(self.name):
            image, image_arguments, prediction = sorted_arguments(sample)
            truth, self.valid = read_truth(required(sample, "truth"), sample.get("void", void))
            self.refiner = BorrowingRefiner(image, params, threads=threads, **image_arguments)
            self.prediction = self.refiner.prepare(**prediction)
            _check_shape(truth, self.refiner.shape)
            self.truth = self._with_the_results_foreground(truth)
            self._check_classes()

    def refined(self, params: Params) -> NDArray[Any]:
        """The labels under `params`."""
        prediction = self.prediction
        with naming(self.name):
            return solve(prediction.image, prediction, prediction.planner.plan(params), "labels")

    def _with_the_results_foreground(self, truth: NDArray[Any]) -> NDArray[Any]:
        """Two masks may spell the foreground differently."""
        ids = self.prediction.class_ids
        if len(ids) != 2 or ids[0] != 0 or ids[1] not in _FOREGROUNDS:
            return truth
        given, (*others, other) = int(ids[1]), (0, *common_levels(truth[self.valid]))
        if other not in _FOREGROUNDS or other == given or any(others):
            return truth
        if self.prediction.form.kind == "labels":
            raise ValueError(
                f"the foreground is {given} in labels but {other} in truth; give both the "
                "same ids, such as labels > 0 and truth > 0"
            )
        return np.where(truth == other, given, truth)

    def _check_classes(self) -> None:
        truth, class_ids = self.truth, self.prediction.class_ids
        is_labels = self.prediction.form.kind == "labels"
        if is_labels:  # They may lack a class of the truth, but classes from 0 on have no -1.
            unknown = (truth < 0) & self.valid & (class_ids.min() == 0)
        else:
            unknown = ((truth < 0) | (truth >= len(class_ids))) & self.valid
        if not unknown.any():
            return
        place = first_place(unknown)
        counts_from_one = not is_labels and int(truth[place]) == len(class_ids)
        raise InputError(
            f"truth holds {truth[place]} at index {place}, but the "
            f"{'labels' if is_labels else 'scores'} have the classes 0 to {int(class_ids.max())}",
            Fix("void", int(truth[place]), "if it marks unlabelled pixels"),
            *["subtract 1 from a truth that counts from 1"] * counts_from_one,
        )


def _check_shape(truth: NDArray[Any], shape: tuple[int, ...]) -> None:
    if truth.shape != shape:
        swapped = "; width and height look swapped" if truth.shape[::-1] == shape else ""
        raise ValueError(
            f"truth has the shape {truth.shape}, but needs one class id for each pixel of the "
            f"image, {shape}{swapped}"
        )


def read_truth(truth: ArrayLike, void: int | None) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The class ids, and where they are not `void`."""
    array = real_array(truth, "truth")
    ids = array.astype(np.uint8) if array.dtype.kind == "b" else array
    if array.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            ids = array.astype(np.int64)
        if (bad := ids != array).any():
            place = first_place(bad)
            raise ValueError(f"truth holds {array[place]} at index {place}; it must hold class ids")
    if void is None:
        return ids, np.ones(ids.shape, bool)
    return ids, ids != whole_number(void, "void", -(2**63), 2**63 - 1)


def refuse_lone_background(classes: Iterable[int]) -> None:
    """Refuse a whole set whose truth has these `classes`, if 0 is the only one."""
    if set(classes) == {0}:
        raise ValueError(
            "apart from void, truth holds only the first class, so the CRF would do best by "
            "erasing the others; if 255 is the foreground, pass void=None"
        )


def numbered(samples: Iterable[Mapping[str, Any]]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """`enumerate(samples)`, which must be a collection of one sample or more."""
    if isinstance(samples, Mapping):
        raise TypeError("samples must be a list of dicts, not one dict; pass [sample]")
    index = -1
    for index, sample in enumerate(samples):
        yield index, sample
    if index < 0:
        raise ValueError("samples is empty; give at least one")
