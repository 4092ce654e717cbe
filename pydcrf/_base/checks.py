"""Argument checks shared by every interface. Each error names the argument and its value."""

import math
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydcrf._base.errors import InputError


def real_array(value: ArrayLike, name: str) -> NDArray[Any]:
    """View `value` as an array of real numbers in native byte order, copying only if needed."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.any(value.mask):
        raise ValueError(
            f"{name} is a masked array, whose hidden values would be used; pass {name}.filled(0), "
            "and give `refine` the valid pixels as mask="
        )
    if hasattr(value, "detach"):  # A tensor: NumPy takes neither its gradient nor bfloat16.
        value = value.detach()
        if "bfloat16" in str(getattr(value, "dtype", "")):
            value = value.float()  # type: ignore[union-attr]
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        found = f"dtype {array.dtype}" if array.ndim else repr(value)
        raise TypeError(f"{name} must be an array of real numbers, not {found}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_float32(array: NDArray[Any]) -> NDArray[np.float32]:
    """`array` as aligned, C-contiguous float32. Values too large for it become infinite."""
    if type(array) is np.ndarray and array.dtype == np.float32 and array.flags.carray:
        return array
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A", "E"])


def first_place(bad: NDArray[np.bool_]) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))


def finite_range(array: NDArray[Any], name: str) -> tuple[float, float]:
    """The least and greatest value of a non-empty array, which must hold no NaN or infinity."""
    low, high = float(array.min()), float(array.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        place = first_place(~np.isfinite(array))
        raise ValueError(
            f"{name} holds {array[place]} at index {place}; every value must be finite"
        )
    return low, high


def whole_number(value: Any, name: str, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    """`value` as an int within `minimum`..`maximum`. Whole floats such as 5.0 are accepted."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if not minimum <= number <= maximum:
        raise InputError(f"must be from {minimum} to {maximum}, not {number}", about=name)
    return number


def widths(value: ArrayLike, count: int, name: str) -> tuple[float, ...]:
    """`count` positive, finite kernel widths, from one number or from one each."""
    if type(value) in (int, float) and 0 < value < math.inf:  # type: ignore[operator]
        return (float(value),) * count  # type: ignore[arg-type]
    array = real_array(value, name)
    if array.size not in (1, count):
        others = f" or {count} numbers" * (count > 1)
        raise InputError(f"must be one number{others}, not {value!r}", about=name)
    numbers = tuple(map(float, array.flat))
    if not all(0 < number < math.inf for number in numbers):
        raise InputError(f"must be a finite width above 0, not {value!r}", about=name)
    return numbers if len(numbers) == count else numbers * count


def one_of(value: Any, valid: Collection[str], name: str) -> str:
    """`value`, which must be one of the `valid` names."""
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}, not {value!r}")
    return value


def names_by_id(names: Iterable[str] | Mapping[int, str] | None, name: str) -> Mapping[int, str]:
    """Names that are given in the order of their ids, by id, or not at all."""
    if isinstance(names, str):
        raise TypeError(f"{name} must be a list or a dict of names, not {names!r}")
    if names is None:
        return {}
    return names if isinstance(names, Mapping) else dict(enumerate(names))
