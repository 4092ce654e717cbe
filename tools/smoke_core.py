"""Runs one inference on the installed core, and prints its instruction set and "ok".

It does without NumPy, so that on an emulated old CPU only pydcrf's own code is on trial: NumPy's
BLAS crashes there wherever OPENBLAS_CORETYPE names a newer one.
"""

import sys
from array import array
from importlib import import_module
from importlib.util import find_spec, module_from_spec

SIDE, POINTS = 128, 128 * 128

for package in "pydcrf", "pydcrf._engine":  # Their __init__ imports NumPy.
    sys.modules[package] = module_from_spec(find_spec(package))
native = import_module("pydcrf._engine.native")
core = native.core

# The image's edge is at column 64, and the scores put it at column 60.
truth = [point % SIDE >= 64 for point in range(POINTS)]
image = memoryview(bytes(255 * bright for bright in truth)).cast("B", (1, POINTS))
logits = array("f", [0] * POINTS + [1 if point % SIDE >= 60 else -1 for point in range(POINTS)])

tiling = core.Tiling((1, SIDE, SIDE), None)
lattice = core.Lattice(tiling, 2, (0, 0, 0), image, [20, 20, 10], 3, 2)
values = memoryview(logits).cast("B").cast("f", (2, 1, SIDE, SIDE))
scores = core.array_scores(tiling, values, "logits", None, True, 2)
labels = array("H", [9] * POINTS)
terms = [(lattice, array("f", [-10, -10]))]
core.infer(scores, terms, 5, None, 1.0, None, None, labels, None, None, 2)
print(native.ISA, "ok" if labels.tolist() == truth else "wrong")
