"""Builds the core alone, with warnings as errors, and exercises it in several ways.

    python tools/check_core.py [--scenes N] [address] [thread] [clang] [aarch64]

Each build's results must match those of a plain GCC build. On Debian it needs the packages clang,
g++-aarch64-linux-gnu and qemu-user, and from PyPI cmeel-eigen.
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [*sorted((ROOT / "densecrf_core").glob("*.cpp")), ROOT / "tests/engine/exercise.cpp"]
FLAGS = "-std=c++17 -ffp-contract=off -pthread -Wall -Wextra -Werror"
VERTEX_COUNTS = 4  # The first columns of the output.

# The compiler's command, and what runs the program.
BUILDS = {
    "plain": ("g++ -O2 -DNDEBUG", ""),
    "address": (
        "g++ -O1 -g1 -mavx2 -mfma -fsanitize=address,undefined -fno-sanitize-recover=all",
        "",
    ),
    # Without address randomisation, which ThreadSanitizer cannot map around on new kernels.
    "thread": ("g++ -O1 -g1 -DNDEBUG -fsanitize=thread", "setarch -R"),
    "clang": ("clang++ -O2 -DNDEBUG -mavx2 -mfma", ""),
    "aarch64": ("aarch64-linux-gnu-g++ -O2 -DNDEBUG -static -Wno-psabi", "qemu-aarch64"),
}


def build(compiler: str, program: Path, *flags: str) -> None:
    eigen = distribution("cmeel-eigen").locate_file("cmeel.prefix/include/eigen3")
    unit = program.with_suffix(".cpp")  # As one unit, so that Eigen is parsed once.
    unit.write_text("".join(f'#include "{source}"\n' for source in SOURCES))
    includes = ["-isystem", str(eigen), "-I", ROOT / "densecrf_core"]
    command = [*compiler.split(), *FLAGS.split(), *flags, *includes, unit, "-o", program]
    subprocess.run(command, check=True)


def results_of(name: str, scenes: int) -> NDArray[np.float64]:
    compiler, runner = BUILDS[name]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, name)
        build(compiler, program)
        output = subprocess.check_output([*runner.split(), program, str(scenes)], text=True)
    return np.loadtxt(output.splitlines(), ndmin=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("builds", nargs="*", default=list(BUILDS)[1:])
    parser.add_argument("--scenes", type=int, default=60)
    options = parser.parse_args()
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda name: results_of(name, options.scenes), ["plain", *options.builds])
        plain = next(runs)
        for name, results in zip(options.builds, runs, strict=True):
            np.testing.assert_array_equal(results[:, :VERTEX_COUNTS], plain[:, :VERTEX_COUNTS])
            np.testing.assert_allclose(results, plain, rtol=1e-4, atol=1e-8, err_msg=name)
            print(f"{name}: {len(results)} scenes are clean, and match the plain build", flush=True)


if __name__ == "__main__":
    main()
