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
from pydcrf._base.errors import InputError, naming
from pydcrf._base.lazy import Lazy, Shape, Window, read_window
from pydcrf.io.formats import arrays, geo, itk, nifti, pictures, sidecars
from pydcrf.io.formats.arrays import Role
from pydcrf.io.formats.raster import Family, Raster

ARRAY = (".npy", ".npz")
NIFTI = (".nii", ".nii.gz")
ITK = (".nrrd", ".mha")
TIFF = (".tif", ".tiff", ".btf", ".tf8", ".tf2")
JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
PICTURE = (".png", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".pbm", ".pnm")
WRITABLE = (*PICTURE, *TIFF, *NIFTI, *ITK, *ARRAY)
READABLE = (*WRITABLE, *JPEG)


class EmptyArray(InputError):
    """A file without values. A prediction's has its `shape`, since it may be a stack of none."""

    shape: Shape = ()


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
    return "scan" if suffix in NIFTI + ITK else "tiff" if suffix in TIFF else "picture"


@contextmanager
def _naming_damage(path: FilePath) -> Iterator[None]:
    """Turn whatever a decoder raises for a damaged file into a `ValueError` that names it."""
    with naming(f"cannot read {path}"):
        try:
            yield
        except (ValueError, ImportError, MemoryError, FileNotFoundError, PermissionError):
            raise
        except Exception as error:
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise ValueError(f"it is damaged or cut short ({reason})") from error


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
            error = EmptyArray(f"its array has the shape {pixels.shape}")
            error.shape = pixels.shape if role == "prediction" else ()
            raise error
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
    suffix = suffix_of(path)
    if family == "scan":
        return nifti.read(path) if suffix in NIFTI else itk.read(path, suffix)
    if family == "tiff":
        from pydcrf.io.formats import tiff

        return tiff.read(path)
    raster = pictures.read(path, is_listed=suffix in READABLE)
    return geo.described(raster, path) if sidecars.describing(path) else raster


def check_writable(path: FilePath) -> None:
    """Refuse a name whose format would not keep labels exact."""
    suffix = suffix_of(path)
    if suffix in JPEG:
        raise ValueError(f"cannot write {path}: JPEG would blur the labels; write .png")
    if suffix not in WRITABLE:
        raise ValueError(f"cannot write {path}: end its name in one of {' '.join(WRITABLE)}")


def write_raster(path: FilePath, raster: Raster) -> None:
    """Encode a file. It appears whole or not at all, and no sidecar of an older one stays."""
    check_writable(path)
    is_for_gdal = family_of(path) in ("picture", "tiff")
    stale = sidecars.own_world_files(path) if is_for_gdal else []
    endings = sidecars.OWN if is_for_gdal else ()
    with naming(f"cannot write {path}"), atomic_path(path, endings) as temporary:
        _encode(temporary, raster, family_of(path), suffix_of(path))
    for file in stale:
        file.unlink(missing_ok=True)


def _encode(path: Path, raster: Raster, family: Family, suffix: str) -> None:
    place, is_flat = raster.place, raster.pixels.ndim - (raster.band_axis is not None) == 2
    if family == "array":
        arrays.write(path, raster, suffix)
    elif family == "scan":
        if raster.model == "RGB":
            raise ValueError(f"{suffix} cannot hold colour labels; write .png or .tif")
        nifti.write(path, raster) if suffix in NIFTI else itk.write(path, raster, suffix)
    elif family == "tiff" and place and is_flat:
        geo.write(path, raster, place)
    else:
        if family == "tiff":
            from pydcrf.io.formats import tiff

            tiff.write(path, raster)
        else:
            path.write_bytes(pictures.encode(raster, suffix))
        if place:
            geo.write_position(path, place)
