"""The pixel sizes in ImageJ's and OME's descriptions of a TIFF file."""

from typing import Any

import tifffile

_MICROMETRES = {
    **dict.fromkeys(["µm", "μm", "\\u00B5m", "um", "micron", "microns"], 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25_400.0},
}


def spacing_of(file: Any) -> tuple[tuple[float, ...] | None, str | None]:
    """The size along z, if that is given, y and x, in the unit of x; and that unit.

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
    if not sizes[0]:
        sizes, units = sizes[1:], units[1:]
    if not all(sizes):
        return None, None
    if len(set(units)) > 1:
        if unknown := set(units) - set(_MICROMETRES):
            raise ValueError(f"its voxel sizes mix units, and {unknown.pop()!r} is not a length")
        factors = [_MICROMETRES[unit] / _MICROMETRES[units[-1]] for unit in units]
        sizes = [size * factor for size, factor in zip(sizes, factors, strict=True)]
    return tuple(map(float, sizes)), units[-1]


def size_options(
    axes: str, spacing: tuple[float, ...] | None, unit: str | None, ome: bool
) -> dict[str, Any]:
    """The arguments of `tifffile.imwrite` that describe an image or stack with these axes."""
    metadata: dict[str, Any] = {"axes": axes}
    if spacing is None:
        return {"metadata": metadata}
    sizes = dict(zip("XYZ", spacing[::-1], strict=False))
    if not ome:
        metadata |= {"spacing": sizes["Z"]} if "Z" in sizes else {}
        metadata |= {"unit": unit.replace("µ", "u")} if unit else {}
        resolution = 1 / sizes["X"], 1 / sizes["Y"]
        return {"imagej": True, "resolution": resolution, "metadata": metadata}
    for axis, size in sizes.items():
        metadata[f"PhysicalSize{axis}"] = size
        metadata[f"PhysicalSize{axis}Unit"] = unit if _MICROMETRES.get(unit or "", 1) != 1 else "µm"
    return {"ome": True, "metadata": metadata}
