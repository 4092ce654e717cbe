"""Builds the sdist and from it the wheel, and runs the demo from that in a clean environment.

    python tools/check_install.py [--release ANOTHER_PYTHON]

With --release it also installs HEAD from git, runs the tests of files and commands with the oldest
dependencies and on the other Python with the newest, and runs the wheel on emulated older CPUs,
which takes Debian's qemu-user. It needs x86-64 Linux, and from PyPI build, auditwheel and patchelf.
The files to publish are left in dist/.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
TESTED_EXTRAS = ("nifti", "itk", "geo", "dask")
# What depends on the versions of the libraries that read and write files.
FILE_TESTS = (
    "io",
    "tiled",
    "cli",
    "inputs",
    "refinement",
    "objects",
    "test_released.py",
    "test_batch.py",
)


def run(*command: object, cwd: Path | None = None, **environment: str) -> str:
    words = [str(word) for word in command]
    env = {**os.environ, **environment}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def build_distributions(scratch: Path) -> Path:
    """The repaired wheel, which is built from the sdist."""
    shutil.rmtree(DIST, ignore_errors=True)
    run(sys.executable, "-m", "build", "--outdir", scratch, ROOT)
    run(sys.executable, "-m", "auditwheel", "repair", "-w", DIST, *scratch.glob("*.whl"))
    (wheel,) = DIST.glob("*-cp311-abi3-manylinux*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"pydcrf/py.typed", "pydcrf/_engine/native/_core_baseline.pyi"} <= set(names), names
    shutil.copy(*scratch.glob("*.tar.gz"), DIST)
    return wheel


def install(folder: Path, python: str, *requirements: object, **environment: str) -> Path:
    """A new environment's interpreter."""
    run(python, "-m", "venv", "--without-pip", folder)
    interpreter = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", interpreter]
    run(*pip, "install", "--no-compile", *requirements, **environment)
    return interpreter


def demo(folder: Path, *command: object) -> tuple[str, np.ndarray]:
    """What the demo prints, and its labels."""
    printed = run(*command, "demo", "out", cwd=folder)
    assert (folder / "out" / "preview.png").is_file()
    return printed, np.array(Image.open(folder / "out" / "labels.png"))


def oldest_requirements() -> list[str]:
    """Each dependency at the lowest version that the package declares."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (line for name in TESTED_EXTRAS for line in project["optional-dependencies"][name])
    return [f"{line.replace('>=', '==')}.*" for line in (*project["dependencies"], *extras)]


def on_older_cpus(environment: Path) -> np.ndarray:
    """The demo's labels on a CPU with only AVX2. The core must also run on one without AVX."""
    python = environment / "bin" / "python"
    printed, labels = demo(environment, "qemu-x86_64", "-cpu", "Haswell", python, "-m", "pydcrf")
    assert "avx2" in printed, printed
    old_cpu = ["qemu-x86_64", "-cpu", "Westmere", python, ROOT / "tools/smoke_core.py"]
    assert run(*old_cpu, cwd=environment).split() == ["baseline", "ok"]
    print("no AVX: the wheel chose its baseline core, which ran")
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--release", metavar="PYTHON", help="a newer Python, on which the same wheel must run"
    )
    newer_python = parser.parse_args().release
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        wheel = build_distributions(scratch)
        testable = f"{wheel}[test,{','.join(TESTED_EXTRAS)}]"
        no_compiler = {"CC": "false", "CXX": "false"}
        ways = {"wheel": (sys.executable, [wheel], no_compiler)}
        if newer_python:
            oldest = [testable, *oldest_requirements()]
            ways["git"] = (sys.executable, [f"git+{ROOT.as_uri()}"], {})
            ways["oldest-dependencies"] = (sys.executable, oldest, no_compiler)
            ways["newer-python"] = (newer_python, [testable], no_compiler)

        def try_way(name: str) -> np.ndarray:
            python, requirements, environment = ways[name]
            interpreter = install(scratch / name, python, *requirements, **environment)
            if testable in requirements:
                tests = [ROOT / "tests" / part for part in FILE_TESTS]
                pytest = [interpreter, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
                print(f"{name}: {run(*pytest, cwd=scratch / name).splitlines()[-1]}")
            return demo(scratch / name, scratch / name / "bin" / "pydcrf")[1]

        with ThreadPoolExecutor(2) as pool:
            labels = dict(zip(ways, pool.map(try_way, ways), strict=True))
        if newer_python:
            labels["AVX2 only"] = on_older_cpus(scratch / "wheel")
        for name, result in labels.items():
            same = np.mean(result == labels["wheel"])
            assert same >= 0.9999, f"{name}: only {same:.4%} of the labels are the wheel's"
            print(f"{name}: the demo ran, with {same:.4%} of the wheel's labels")


if __name__ == "__main__":
    main()
