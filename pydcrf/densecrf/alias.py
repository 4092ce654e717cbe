"""Stand in for pydensecrf in code that cannot be edited."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from pydcrf import densecrf, utils


def install_as_pydensecrf() -> None:
    """Make `import pydensecrf` give pydcrf's `densecrf` and `utils`.

    Call it before importing the code that needs it: a module that has already imported the real
    pydensecrf keeps that. It reaches the worker processes that `multiprocessing`, joblib and
    PyTorch's loaders start from then on. Nothing is written to disk.

    Examples
    --------
    >>> pydcrf.install_as_pydensecrf()
    >>> import pydensecrf.densecrf
    >>> pydensecrf.densecrf.DenseCRF2D is pydcrf.DenseCRF2D
    True
    """
    # A spawned worker inherits the import path, but not the modules.
    stand_in = str(Path(__file__).with_name("stand_in"))
    sys.path[:] = [stand_in, *(entry for entry in sys.path if entry != stand_in)]
    package = module_from_spec(ModuleSpec("pydensecrf", None, is_package=True))
    sys.modules["pydensecrf"] = package
    for name, module in (("densecrf", densecrf), ("utils", utils)):
        setattr(package, name, module)
        sys.modules[f"pydensecrf.{name}"] = module
