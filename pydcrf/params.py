"""The numbers that define a CRF, the well-known settings, and their file format."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.atomic import atomic_path
from pydcrf._base.checks import one_of, real_array, whole_number, widths
from pydcrf._base.errors import InputError
from pydcrf._engine import check_costs, cost_matrix

Width = float | tuple[float, ...]
Compatibility = tuple[float, ...] | tuple[tuple[float, ...], ...]
TermName = Literal["gaussian", "bilateral", "contrast"]

_FORMAT = "pydcrf-params"
_VERSION = 2
_WIDTH_LIMITS = (1e-30, 1e30)
_LARGEST_CELL = 64
_MOST_SLACK = 64
# Version 1 files and their pickles may have this set, and then stand for the default.
_DEFAULT_MARK = "adaptive"


@dataclass(frozen=True, repr=False)
class Params:
    """The settings of a dense CRF with a Gaussian, a bilateral and a contrast term.

    `Params()` is the classic model of Krähenbühl and Koltun [1]_, not the default. Get that from
    `default_params`, and change a copy with `dataclasses.replace(params, iterations=10)`.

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
        "after" makes each message a weighted mean. By default it is used if there is contrast.
    channels : {"given", "balanced"}, default "given"
        "balanced" replaces the channels by at most four principal components, each scaled to its
        own noise and contrast so that nearby points usually differ by 6 levels.
    cell_size : int, default 1
        Mean field runs on cells with this many points along each axis.
    smoothing : float, default 0
        The width, in cells, over which the result is averaged among similar neighbours at the
        end. It reaches the adjacent cells only.
    flood : bool, default False
        Whether unknown labels get a first guess by watershed, while known ones are kept.
    label_slack : int, default 0
        How many points the outlines of hard labels may be off by, up to 64. Within that, a label
        across the outline starts out nearly as likely as the given one.
    temperature : float, default 1
        The logits are divided by it.
    bias : array of shape (L,), optional
        It is then added to them.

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
    label_slack: int = 0
    temperature: float = 1.0
    bias: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, check(getattr(self, name), name))
        sizes = {name: len(value) for name in _PER_LABEL if (value := getattr(self, name))}
        if len(set(sizes.values())) > 1:
            found = " and ".join(f"{name} is for {size} labels" for name, size in sizes.items())
            raise ValueError(f"{found}; give them the same number")

    def __repr__(self) -> str:
        shown = (
            f"{name}=<shape {np.shape(value)}>" if np.size(value) > 16 else f"{name}={value!r}"
            for name, value in self._given().items()
            if name in _REQUIRED or value != getattr(Params, name)
        )
        return f"Params({', '.join(shown)})"

    def _given(self) -> dict[str, Any]:
        return {name: value for name in FIELDS if (value := getattr(self, name)) is not None}

    @property
    def terms(self) -> tuple[TermName, ...]:
        """The pairwise terms that have an effect."""
        weights: dict[TermName, float] = {
            "gaussian": self.gaussian_weight,
            "bilateral": self.bilateral_weight,
            "contrast": self.bilateral_weight * self.bilateral_contrast,
        }
        return tuple(term for term, weight in weights.items() if weight and self.iterations)

    @property
    def normalizes_after(self) -> bool:
        """Whether each message is a weighted mean."""
        return self.normalization == "after" or bool(
            self.bilateral_contrast and not self.normalization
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
        return next((len(value) for name in _PER_LABEL if (value := getattr(self, name))), None)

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
        if _stands_for_default(self):
            document[_DEFAULT_MARK] = True
        # One line per key and per matrix row; `indent` would give every number a line.
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in document.items())
        with atomic_path(path) as temporary:
            temporary.write_text("{\n" + lines.replace("], [", "],\n    [") + "\n}\n", "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, in this release or an earlier one.

        Any other content raises `ValueError`.
        """
        try:
            document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
            stored = _stored_fields(document)
            is_default = stored.pop(_DEFAULT_MARK, False)
            return standing_for_default(cls(**stored)) if is_default else cls(**stored)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = f"it is cut short, or is not JSON ({error})"
        except (TypeError, ValueError) as error:
            problem = str(error)
        raise ValueError(f"cannot read parameters from {os.fspath(path)}: {problem}")


_Params = TypeVar("_Params", bound=Params)
FIELDS = tuple(member.name for member in fields(Params))
_REQUIRED = FIELDS[:6]
_PER_LABEL = ("gaussian_compatibility", "bilateral_compatibility", "bias")


def standing_for_default(params: _Params) -> _Params:
    """A copy that means the default wherever it is used or saved, unless it is changed."""
    marked = replace(params)
    vars(marked)[_DEFAULT_MARK] = True
    return marked


def _stands_for_default(params: Params) -> bool:
    return bool(vars(params).get(_DEFAULT_MARK))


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
    if version not in (1, _VERSION) or isinstance(version, bool):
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


def _compatibility(value: Any, name: str) -> Compatibility | None:
    if value is None:
        return None
    array = real_array(value, name).astype(np.float64)
    if not array.size or array.ndim not in (1, 2) or len(array) != array.shape[-1]:
        raise ValueError(f"{name} must have the shape (L,) or (L, L), not {array.shape}")
    check_costs(array, name)
    return tuple(array.tolist() if array.ndim == 1 else map(tuple, array.tolist()))


def _bias(value: Any, name: str) -> Compatibility | None:
    if value is not None and real_array(value, name).ndim != 1:
        raise ValueError(f"{name} must have one number for each label, not {value!r}")
    return _compatibility(value, name)


def _at_least(least: float, value: Any, name: str) -> float:
    if (number := _weight(value, name)) < least:
        raise InputError(f"must be at least {least:g}, not {value!r}", about=name)
    return number


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "iterations": whole_number,
    **dict.fromkeys(["gaussian_sxy", "bilateral_sxy", "bilateral_srgb"], _width),
    **dict.fromkeys(["gaussian_weight", "bilateral_weight", "bilateral_contrast"], _weight),
    **dict.fromkeys(["gaussian_compatibility", "bilateral_compatibility"], _compatibility),
    "normalization": lambda value, name: value and one_of(value, ("symmetric", "after"), name),
    "channels": lambda value, name: one_of(value, ("given", "balanced"), name),
    "cell_size": partial(whole_number, minimum=1, maximum=_LARGEST_CELL),
    "smoothing": partial(_at_least, 0),
    "flood": _switch,
    "label_slack": partial(whole_number, maximum=_MOST_SLACK),
    "temperature": partial(_at_least, 1e-3),
    "bias": _bias,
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


@dataclass(frozen=True)
class ChangedDefault:
    """The default for an input that is yet to come, with some of its values changed."""

    changes: tuple[tuple[str, Any], ...]


Setting = Params | ChangedDefault | None
ParamsLike = Setting | str | os.PathLike[str]


def as_setting(params: ParamsLike, **changes: Any) -> Setting:
    """What a `params` argument stands for once `changes` are made. None is the default."""
    for name in changes:
        if name not in FIELDS:
            raise TypeError(
                f"{name!r} is no argument here, and no field of Params: {', '.join(FIELDS)}"
            )
    if isinstance(params, str) and params in PRESETS:
        params = PRESETS[params]
    elif isinstance(params, str) and not (
        params.lower().endswith(".json") or Path(params).is_file()
    ):
        one_of(params, PRESETS, "params, unless it is a Params, a file's path or None,")
    if isinstance(params, str | os.PathLike):
        params = Params.load(params)
    if isinstance(params, Params) and not _stands_for_default(params):
        return replace(params, **changes) if changes else params
    if isinstance(params, ChangedDefault):
        changes = dict(params.changes) | changes
    elif not isinstance(params, Params | None):
        raise TypeError(f"params must be a Params, a preset's name, a path or None, not {params!r}")
    if not changes:
        return None
    checked = Params(**changes)
    return ChangedDefault(tuple((name, getattr(checked, name)) for name in changes))


def settle(setting: Setting, default: Callable[[], Params]) -> Params:
    """The parameters of a setting. `default` is called only if they depend on it."""
    if isinstance(setting, Params):
        return setting
    return default() if setting is None else replace(default(), **dict(setting.changes))


def num_labels_of(setting: Setting) -> int | None:
    """How many labels a setting's learned values are for, if it has any."""
    return None if setting is None else settle(setting, Params).num_labels
