"""The numbers that define a CRF, the well-known settings, and their file format."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.atomic import atomic_path
from pydcrf._base.checks import one_of, real_array, whole_number, widths
from pydcrf._base.errors import InputError
from pydcrf._engine import MAX_COST, check_costs, cost_matrix

Width = float | tuple[float, ...]
Compatibility = tuple[float, ...] | tuple[tuple[float, ...], ...]
TermName = Literal["gaussian", "bilateral", "contrast"]
_Check = Callable[[Any, str], Any]

_FORMAT = "pydcrf-params"
_VERSION = 3
_WIDTH_LIMITS = (1e-30, 1e30)
TEMPERATURE_LIMITS = (1e-37, 1e38)
LARGEST_CELL = 64
_MOST_STRENGTH, _MOST_NEIGHBOURS = 10, 4096
# Older files and pickles may have this set, and then hold the default.
_DEFAULT_MARK = "adaptive"
_LENGTHS = ("gaussian_sxy", "bilateral_sxy", "spread", "label_slack", "cell_size")
LOGITS = ("gaussian_weight", "bilateral_weight", "slack_weight", "bias")
_MAY_BE_RELATIVE = (*_LENGTHS, *LOGITS, "temperature", "smoothing", "fill")


@dataclass(frozen=True, repr=False)
class Params:
    """The settings of a dense CRF with a Gaussian, a bilateral and a contrast term.

    `Params()` is the classic model of Krähenbühl and Koltun [1]_, not the default. That is
    `DEFAULT`. Change a copy of either with `dataclasses.replace(params, iterations=10)`.

    Parameters
    ----------
    iterations : int, default 5
        Mean-field steps.
    gaussian_sxy : float or tuple, default 2
        The reach of the term that removes specks, in pixels or in the units of `spacing`: one
        number, or (x, y) or (x, y, z).
    gaussian_weight : float, default 1
        Its strength, in logits. A weight of 0 leaves a term out.
    bilateral_sxy : float or tuple, default 10
        The reach of the term that follows the image's edges.
    bilateral_srgb : float or tuple, default 3
        How far similar colours may differ, on a scale of 0..255: one number, or one per channel.
    bilateral_weight : float, default 7
        Its strength.
    gaussian_compatibility, bilateral_compatibility : array of shape (L,) or (L, L), optional
        The cost of label pairs, as a diagonal or a matrix whose symmetric part is used. It is
        multiplied by the term's weight; negative entries attract. None is minus the identity,
        the Potts model. Arrays are stored as tuples.
    bilateral_contrast : float, default 0
        How much of the plain mean over the same reach is taken from the bilateral message. At 1,
        a label gains only by being commoner among similar neighbours than among all neighbours,
        so large regions don't swallow thin ones.
    normalization : {"symmetric", "after"}, optional
        "after" makes each message a weighted mean. It is the default with contrast or neighbours.
    channels : {"given", "balanced"}, default "given"
        "balanced" replaces the channels by at most four principal components, each scaled to its
        own noise and contrast so that nearby pixels usually differ by 6 levels.
    temperature : float, default 1
        The logits are divided by it.
    bias : array of shape (L,), optional
        It is then added to them.
    spread : float, default 0
        How far a label may spread from where it wins, in the units of `bilateral_sxy`. A small
        region spreads less far. 0 is no limit.
    label_slack : float, default 0
        How many pixels the prediction's outlines may be off by. Within that, the label across an
        outline gains on the given one, though not at thin regions.
    slack_weight : float, optional
        The most logits that it gains. By default nearly the lead of a hard label, and 0 for scores.
    fill : float, default 0
        Above 0, unknown pixels start with the nearest known label, where an edge counts as far.
        Known pixels are held the more firmly the greater this is, and at 1 they are kept.
    flood : bool, default False
        Whether unknown pixels start with the labels of a watershed instead. Known ones are kept.
    cell_size : int, default 1
        For speed, mean field runs on cells with this many pixels along each axis.
    smoothing : float, default 0
        The width, in cells, over which a pixel takes the result of the cells around it.
    neighbours : int, default 0
        Above 0, each cell listens to about so many others, which is faster than a lattice. Wide
        kernels, for which they would be too few, and "symmetric" use lattices all the same.
    relative : tuple of str, default ()
        The fields that are in the prediction's own units: lengths as multiples of how far its
        edges may be off, and logits as if it were scaled to a usual lead of 4.
    strength : float, default 1
        How far and how firmly the `relative` fields may move edges, from 0 to 10.

    References
    ----------
    .. [1] P. Krähenbühl and V. Koltun, "Efficient Inference in Fully Connected CRFs with Gaussian
       Edge Potentials", NIPS 2011.

    Examples
    --------
    >>> pydcrf.Params(iterations=10, bilateral_contrast=1).terms
    ('gaussian', 'bilateral', 'contrast')
    """

    iterations: int = 5
    gaussian_sxy: Width = 2.0
    gaussian_weight: float = 1.0
    bilateral_sxy: Width = 10.0
    bilateral_srgb: Width = 3.0
    bilateral_weight: float = 7.0
    gaussian_compatibility: Compatibility | None = None
    bilateral_compatibility: Compatibility | None = None
    _: KW_ONLY
    bilateral_contrast: float = 0.0
    normalization: Literal["symmetric", "after"] | None = None
    channels: Literal["given", "balanced"] = "given"
    cell_size: int = 1
    smoothing: float = 0.0
    flood: bool = False
    label_slack: float = 0.0
    temperature: float = 1.0
    bias: tuple[float, ...] | None = None
    spread: float = 0.0
    slack_weight: float | None = None
    fill: float = 0.0
    neighbours: int = 0
    relative: tuple[str, ...] = ()
    strength: float = 1.0

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, check(getattr(self, name), name))
        sizes = {name: len(value) for name in _PER_LABEL if (value := getattr(self, name))}
        if len(set(sizes.values())) > 1:
            found = " and ".join(f"{name} is for {size} labels" for name, size in sizes.items())
            raise ValueError(f"{found}; give them the same number")
        if self.strength != 1 and not self.relative:
            raise _strength_error()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(DEFAULT) if state.get(_DEFAULT_MARK) else state)
        vars(self).pop(_DEFAULT_MARK, None)

    def __repr__(self) -> str:
        if self == DEFAULT:
            return "pydcrf.DEFAULT"
        shown = (
            f"{name}=<shape {np.shape(value)}>" if np.size(value) > 16 else f"{name}={value!r}"
            for name, value in self._given().items()
            if name in _REQUIRED or value != getattr(Params, name)
        )
        return f"Params({', '.join(shown)})"

    def _given(self) -> dict[str, Any]:
        return {name: value for name in FIELDS if (value := getattr(self, name)) is not None}

    @property
    def weights(self) -> dict[TermName, float]:
        """The pairwise terms that have an effect, and how strongly each attracts."""
        if not (self.iterations and self.strength):
            return {}
        weights: dict[TermName, float] = {
            "gaussian": self.gaussian_weight,
            "bilateral": self.bilateral_weight,
            "contrast": -self.bilateral_weight * self.bilateral_contrast,
        }
        return {term: weight for term, weight in weights.items() if weight}

    @property
    def terms(self) -> tuple[TermName, ...]:
        """The names in `weights`."""
        return tuple(self.weights)

    @property
    def normalizes_after(self) -> bool:
        """Whether each message is a weighted mean."""
        return self.normalization == "after" or bool(
            (self.bilateral_contrast or self.neighbours) and not self.normalization
        )

    @property
    def changes_scores(self) -> bool:
        """Whether there is a temperature or a bias."""
        return self.temperature != 1 or self.bias is not None

    def changed_logits(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """`logits` (L, ...) under the temperature and the bias."""
        bias = np.reshape(np.float32(self.bias or 0), (-1, *[1] * (logits.ndim - 1)))  # type: ignore[arg-type]
        return logits / np.float32(self.temperature) + bias

    @property
    def num_labels(self) -> int | None:
        """The number of labels that the bias and compatibilities are for; None without them."""
        given = self.gaussian_compatibility or self.bilateral_compatibility or self.bias
        return len(given) if given else None

    def check_labels(self, num_labels: int) -> None:
        """Raise `ValueError` if these were learned for another number of labels."""
        if self.num_labels not in (None, num_labels):
            raise ValueError(
                f"params were learned for {self.num_labels} labels, but the prediction has "
                f"{num_labels}; fit them on this data, or use params without learned values"
            )

    def cost(self, term: TermName, num_labels: int) -> NDArray[np.float64]:
        """A term's weight times its compatibility: a diagonal (L,) or a symmetric (L, L)."""
        if term == "contrast":
            return -self.bilateral_contrast * self.cost("bilateral", num_labels)
        self.check_labels(num_labels)
        learned = np.array(getattr(self, f"{term}_compatibility") or 1.0)
        return getattr(self, f"{term}_weight") * cost_matrix(learned, num_labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write these parameters as JSON. An older file is replaced only by a whole new one."""
        document = {"format": _FORMAT, "version": _VERSION, **self._given()}
        # One line per key and per matrix row; `indent` would give every number a line.
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in document.items())
        with atomic_path(path) as temporary:
            temporary.write_text("{\n" + lines.replace("], [", "],\n    [") + "\n}\n", "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Params":
        """Read a file that `save` wrote, in this release or an earlier one.

        Any other content raises `ValueError`.
        """
        try:
            document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
            stored = _stored_fields(document)
            return DEFAULT if stored.pop(_DEFAULT_MARK, False) else cls(**stored)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = f"it is cut short, or is not JSON ({error})"
        except (TypeError, ValueError) as error:
            problem = str(error)
        raise ValueError(f"cannot read parameters from {os.fspath(path)}: {problem}")


FIELDS = tuple(member.name for member in fields(Params))
_REQUIRED = FIELDS[:6]
_PER_LABEL = ("gaussian_compatibility", "bilateral_compatibility", "bias")


def _strength_error() -> InputError:
    return InputError(
        "is for the default and for what `tune` and `fit` make of it, but this setting is fixed",
        "leave out one of the two",
        about="strength",
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"it gives {key!r} twice; keep one")
        document[key] = value
    return document


def _stored_fields(document: Any) -> dict[str, Any]:
    """The fields of a parameter file. The later ones may be missing, and are then switched off."""
    if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
        raise ValueError(f'it lacks "format": "{_FORMAT}"; write it with Params.save')
    version = document.pop("version", None)
    if version not in range(1, _VERSION + 1) or isinstance(version, bool):
        raise ValueError(
            f"its version is {version!r}, and this release reads 1 to {_VERSION}; "
            "upgrade pydcrf if a newer one wrote it"
        )
    for key, value in document.items():
        one_of(key, [*FIELDS, _DEFAULT_MARK], "each key")
        if key == _DEFAULT_MARK and not isinstance(value, bool):
            raise ValueError(f"adaptive must be true or false, not {value!r}")
    missing = [key for key in _REQUIRED if key not in document]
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


def _compatibility(value: Any, name: str) -> Compatibility:
    array = real_array(value, name).astype(np.float64)
    if not array.size or array.ndim not in (1, 2) or len(array) != array.shape[-1]:
        raise ValueError(f"{name} must have the shape (L,) or (L, L), not {array.shape}")
    check_costs(array, name)
    return tuple(array.tolist() if array.ndim == 1 else map(tuple, array.tolist()))


def _bias(value: Any, name: str) -> Compatibility:
    if real_array(value, name).ndim != 1:
        raise ValueError(f"{name} must have one number for each label, not {value!r}")
    return _compatibility(value, name)


def _within(least: float, greatest: float, value: Any, name: str) -> float:
    array = real_array(value, name)
    if array.size != 1 or not least <= array.item() <= greatest:
        raise InputError(
            f"must be a number from {least:g} to {greatest:g}, not {value!r}", about=name
        )
    return float(array.item())


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _names(value: Any, name: str) -> tuple[str, ...]:
    if not isinstance(value, tuple | list):
        raise TypeError(f"{name} must be a tuple of the names of fields, not {value!r}")
    given = [one_of(each, _MAY_BE_RELATIVE, f"each name in {name}") for each in value]
    return tuple(field for field in _MAY_BE_RELATIVE if field in given)


def _optional(check: _Check) -> _Check:
    return lambda value, name: None if value is None else check(value, name)


_CHECKS: dict[str, _Check] = {
    "iterations": whole_number,
    **dict.fromkeys(["gaussian_sxy", "bilateral_sxy", "bilateral_srgb"], _width),
    **dict.fromkeys(["gaussian_weight", "bilateral_weight", "bilateral_contrast"], _weight),
    **dict.fromkeys(
        ["gaussian_compatibility", "bilateral_compatibility"], _optional(_compatibility)
    ),
    "normalization": _optional(lambda value, name: one_of(value, ("symmetric", "after"), name)),
    "channels": lambda value, name: one_of(value, ("given", "balanced"), name),
    "cell_size": partial(whole_number, minimum=1, maximum=LARGEST_CELL),
    **dict.fromkeys(["smoothing", "label_slack", "spread"], partial(_within, 0, 1e30)),
    "slack_weight": _optional(partial(_within, 0, MAX_COST)),
    "neighbours": partial(whole_number, maximum=_MOST_NEIGHBOURS),
    "flood": _switch,
    "fill": partial(_within, 0, 1),
    "relative": _names,
    "strength": partial(_within, 0, _MOST_STRENGTH),
    "temperature": partial(_within, *TEMPERATURE_LIMITS),
    "bias": _optional(_bias),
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


DEFAULT = Params(
    iterations=4,
    gaussian_sxy=0.15,
    gaussian_weight=3,
    bilateral_sxy=1,
    bilateral_srgb=7.3,
    bilateral_weight=8.4,
    bilateral_contrast=1.08,
    normalization="after",
    channels="balanced",
    smoothing=1.2,
    fill=1,
    spread=1.6,
    label_slack=0.85,
    slack_weight=3.8,
    neighbours=80,
    relative=_MAY_BE_RELATIVE,
)
"""What `refine` does unless it is told otherwise. `default_params` gives it in pixels."""

ParamsLike = Params | str | os.PathLike[str] | None


def as_params(params: ParamsLike, **changes: Any) -> Params:
    """What a `params` argument stands for once `changes`, in pixels and logits, are made."""
    if not changes and isinstance(params, Params):
        return params
    for name in changes:
        if name not in FIELDS:
            raise TypeError(
                f"{name!r} is no argument here, and no field of Params: {', '.join(FIELDS)}"
            )
    params = _named_by(params)
    if changes.get("strength", 1) is None:
        del changes["strength"]
    if "strength" in changes and not params.relative:
        raise _strength_error()
    relative = tuple(name for name in params.relative if name not in changes)
    return replace(params, **{"relative": relative, **changes}) if changes else params


def _named_by(params: ParamsLike) -> Params:
    if params is None:
        return DEFAULT
    if isinstance(params, Params):
        return params
    if not isinstance(params, str | os.PathLike):
        raise TypeError(f"params must be a Params, a preset's name, a path or None, not {params!r}")
    if isinstance(params, str) and (params in PRESETS or not _is_file_name(params)):
        return PRESETS[one_of(params, PRESETS, "params, unless it is a Params, a path or None,")]
    return Params.load(params)


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(".json") or Path(text).is_file()
