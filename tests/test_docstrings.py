"""Every public name documents its arguments, and has an example that runs."""

import inspect
import json
import os
import subprocess
import sys
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

NEEDS = {
    **dict.fromkeys(["pydcrf.utils", "pydcrf.crfrnn", "pydcrf.io"], ()),
    "pydcrf": ("dask", "distributed", "zarr"),
    "pydcrf.torch": ("torch",),
    "pydcrf.keras": ("keras", "torch"),
}
# What a call returns, which nobody builds by hand.
RESULTS = {"Match", "Outcome", "Reading"}


def problems_of(module_name):
    import doctest

    import numpy as np
    from synthetic import disc_samples

    import pydcrf

    module, problems = import_module(module_name), []
    for name in module.__all__:
        item = getattr(module, name)
        if not callable(item) or name in RESULTS:
            continue
        text = inspect.getdoc(item)
        takes_arguments = not isinstance(item, type(Enum)) and inspect.signature(item).parameters
        if takes_arguments and "Parameters\n---" not in text:
            problems.append(f"{name} does not list its parameters")
        names = {"np": np, "pydcrf": pydcrf, "samples": disc_samples(4)}
        test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
        if not test.examples:
            problems.append(f"{name} has no example")
        doctest.DocTestRunner(verbose=False).run(test, out=problems.append)
    return problems


def require(module):
    if not all(map(find_spec, NEEDS[module])):
        pytest.skip(f"needs the extras with {', '.join(NEEDS[module])}")


@pytest.mark.parametrize("module", ["pydcrf.utils", "pydcrf.crfrnn", "pydcrf.io", "pydcrf.torch"])
def test_public_names_have_working_examples(module, tmp_path, monkeypatch):
    require(module)
    monkeypatch.chdir(tmp_path)
    assert problems_of(module) == []


@pytest.mark.parametrize("module", ["pydcrf", pytest.param("pydcrf.keras", marks=pytest.mark.slow)])
def test_examples_that_change_their_process_work_in_one_of_their_own(module, tmp_path):
    """`install_as_pydensecrf` does so, and Keras fixes its back end."""
    require(module)
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    command = [sys.executable, Path(__file__), module]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == []


if __name__ == "__main__":
    print(json.dumps(problems_of(sys.argv[1])))
