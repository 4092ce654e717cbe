"""Compiles the core for macOS and Windows with Zig's Clang. Nothing is run.

    python tools/cross_compile.py [target ...]

It needs ziglang and cmeel-eigen from PyPI. For Windows it uses the MinGW headers, so it says
nothing about Microsoft's compiler.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from check_core import build

# Under MinGW, Eigen takes Clang for a GCC before 5 and wraps its vectors, which breaks its AVX-512
# code. Microsoft's compiler and today's GCC take the branch that this flag selects.
AS_NEWER_GCC = "-U__GXX_ABI_VERSION -D__GXX_ABI_VERSION=1018"
TARGETS = {
    "macos-arm64": "aarch64-macos.11.0",
    "macos-baseline": "x86_64-macos.10.13 -mcpu=x86_64",
    "macos-avx512": "x86_64-macos.10.13 -mcpu=x86_64_v4",
    "windows-avx2": "x86_64-windows-gnu -mcpu=x86_64_v3",
    "windows-avx512": f"x86_64-windows-gnu -mcpu=x86_64_v4 {AS_NEWER_GCC}",
}


def compile_for(name: str) -> None:
    compiler = f"{sys.executable} -m ziglang c++ -O1 -g0 -DNDEBUG -target {TARGETS[name]}"
    with tempfile.TemporaryDirectory() as folder:
        build(compiler, Path(folder, "program"), "-c")
    print(f"{name}: the core compiles", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_for, parser.parse_args().targets))


if __name__ == "__main__":
    main()
