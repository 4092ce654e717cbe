"""Dense conditional random fields: make a segmentation follow the edges of its image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pydcrf._runtime import build_info
from pydcrf._version import __version__

if TYPE_CHECKING:
    pass

# Public names whose modules load on first use, so that `import pydcrf` stays light.
_LAZY_NAMES: dict[str, str] = {}
_LAZY_MODULES = ("crfrnn", "io", "keras", "torch")

__all__ = [
    "__version__",
    "build_info",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(import_module(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_NAMES})
