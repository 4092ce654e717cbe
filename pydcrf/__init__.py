"""Dense conditional random fields: make a segmentation follow the edges of its image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pydcrf._engine.build import build_info
from pydcrf._version import __version__

if TYPE_CHECKING:
    from pydcrf.batch import refine_many
    from pydcrf.densecrf import (
        CONST_KERNEL,
        DIAG_KERNEL,
        FULL_KERNEL,
        NO_NORMALIZATION,
        NORMALIZE_AFTER,
        NORMALIZE_BEFORE,
        NORMALIZE_SYMMETRIC,
        ConstUnary,
        DenseCRF,
        DenseCRF2D,
        KernelType,
        LogisticUnary,
        NormalizationType,
        Unary,
    )
    from pydcrf.densecrf.alias import install_as_pydensecrf
    from pydcrf.learning import fit, fit_model
    from pydcrf.objects import refine_instances, refine_masks
    from pydcrf.params import DEFAULT, PRESETS, Params
    from pydcrf.preview import compare
    from pydcrf.refinement import Refiner, default_params, refine
    from pydcrf.tiled import refine_tiled
    from pydcrf.tuning import tune
    from pydcrf.tuning.evaluation import evaluate

__all__ = [
    "CONST_KERNEL",
    "DEFAULT",
    "DIAG_KERNEL",
    "FULL_KERNEL",
    "NORMALIZE_AFTER",
    "NORMALIZE_BEFORE",
    "NORMALIZE_SYMMETRIC",
    "NO_NORMALIZATION",
    "PRESETS",
    "ConstUnary",
    "DenseCRF",
    "DenseCRF2D",
    "KernelType",
    "LogisticUnary",
    "NormalizationType",
    "Params",
    "Refiner",
    "Unary",
    "__version__",
    "build_info",
    "compare",
    "default_params",
    "evaluate",
    "fit",
    "fit_model",
    "install_as_pydensecrf",
    "refine",
    "refine_instances",
    "refine_many",
    "refine_masks",
    "refine_tiled",
    "tune",
]

# Modules load on first use, so that `import pydcrf` needs only NumPy and the extension.
_SUBMODULES = (
    *("cluster", "crfrnn", "densecrf", "io", "keras"),
    *("learning", "tiled", "torch", "tuning", "utils"),
)
# The public names that are not listed here live in `densecrf`.
_HOMES = {
    "DEFAULT": "params",
    "PRESETS": "params",
    "Params": "params",
    "Refiner": "refinement",
    "compare": "preview",
    "default_params": "refinement",
    "evaluate": "tuning",
    "fit": "learning",
    "fit_model": "learning",
    "install_as_pydensecrf": "densecrf.alias",
    "refine": "refinement",
    "refine_instances": "objects",
    "refine_masks": "objects",
    "refine_many": "batch",
    "refine_tiled": "tiled",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in __all__:
        home = import_module(f"{__name__}.{_HOMES.get(name, 'densecrf')}")
        return globals().setdefault(name, getattr(home, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
