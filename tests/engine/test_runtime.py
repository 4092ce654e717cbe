"""Instruction sets, thread counts, and what `import pydcrf` costs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pydcrf
from pydcrf._engine import native

TESTS = Path(__file__).parent


def python(*arguments, cwd=None, **environment):
    command = [sys.executable, *arguments]
    env = {**os.environ, **environment}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.slow
def test_the_core_passes_its_tests_on_every_instruction_set(isa):
    if isa not in native.available_isas():
        pytest.skip(f"this CPU lacks {isa}")
    chosen = python("-c", "import pydcrf; print(pydcrf.build_info()['isa'])", PYDCRF_ISA=isa)
    assert chosen.stdout.strip() == isa
    if isa != native.ISA:  # That one is tested by this very run.
        files = sorted(map(str, TESTS.glob("test_core_*.py")))
        run = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, PYDCRF_ISA=isa)
        assert run.returncode == 0, run.stdout[-4000:]


def test_the_best_instruction_set_is_the_default():
    chosen = python("-c", "import pydcrf; print(pydcrf.build_info()['isa'])", PYDCRF_ISA="")
    assert chosen.stdout.strip() == native.available_isas()[-1]


def test_an_unknown_instruction_set_lists_the_valid_ones():
    assert "this machine runs baseline" in python("-c", "import pydcrf", PYDCRF_ISA="mmx").stderr


def test_a_missing_extension_says_what_to_run(tmp_path):
    ignored = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(Path(pydcrf.__file__).parent, tmp_path / "pydcrf", ignore=ignored)
    # Without `site`, an editable install cannot supply the extension.
    libraries = str(Path(np.__file__).parents[1])
    run = python("-S", "-c", "import pydcrf", cwd=tmp_path, PYTHONPATH=libraries)
    assert "pip install -e ." in run.stderr


def test_import_loads_only_numpy():
    script = (
        "import sys, numpy, numpy.typing; before = set(sys.modules); import pydcrf\n"
        "pydcrf.DenseCRF2D, pydcrf.refine\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = set(python("-c", script).stdout.split()) - sys.stdlib_module_names
    assert {name for name in loaded if "cython" not in name} - {"numpy"} == {"pydcrf"}


def test_every_public_name_resolves():
    assert all(getattr(pydcrf, name) is not None for name in pydcrf.__all__)
    assert set(pydcrf.__all__) <= set(dir(pydcrf))
    with pytest.raises(AttributeError):
        pydcrf.no_such_name  # noqa: B018


@pytest.mark.parametrize(
    ("own", "openmp", "cap"),
    [("1", "8", 1), ("", "1", 1), ("", "1,4", 1), ("2", "1", 2), ("999", "", 999), ("", "x", 999)],
)
def test_the_environment_caps_the_threads(monkeypatch, own, openmp, cap):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(6), raising=False)
    monkeypatch.setenv("PYDCRF_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert pydcrf.build_info()["threads"] == min(6, cap)


def test_a_cpu_quota_caps_the_threads():
    script = (
        "import importlib, os, pydcrf._engine.threads as threads\n"
        "os.sched_getaffinity, threads.core.cpu_quota = lambda pid: range(64), lambda: 2.5\n"
        "print(importlib.reload(threads).thread_count())"
    )
    assert python("-c", script, PYDCRF_NUM_THREADS="64").stdout.strip() == "3"


def test_a_bad_thread_limit_is_named(monkeypatch):
    monkeypatch.setenv("PYDCRF_NUM_THREADS", "0")
    with pytest.raises(ValueError, match="PYDCRF_NUM_THREADS"):
        pydcrf.build_info()
