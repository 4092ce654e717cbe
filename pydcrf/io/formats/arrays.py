"""NumPy's `.npy` and `.npz` files. Nothing is ever unpickled."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from pydcrf.io.formats.raster import Raster

Role = Literal["image", "prediction", "truth"]

# Which array of several is meant.
_KEYS: dict[Role, tuple[str, ...]] = {
    "image": ("image",),
    "prediction": ("logits", "probs", "probabilities", "softmax", "scores", "prediction", "labels"),
    "truth": ("truth",),
}


def read(path: Path, role: Role) -> Raster:
    """The file's array, or the array of an archive that has this role."""
    try:
        with path.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return Raster(content, bare=True)
            key = _choose_key(content.files, role)
            return Raster(content[key], bare=True, header=key)
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise ValueError(
            "it is not a plain array, and pickles are never loaded; save the numbers with np.save"
        ) from None


def _choose_key(keys: list[str], role: Role) -> str:
    others = [key for key in keys if key == role or key not in _KEYS]
    for candidates in (keys, [key for key in keys if key in _KEYS[role]], others):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f"it holds the arrays {keys}; keep one, or name only the {role} {_KEYS[role][0]!r}"
    )


def write(path: Path, raster: Raster, suffix: str) -> None:
    """Save the pixels; in an archive, under the name that they were read from."""
    with path.open("wb") as stream:  # Given a name, NumPy would add a suffix to `.NPY`.
        if suffix == ".npy":
            np.save(stream, raster.pixels)
        else:
            key = raster.header if isinstance(raster.header, str) else "labels"
            named: dict[str, Any] = {key: raster.pixels}
            np.savez_compressed(stream, **named)
