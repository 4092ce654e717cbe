"""What a TIFF file's tags and descriptions say about place and size."""

from typing import Any

import numpy as np
import tifffile

from pydcrf.io.formats.raster import Place

NODATA = 42113
_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS = 33550, 33922, 34264, 34735
_GEO_TAGS = (_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, 34736, 34737, 50844)
_RASTER_TYPE, _GEOGRAPHIC_SYSTEM, _PROJECTED_SYSTEM = 1025, 2048, 3072
_PIXEL_IS_POINT, _USER_DEFINED = 2, 32767
_MICROMETRES = {
    **dict.fromkeys(["µm", "μm", "\\u00B5m", "um", "micron", "microns"], 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25_400.0},
}


def place_of(page: Any) -> Place | None:
    """A GeoTIFF's position."""
    tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
    values = {tag.code: tag.value for tag in tags}
    keys = {key[0]: key[3] for key in np.reshape(values.get(_KEYS, ()), (-1, 4))[1:].tolist()}
    affine = np.zeros((3, 3))  # From (row, column), counted from the corner.
    if _TRANSFORMATION in values:
        affine = np.reshape(values[_TRANSFORMATION], (4, 4))[np.ix_([0, 1, 3], [1, 0, 3])]
    elif _SCALE in values and _TIE_POINTS in values:
        (width, height), (column, row, _, x, y) = values[_SCALE][:2], values[_TIE_POINTS][:5]
        affine = np.array(
            [[0, width, x - column * width], [-height, 0, y + row * height], [0, 0, 1]]
        )
    if keys.get(_RASTER_TYPE) != _PIXEL_IS_POINT:
        affine = affine @ [[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]]
    system = keys.get(_PROJECTED_SYSTEM, keys.get(_GEOGRAPHIC_SYSTEM, _USER_DEFINED))
    copies = [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]
    return Place(affine, None if system == _USER_DEFINED else system, copies) if tags else None


def spacing_of(file: Any) -> tuple[tuple[float, ...] | None, str | None]:
    """A voxel's size along z, y and x, in the unit of x; and that unit.

    Plain TIFF has none: its resolution is for printing.
    """
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        fields = (image[0] if isinstance(image, list) else image)["Pixels"]
        sizes = [fields.get(f"PhysicalSize{axis}") for axis in "ZYX"]
        units = [fields.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
    elif file.is_imagej and {"spacing", "unit"} & set(fields := file.imagej_metadata):
        per_x, per_y = file.pages.first.resolution
        sizes = [abs(float(fields.get("spacing", 1))), 1 / per_y, 1 / per_x]
        units = [fields.get(f"{axis}unit", fields.get("unit")) for axis in ("z", "y", "")]
    else:
        return None, None
    if not all(sizes):
        return None, None
    if len(set(units)) > 1:
        if unknown := set(units) - set(_MICROMETRES):
            raise ValueError(f"its voxel sizes mix units, and {unknown.pop()!r} is not a length")
        factors = [_MICROMETRES[unit] / _MICROMETRES[units[-1]] for unit in units]
        sizes = [size * factor for size, factor in zip(sizes, factors, strict=True)]
    return tuple(map(float, sizes)), units[-1]


def volume_options(
    axes: str, spacing: tuple[float, ...] | None, unit: str | None, ome: bool
) -> dict[str, Any]:
    """The arguments of `tifffile.imwrite` that describe a stack with these axes."""
    metadata: dict[str, Any] = {"axes": axes}
    if spacing is None:
        return {"metadata": metadata}
    if not ome:
        metadata |= {"spacing": spacing[0], **({"unit": unit.replace("µ", "u")} if unit else {})}
        resolution = 1 / spacing[2], 1 / spacing[1]
        return {"imagej": True, "resolution": resolution, "metadata": metadata}
    for axis, size in zip("ZYX", spacing, strict=True):
        metadata[f"PhysicalSize{axis}"] = size
        metadata[f"PhysicalSize{axis}Unit"] = unit if _MICROMETRES.get(unit or "", 1) != 1 else "µm"
    return {"ome": True, "metadata": metadata}
