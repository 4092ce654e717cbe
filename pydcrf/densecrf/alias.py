"""Stand in for pydensecrf in code that cannot be edited."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from pydcrf import densecrf, utils


def install_as_pydensecrf() -> None:
    """Make `import pydensecrf` give pydcrf's `densecrf` and `utils`, in this process.

    Call it before importing the code that needs it: a module that has already imported the real
    pydensecrf keeps that. Nothing is written to disk. A worker process that is spawned, not
    forked, must call it too.
    """
    package = module_from_spec(ModuleSpec("pydensecrf", None, is_package=True))
    sys.modules["pydensecrf"] = package
    for name, module in (("densecrf", densecrf), ("utils", utils)):
        setattr(package, name, module)
        sys.modules[f"pydensecrf.{name}"] = module
