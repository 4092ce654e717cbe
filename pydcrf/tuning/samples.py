"""Samples: dicts of `refine`'s input arguments, with `truth` for `evaluate`, `tune` and `fit`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import first_place, real_array, whole_number
from pydcrf.refinement.arguments import required, sorted_arguments


class Sample(NamedTuple):
    """A sample's arguments, sorted by where they go."""

    image: Any
    image_arguments: dict[str, Any]  # for `Refiner`
    prediction: dict[str, Any]  # for `Refiner.refine`
    truth: NDArray[np.integer[Any]]  # class ids, void included
    valid: NDArray[np.bool_]  # where `truth` is not void

    def truth_for(self, shape: tuple[int, ...], class_ids: NDArray[Any]) -> NDArray[Any]:
        """The truth in the ids of the result, checked against the image and the prediction."""
        truth, num_labels = self.truth, len(class_ids)
        if truth.shape != shape:
            swapped = "; width and height look swapped" if truth.shape[::-1] == shape else ""
            raise ValueError(
                f"truth has the shape {truth.shape}, but needs one class id for each point of the "
                f"image, {shape}{swapped}"
            )
        if self.prediction.get("labels") is not None:  # Hard labels may lack a class of the truth.
            self._check_mask_ids(class_ids)
            return truth
        unknown = ((truth < 0) | (truth >= num_labels)) & self.valid
        if not unknown.any():
            return truth
        if num_labels == 2 and np.all((truth == 0) | (truth == 255) | ~self.valid):
            return np.where(unknown, 1, truth)  # A 0/255 mask.
        place = first_place(unknown)
        raise ValueError(
            f"truth holds {truth[place]} at index {place}, but the scores have the classes 0 to "
            f"{num_labels - 1}; if it marks unlabelled points, give it as void"
        )

    def _check_mask_ids(self, class_ids: NDArray[Any]) -> None:
        """Refuse two masks that spell the foreground differently, and so could never agree."""
        for given, true in (1, 255), (255, 1):
            if np.array_equal(class_ids, (0, given)):
                ids = self.truth[self.valid]
                if ids.any() and np.all((ids == 0) | (ids == true)):
                    raise ValueError(
                        f"the foreground is {given} in labels but {true} in truth; give both the "
                        "same ids, such as labels > 0 and truth > 0"
                    )


def split_sample(sample: Mapping[str, Any], void: int | None = 255) -> Sample:
    """Check and sort a dict of `refine`'s input arguments, `truth`, and perhaps its own `void`."""
    arguments = sorted_arguments(sample)
    truth = _class_ids(real_array(required(sample, "truth"), "truth"))
    void = sample.get("void", void)
    if void is None:
        valid = np.ones(truth.shape, bool)
    else:
        valid = truth != whole_number(void, "void", -(2**63), 2**63 - 1)
    return Sample(*arguments, truth, valid)


def _class_ids(truth: NDArray[Any]) -> NDArray[np.integer[Any]]:
    if truth.dtype.kind != "f":
        return truth.astype(np.uint8) if truth.dtype.kind == "b" else truth
    with np.errstate(invalid="ignore"):
        ids = truth.astype(np.int64)
    bad = ids != truth
    if bad.any():
        place = first_place(bad)
        raise ValueError(f"truth holds {truth[place]} at index {place}; it must hold class ids")
    return ids


def numbered(samples: Iterable[Mapping[str, Any]]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """`enumerate(samples)`, which must be a collection of one sample or more."""
    if isinstance(samples, Mapping):
        raise TypeError("samples must be a list of dicts, not one dict; pass [sample]")
    index = -1
    for index, sample in enumerate(samples):
        yield index, sample
    if index < 0:
        raise ValueError("samples is empty; give at least one")


@contextmanager
def naming_sample(index: int) -> Iterator[None]:
    """Say which sample an argument error is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"sample {index}: {error}") from error
