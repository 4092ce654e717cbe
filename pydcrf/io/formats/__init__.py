"""Reading and writing rasters. The suffix picks the library, which is imported when needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydcrf._base.atomic import FilePath as FilePath
from pydcrf._base.atomic import atomic_path
from pydcrf._base.checks import real_array
from pydcrf.io.formats import arrays, nifti, pictures
from pydcrf.io.formats.arrays import Role
from pydcrf.io.formats.raster import Raster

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
    length = 7 if name.lower().endswith(".nii.gz") else len(Path(name).suffix)
    return name[: len(name) - length], name[len(name) - length :].lower()


def suffix_of(path: FilePath) -> str:
    return split_suffix(path)[1]


@contextmanager
def naming_damage(path: FilePath) -> Iterator[None]:
    """Turn whatever a decoder raises for a damaged file into a `ValueError` that names it."""
    try:
        yield
    except (ImportError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        hint = ": pip install imagecodecs" if "'imagecodecs'" in str(error) else ""
        raise ValueError(f"cannot read {path}: {str(error) or 'it is damaged'}{hint}") from error


def read_raster(path: FilePath, role: Role) -> Raster:
    """Decode a file. A missing one raises `OSError`, and a damaged one `ValueError`."""
    path = Path(path)
    path.stat()
    with naming_damage(path):
        raster = _decode(path, role)
        pixels = real_array(raster.pixels, "its content")
        if not pixels.size or not pixels.ndim:
            raise ValueError(f"its array has the shape {pixels.shape}")
    return replace(raster, pixels=pixels)


def _decode(path: Path, role: Role) -> Raster:
    suffix = suffix_of(path)
    if suffix in ARRAY:
        return arrays.read(path, role)
    if suffix in NIFTI:
        return nifti.read(path)
    if suffix in TIFF:
        from pydcrf.io.formats import tiff

        return tiff.read(path)
    return pictures.read(path)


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
    suffix = suffix_of(path)
    with atomic_path(path) as temporary:
        if suffix in ARRAY:
            arrays.write(temporary, raster, suffix)
        elif suffix in NIFTI:
            nifti.write(temporary, raster)
        elif suffix in TIFF:
            from pydcrf.io.formats import tiff

            tiff.write(temporary, raster)
        else:
            pictures.write(temporary, raster, suffix)
