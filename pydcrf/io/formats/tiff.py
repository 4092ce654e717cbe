"""TIFF images, volumes and score stacks, through tifffile."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from pydcrf.io.formats import pictures
from pydcrf.io.formats.raster import Raster, full_palette

# GeoTIFF's pixel scale, tie points, transformation and projection keys.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
# CMYK, YCbCr and CIELAB.
_DISPLAY_PHOTOMETRICS = (5, 6, 8)


class TiffHeader(NamedTuple):
    """The tags that a result keeps."""

    geometry: dict[str, Any]  # arguments of `imwrite`
    description: str  # ImageJ's or OME's; true only of an array of this shape and dtype
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def read(path: Path) -> Raster:
    """The file's first series, or all its pages if each was saved as its own series."""
    with tifffile.TiffFile(path) as file:
        if _needs_pillow(file):
            return pictures.read(path)
        parts, page = _parts(file), file.pages.first
        raster = _undecoded(file)
        if _lacks_codec(page):
            pixels = _read_with_libtiff(path, page)
            if raster.inverted and pixels.itemsize == 1:  # These come as they are displayed.
                pixels = ~pixels
        else:
            pixels = (
                parts[0].asarray() if len(parts) == 1 else np.stack([p.asarray() for p in parts])
            )
        return replace(raster, pixels=pixels.reshape(raster.pixels.shape))


def describe(path: Path) -> Raster | None:
    """What `read` gives, with zeros for pixels; None unless tifffile alone can read it in parts."""
    with tifffile.TiffFile(path) as file:
        if _needs_pillow(file) or _lacks_codec(file.pages.first) or len(_parts(file)) > 1:
            return None
        return _undecoded(file)


def _parts(file: Any) -> list[Any]:
    are_pages = all(series.shape == file.pages.first.shape for series in file.series)
    return file.series if are_pages else file.series[:1]


def _undecoded(file: Any) -> Raster:
    parts, page = _parts(file), file.pages.first
    shape = parts[0].shape if len(parts) == 1 else (len(parts), *parts[0].shape)
    dtype, axes = np.dtype(parts[0].dtype), parts[0].axes.rjust(len(shape), "Z")
    channel_axis = next((axes.index(name) for name in "SC" if name in axes), None)
    description = page.description if file.is_imagej or file.is_ome else ""
    palette = None
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and dtype == np.uint8:
        colours = page.colormap.T[:256]
        palette = full_palette(colours >> (8 if colours.max() > 255 else 0))
    return Raster(
        np.broadcast_to(dtype.type(0), shape),
        channel_axis,
        palette=palette,
        inverted=page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and dtype.kind in "bu",
        lossy=page.compression == tifffile.COMPRESSION.JPEG,
        spacing=_spacing(file) if len(shape) - (channel_axis is not None) == 3 else None,
        header=TiffHeader(_geometry(page), description, shape, dtype),
    )


def _needs_pillow(file: Any) -> bool:
    """Whether it is one picture, which is displayed otherwise than it is stored."""
    page = file.pages.first
    is_turned = page.tags.valueof("Orientation", 1) != 1
    return len(file.pages) == 1 and (page.photometric in _DISPLAY_PHOTOMETRICS or is_turned)


def _lacks_codec(page: Any) -> bool:
    """tifffile leaves LZW, the commonest compression, to a large package that we don't require."""
    codecs = tifffile.TIFF
    decodes = page.compression in codecs.DECOMPRESSORS and page.predictor in codecs.UNPREDICTORS
    # Pillow and OpenCV know pictures only. For other bands, tifffile's error names the package.
    colours = 3 if page.photometric == tifffile.PHOTOMETRIC.RGB else 1
    is_picture = page.samplesperpixel in (colours, 4 if colours == 3 else 1) or _has_alpha(page)
    return not decodes and is_picture and page.axes != "SYX"


def _has_alpha(page: Any) -> bool:
    return page.dtype == np.uint8 and page.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)


def _read_with_libtiff(path: Path, page: Any) -> NDArray[Any]:
    # OpenCV would give a palette's colours rather than its ids, and multiply colours by alpha.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE or page.dtype == bool or _has_alpha(page):
        with Image.open(path) as picture:
            pages = [np.array(frame) for frame in ImageSequence.Iterator(picture)]
        pixels = np.stack([frame for frame in pages if frame.shape == page.shape])
        return pixels.view(np.uint8) != 0 if pixels.dtype == bool else pixels
    import cv2

    decoded, frames = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if not decoded:
        raise ValueError("it is damaged, or its compression needs `pip install imagecodecs`")
    return np.stack([pictures.swap_red_and_blue(f) for f in frames if f.shape == page.shape])


def _spacing(file: Any) -> tuple[float, ...] | None:
    """A voxel's size along z, y and x. Plain TIFF has none: its resolution is for printing."""
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        sizes = (image[0] if isinstance(image, list) else image)["Pixels"]
        names = [f"PhysicalSize{axis}" for axis in "ZYX"]
        return tuple(float(sizes[n]) for n in names) if all(n in sizes for n in names) else None
    if file.is_imagej and {"spacing", "unit"} & set(file.imagej_metadata):
        per_x, per_y = file.pages.first.resolution
        return (abs(float(file.imagej_metadata.get("spacing", 1))), 1 / per_y, 1 / per_x)
    return None


def _geometry(page: Any) -> dict[str, Any]:
    tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
    return {
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "extratags": [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags],
    }


def write(path: Path, raster: Raster, **overrides: Any) -> None:
    """Save labels with the header's geometry, deflated. `overrides` go to `tifffile.imwrite`."""
    pixels, header = raster.pixels, raster.header
    options: dict[str, Any] = {"photometric": "miniswhite" if raster.inverted else "minisblack"}
    if raster.channel_axis is not None:
        pixels = np.moveaxis(pixels, raster.channel_axis, -1)
        options["photometric"] = "rgb" if pixels.shape[-1] > 2 else "minisblack"
        options["planarconfig"] = "contig"
    elif raster.palette is not None:
        colormap = raster.palette[:, :3].T.astype(np.uint16) * 257
        options.update(photometric="palette", colormap=colormap)
    if isinstance(header, TiffHeader):
        options.update(header.geometry)
        if header.description and (header.shape, header.dtype) == (pixels.shape, pixels.dtype):
            options.update(description=header.description.encode(), metadata=None)
    can_describe = "description" not in options and raster.channel_axis is None
    if (
        raster.spacing
        and pixels.ndim == 3
        and can_describe
        and pixels.dtype in (np.uint8, np.uint16)
    ):
        z, y, x = raster.spacing
        options.update(
            imagej=True, resolution=(1 / x, 1 / y), metadata={"axes": "ZYX", "spacing": z}
        )
    options.update(data=pixels, compression="zlib", compressionargs={"level": 1}, maxworkers=1)
    tifffile.imwrite(path, **{**options, **overrides})
