"""The numbers that define a CRF, the well-known settings, and their file format."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.atomic import atomic_path
from pydcrf._base.checks import one_of, real_array, whole_number, widths
from pydcrf._engine import check_costs

Width = float | tuple[float, ...]
Compatibility = tuple[float, ...] | tuple[tuple[float, ...], ...]

_FORMAT = "pydcrf-params"
_VERSION = 1
_WIDTH_LIMITS = (1e-30, 1e30)


@dataclass(frozen=True, repr=False)
class Params:
    """The settings of a dense CRF with a Gaussian and a bilateral term.

    Change a copy with `dataclasses.replace(params, iterations=10)`.

    Parameters
    ----------
    iterations
        Mean-field steps.
    gaussian_sxy, gaussian_weight
        Reach and strength of the term that removes specks. A weight of 0 leaves a term out.
    bilateral_sxy, bilateral_srgb, bilateral_weight
        Reach, colour tolerance and strength of the term that follows the image's edges.
        A reach is in pixels (or the units of `spacing`): one number, or (x, y) or (x, y, z).
        The tolerance is on a scale of 0..255: one number, or one per channel.
    gaussian_compatibility, bilateral_compatibility : (L,) or (L, L), optional
        The cost of label pairs, as a diagonal or a matrix whose symmetric part is used. It is
        multiplied by the term's weight; negative entries attract. None is minus the identity,
        the Potts model. Arrays are stored as tuples.

    Attributes
    ----------
    adaptive
        True if these stand for the default, as `params=None` does; `tune` returns such when no
        fixed setting is as good. The numbers are then only typical, and `replace` fixes them.
    """

    iterations: int = 5
    gaussian_sxy: Width = 2.0
    gaussian_weight: float = 1.0
    bilateral_sxy: Width = 10.0
    bilateral_srgb: Width = 3.0
    bilateral_weight: float = 7.0
    gaussian_compatibility: Compatibility | None = None
    bilateral_compatibility: Compatibility | None = None
    adaptive: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        for name in _ARGUMENTS:
            check = _CHECKS[name.rpartition("_")[2]]
            object.__setattr__(self, name, check(getattr(self, name), name))
        gaussian, bilateral = self.gaussian_compatibility, self.bilateral_compatibility
        if gaussian and bilateral and len(gaussian) != len(bilateral):
            raise ValueError(
                f"gaussian_compatibility is for {len(gaussian)} labels and "
                f"bilateral_compatibility for {len(bilateral)}; give both the same number"
            )

    def __repr__(self) -> str:
        shown = (
            f"{name}=<shape {np.shape(value)}>" if np.size(value) > 16 else f"{name}={value!r}"
            for name, value in self._given().items()
        )
        return f"Params({', '.join(shown)})" + (".as_adaptive()" if self.adaptive else "")

    def _given(self) -> dict[str, Any]:
        return {name: value for name in _ARGUMENTS if (value := getattr(self, name)) is not None}

    def as_adaptive(self) -> Self:
        """A copy that stands for the default; see `adaptive`."""
        if self.num_labels:
            raise ValueError("adaptive params stand for the default, which has no compatibility")
        copy = replace(self)
        object.__setattr__(copy, "adaptive", True)
        return copy

    @property
    def num_labels(self) -> int | None:
        """The number of labels that the compatibilities are for; None if there are none."""
        learned = self.gaussian_compatibility or self.bilateral_compatibility
        return len(learned) if learned else None

    def check_labels(self, num_labels: int) -> None:
        """Raise `ValueError` if the compatibilities are for another number of labels."""
        if self.num_labels not in (None, num_labels):
            raise ValueError(
                f"params were learned for {self.num_labels} labels, but the prediction has "
                f"{num_labels}; fit them on this data, or use params without compatibilities"
            )

    def cost(self, term: Literal["gaussian", "bilateral"], num_labels: int) -> NDArray[np.float64]:
        """A term's weight times its compatibility: a diagonal (L,) or a symmetric (L, L)."""
        self.check_labels(num_labels)
        learned = getattr(self, f"{term}_compatibility")
        matrix = np.full(num_labels, -1.0) if learned is None else np.array(learned)
        return getattr(self, f"{term}_weight") * (matrix + matrix.T) / 2

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write these parameters as JSON. An older file is replaced only by a whole new one."""
        document = {"format": _FORMAT, "version": _VERSION, **self._given()}
        if self.adaptive:
            document["adaptive"] = True
        # One line per key and per matrix row; `indent` would give every number a line.
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in document.items())
        with atomic_path(path) as temporary:
            temporary.write_text("{\n" + lines.replace("], [", "],\n    [") + "\n}\n", "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. Any other content raises `ValueError`."""
        try:
            document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
            stored = _stored_fields(document)
            adaptive = stored.pop("adaptive", False)
            return cls(**stored).as_adaptive() if adaptive else cls(**stored)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = f"it is cut short, or is not JSON ({error})"
        except (TypeError, ValueError) as error:
            problem = str(error)
        raise ValueError(f"cannot read parameters from {os.fspath(path)}: {problem}")


