"""The files that GDAL reads beside a raster, by name alone, so that this needs no GDAL."""

import os
from pathlib import Path

from pydcrf._base.atomic import FilePath

POSITION = ".aux.xml"
# These follow the raster's whole name, so they belong to it and to no other file.
OWN = (POSITION, ".msk", ".ovr", ".msk.ovr", ".ovr.aux.xml", ".vat.dbf")
_BY_STEM = (".wld", ".tab", ".rpb", "_rpc.txt")


def _world_endings(suffix: str) -> set[str]:
    return {f"{suffix[:2]}{suffix[-1:]}w".lower(), f"{suffix}w".lower()}


def _existing(stem: str, endings: set[str]) -> list[Path]:
    names = (stem + spelled for ending in endings for spelled in (ending, ending.upper()))
    return sorted(map(Path, filter(os.path.isfile, names)))


def describing(path: FilePath) -> list[Path]:
    """Those that may hold this raster's position, scale, colours or no-data."""
    path = Path(path)
    by_stem = {*_BY_STEM, *_world_endings(path.suffix)}
    return _existing(str(path), {POSITION, ".msk"}) + _existing(
        str(path.parent / path.stem), by_stem
    )


def own_world_files(path: FilePath) -> list[Path]:
    """The world files of an existing raster, less any that another shares, as `a.tiff` may."""
    path = Path(path)
    found = _existing(str(path.parent / path.stem), _world_endings(path.suffix))
    if not (found and path.exists()):
        return []
    twins = (other for other in path.parent.iterdir() if other.stem == path.stem and other != path)
    shared = {ending for other in twins for ending in _world_endings(other.suffix)}
    return [file for file in found if file.suffix.lower() not in shared]
