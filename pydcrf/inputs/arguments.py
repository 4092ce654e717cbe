"""Samples: dicts of `refine`'s input arguments."""

from collections.abc import Mapping
from typing import Any, Literal

from pydcrf._base.checks import one_of

Kind = Literal["probs", "logits", "labels"]

_IMAGE_KEYS = ("channel_axis", "value_range", "spacing", "mask")
PREDICTION_KEYS = (
    *("probs", "logits", "labels", "class_axis", "extent", "align_corners"),
    *("confidence", "ignore", "num_labels"),
)
_KEYS = ("image", "truth", "void", "name", *PREDICTION_KEYS, *_IMAGE_KEYS)


def sorted_arguments(sample: Mapping[str, Any]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A sample's image, and its arguments for `Refiner` and for `Refiner.prepare`."""
    if not isinstance(sample, Mapping):
        raise TypeError(
            f"a sample must be a dict such as {{'image': ..., 'logits': ..., 'truth': ...}}, "
            f"not a {type(sample).__name__}"
        )
    for key in sample:
        one_of(key, _KEYS, "each key of a sample")
    return (
        required(sample, "image"),
        {key: sample[key] for key in _IMAGE_KEYS if key in sample},
        {key: sample[key] for key in PREDICTION_KEYS if key in sample},
    )


def required(sample: Mapping[str, Any], key: str) -> Any:
    if sample.get(key) is None:
        raise ValueError(f"a sample needs the key {key!r}; this one has {list(sample)}")
    return sample[key]
