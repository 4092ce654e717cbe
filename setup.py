"""Builds the core once per instruction set. Everything else is in pyproject.toml."""

import copy
import os
import shutil
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE, NATIVE = Path("densecrf_core"), Path("pydcrf/_engine/native")

# Contraction is off so that every build finds the same lattice; the core fuses where it may.
COMMON_FLAGS = {
    "unix": "-std=c++17 -O3 -g0 -ffp-contract=off -fno-math-errno -fvisibility=hidden -pthread",
    "msvc": "/std:c++17 /permissive- /Zc:lambda /O2 /fp:precise /EHsc /bigobj "
    # Or a mutex crashes where another package has loaded an older C++ runtime.
    "/D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR",
}
AVX2 = "-mavx2 -mfma -mbmi -mbmi2"
ISA_FLAGS = {
    "avx2": {"unix": AVX2, "msvc": "/arch:AVX2 /D__FMA__"},
    "avx512": {
        "unix": f"{AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512",
        "msvc": "/arch:AVX512 /D__FMA__",
    },
}
TARGET = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
IS_UNIVERSAL = "universal2" in TARGET or ("x86_64" in TARGET and "arm64" in TARGET)


def eigen_headers() -> str:
    return os.environ.get("EIGEN3_INCLUDE_DIR") or str(
        distribution("cmeel-eigen").locate_file("cmeel.prefix/include/eigen3")
    )


def instruction_sets() -> list[str]:
    has_x86 = "x86_64" in TARGET or "amd64" in TARGET or IS_UNIVERSAL
    return [*(reversed(ISA_FLAGS) if has_x86 else []), "baseline"]


def isa_flags(isa: str, family: str) -> list[str]:
    flags = ISA_FLAGS.get(isa, {}).get(family, "").split()
    # A universal module's Arm half is then one more baseline core, which is never chosen.
    return [word for flag in flags for word in ("-Xarch_x86_64", flag)] if IS_UNIVERSAL else flags


def raise_macos_target() -> None:
    """Aligned allocation needs macOS 10.13, and python.org's Python may ask for 10.9."""
    name = "MACOSX_DEPLOYMENT_TARGET"
    asked = os.environ.get(name) or sysconfig.get_config_var(name)
    if sys.platform == "darwin" and tuple(map(int, str(asked or 0).split("."))) < (10, 13):
        os.environ[name] = "10.13"


def extension(name: str, sources: list[Path]) -> Extension:
    headers = [*CORE.glob("*.hpp"), *NATIVE.glob("*.hpp")]
    return Extension(
        f"pydcrf._engine.native.{name}",
        [path.as_posix() for path in [NATIVE / f"{name}.pyx", *sources]],
        depends=[path.as_posix() for path in headers],
        include_dirs=[str(CORE), str(NATIVE)],
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("NDEBUG", None), ("NOMINMAX", None)],
        py_limited_api=True,
        language="c++",
    )


class BuildPerInstructionSet(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extension(self, ext: Extension) -> None:
        if self.editable_mode and self._reuse(ext):
            return
        family = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        isa = ext.name.rpartition("_")[2]
        flags = [*COMMON_FLAGS[family].split(), *isa_flags(isa, family)]
        eigen = [f"/I{eigen_headers()}"] if family == "msvc" else ["-isystem", eigen_headers()]
        ext.extra_compile_args = [*flags, *eigen]
        ext.extra_link_args = ["-pthread"] if family == "unix" else []
        # The same sources give different objects, so each module needs its own folder.
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp) / isa)
        build_ext.build_extension(own, ext)

    def _reuse(self, ext: Extension) -> bool:
        """Take the checkout's module if it is current. pip builds in a new folder each time."""
        built = Path(self.get_ext_filename(ext.name))
        # Not `ext.sources`: each freshly installed Cython writes its C++ files again.
        inputs = [Path(__file__), *CORE.glob("*.?pp"), *NATIVE.glob("*.hpp"), *NATIVE.glob("*.p*")]
        if not built.exists() or any(p.stat().st_mtime >= built.stat().st_mtime for p in inputs):
            return False
        target = Path(self.build_lib, built)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, target)
        return True


raise_macos_target()
modules = [extension(f"_core_{isa}", sorted(CORE.glob("*.cpp"))) for isa in instruction_sets()]
setup(
    ext_modules=cythonize(
        [*modules, extension("_cpu", [])],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "auto_pickle": False,
        },
    ),
    cmdclass={"build_ext": BuildPerInstructionSet},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
