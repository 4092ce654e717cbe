"""Loads the build of the core that suits this CPU.

Each instruction set is its own extension module: two builds of Eigen cannot share one library.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["ISA", "available_isas", "core"]


def available_isas() -> list[str]:
    """The instruction sets that are built and that this CPU runs, slowest first."""
    if not (find_spec(f"{__name__}._cpu") and find_spec(f"{__name__}._core_baseline")):
        raise ImportError(
            f"pydcrf's compiled core is missing from {Path(__file__).parent}. In a source "
            "checkout, build it with `pip install -e .`, or run Python from another folder to use "
            "the installed copy."
        )
    from pydcrf._engine.native._cpu import supported_isas

    return [isa for isa in supported_isas() if find_spec(f"{__name__}._core_{isa}")]


def _choose_isa() -> str:
    available = available_isas()
    wanted = os.environ.get("PYDCRF_ISA", "").strip().lower() or available[-1]
    if wanted not in available:
        raise ImportError(f"PYDCRF_ISA is {wanted!r}, but this machine runs {', '.join(available)}")
    return wanted


ISA = _choose_isa()

if TYPE_CHECKING:
    from pydcrf._engine.native import _core_baseline as core
else:
    core = import_module(f"{__name__}._core_{ISA}")