_ARGUMENTS = [member.name for member in fields(Params) if member.init]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"it gives {key!r} twice; keep one")
        document[key] = value
    return document


def _stored_fields(document: Any) -> dict[str, Any]:
    """The fields of a parameter file. None may be missing: defaults can change between releases."""
    if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
        raise ValueError(f'it lacks "format": "{_FORMAT}"; write it with Params.save')
    version = document.pop("version", None)
    if version != _VERSION or isinstance(version, bool):
        raise ValueError(
            f"its version is {version!r}, and this release reads version {_VERSION}; "
            "upgrade pydcrf if a newer one wrote it"
        )
    for key, value in document.items():
        one_of(key, [*_ARGUMENTS, "adaptive"], "each key")
        if key == "adaptive" and not isinstance(value, bool):
            raise ValueError(f"adaptive must be true or false, not {value!r}")
    missing = [key for key in _ARGUMENTS if key not in document and "compatibility" not in key]
    if missing:
        raise ValueError(f"it lacks {', '.join(missing)}; give each a value")
    return document


def _width(value: Any, name: str) -> Width:
    checked = widths(value, max(real_array(value, name).size, 1), name)
    least, greatest = _WIDTH_LIMITS
    if min(checked) < least or max(checked) > greatest:
        raise ValueError(f"{name} must be from {least:g} to {greatest:g}, not {value!r}")
    return checked[0] if len(checked) == 1 else checked


def _weight(value: Any, name: str) -> float:
    array = real_array(value, name)
    if array.size != 1 or not np.isfinite(array):
        raise ValueError(f"{name} must be one finite number, not {value!r}")
    check_costs(array, name)
    return float(array.item())


def _compatibility(value: Any, name: str) -> Compatibility | None:
    if value is None:
        return None
    array = real_array(value, name).astype(np.float64)
    if not array.size or array.ndim not in (1, 2) or len(array) != array.shape[-1]:
        raise ValueError(f"{name} must have the shape (L,) or (L, L), not {array.shape}")
    check_costs(array, name)
    return tuple(array.tolist() if array.ndim == 1 else map(tuple, array.tolist()))


# By the last word of a field's name.
_CHECKS: dict[str, Any] = {
    "iterations": whole_number,
    "sxy": _width,
    "srgb": _width,
    "weight": _weight,
    "compatibility": _compatibility,
}

PRESETS: Mapping[str, Params] = MappingProxyType(
    {
        "deeplab": Params(10, 1, 3, 67, 3, 4),
        "pydensecrf": Params(5, 3, 3, 80, 13, 10),
        "irn": Params(10, 3, 3, 50, 5, 10),
        "cutler": Params(10, 3, 7, 50, 5, 10),
        "saliency": Params(1, 3, 3, 60, 5, 5),
    }
)


def as_params(params: Params | str | None) -> Params | None:
    """The `Params` that a `params` argument stands for. None, for the default, stays None."""
    if params is None or isinstance(params, Params):
        return params
    if not isinstance(params, str):
        raise TypeError(f"params must be a Params, a preset's name or None, not {params!r}")
    return PRESETS[one_of(params, PRESETS, "params, unless it is a Params or None,")]
