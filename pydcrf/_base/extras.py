"""Libraries that an extra installs."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str, reason: str, package: str = "") -> Any:
    """The module, or an error with the line that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{reason}, which needs pydcrf's {extra} extra: pip install {package or module}"
        ) from error
