"""Reading and writing rasters. The suffix picks the library, which is imported when needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pydcrf._base.atomic import FilePath as FilePath
from pydcrf._base.atomic import atomic_path
from pydcrf._base.checks import real_array
from pydcrf._base.errors import naming
from pydcrf._base.lazy import Lazy, Window, read_window
from pydcrf.io.formats import arrays, nifti, pictures
from pydcrf.io.formats.arrays import Role
from pydcrf.io.formats.raster import Family, Raster

ARRAY = (".npy", ".npz")
NIFTI = (".nii", ".nii.gz")
TIFF = (".tif", ".tiff")
JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
PICTURE = (".png", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".pbm", ".pnm")
WRITABLE = (*PICTURE, *TIFF, *NIFTI, *ARRAY)
READABLE = (*WRITABLE, *JPEG)


def split_suffix(path: FilePath) -> tuple[str, str]:
    """`path` without its suffix, and that suffix in lower case. `.nii.gz` is one suffix."""
    name = os.fspath(path)
    name = name[:-1] if name.lower().endswith(".zarr/") else name  # As a shell completes it.
    length = 7 if name.lower().endswith(".nii.gz") else len(Path(name).suffix)
    return name[: len(name) - length], name[len(name) - length :].lower()


def suffix_of(path: FilePath) -> str:
    return split_suffix(path)[1]


def family_of(path: FilePath) -> Family:
    suffix = suffix_of(path)
    if suffix in (*ARRAY, ".zarr"):
        return "array"
    return "nifti" if suffix in NIFTI else "tiff" if suffix in TIFF else "picture"


@contextmanager
def _naming_damage(path: FilePath) -> Iterator[None]:
    """Turn whatever a decoder raises for a damaged file into a `ValueError` that names it."""
    with naming(f"cannot read {path}"):
        try:
            yield
        except (ValueError, ImportError, MemoryError, FileNotFoundError, PermissionError):
            raise
        except Exception as error:
            raise ValueError(str(error) or "it is damaged") from error


def read_raster(path: FilePath, role: Role, key: str | None = None, lazy: bool = False) -> Raster:
    """Decode a file; if `lazy`, by the window where its format allows that.

    A missing file raises `OSError`, and a damaged one `ValueError`.
    """
    Path(path).stat()
    with _naming_damage(path):
        raster = _decode(Path(path).absolute(), role, key)  # Workers have other working folders.
        pixels = raster.pixels
        real_array(np.empty(0, pixels.dtype), "its content")
        if 0 in pixels.shape or not pixels.ndim:
            raise ValueError(f"its array has the shape {pixels.shape}")
    if isinstance(pixels, Lazy):
        pixels = replace(pixels, read=partial(_read_naming_damage, path, pixels))
        if lazy:
            return replace(raster, pixels=pixels)
    valid = None if raster.valid is None else read_window(raster.valid)
    return replace(raster, pixels=read_window(pixels), valid=valid)


def _read_naming_damage(path: FilePath, pixels: Lazy, window: Window) -> Any:
    with _naming_damage(path):
        return pixels[window]


def _decode(path: Path, role: Role, key: str | None) -> Raster:
    family = "array" if path.is_dir() else family_of(path)
    if family == "array":
        return arrays.read(path, role, key)
    if family == "nifti":
        return nifti.read(path)
    if family == "tiff":
        from pydcrf.io.formats import tiff

        return tiff.read(path)
    try:
        return pictures.read(path)  # Pillow knows more formats than are listed.
    except ValueError:
        if suffix_of(path) in READABLE:
            raise
        raise ValueError(
            "its format is not supported; save it as PNG, TIFF, NIfTI or .npy"
        ) from None


def check_writable(path: FilePath) -> None:
    """Refuse a name whose format would not keep labels exact."""
    suffix = suffix_of(path)
    if suffix in JPEG:
        raise ValueError(f"cannot write {path}: JPEG would blur the labels; write .png")
    if suffix not in WRITABLE:
        raise ValueError(f"cannot write {path}: end its name in one of {' '.join(WRITABLE)}")


def write_raster(path: FilePath, raster: Raster) -> None:
    """Encode a file. It appears whole or not at all."""
    check_writable(path)
    family, suffix = family_of(path), suffix_of(path)
    with naming(f"cannot write {path}"), atomic_path(path) as temporary:
        if family == "array":
            arrays.write(temporary, raster, suffix)
        elif family == "nifti":
            nifti.write(temporary, raster)
        elif family == "tiff":
            from pydcrf.io.formats import tiff

            tiff.write(temporary, raster)
        else:
            pictures.write(temporary, raster, suffix)
