"""PNG, JPEG, BMP, GIF, WebP and PPM files, through Pillow and OpenCV."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from pydcrf.io.formats.raster import Raster, compact_ids, full_palette

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"compress_level": 1},  # Label images are long runs, which the fastest level finds.
    ".gif": {"optimize": False},  # It would renumber the palette.
    ".webp": {"lossless": True, "exact": True},
}
_KEEPS_PALETTE = (".png", ".bmp", ".gif")
_KEEPS_16_BITS = (".png", ".ppm", ".pgm", ".pnm")


def read(path: Path) -> Raster:
    """The file's first frame, turned as it is displayed."""
    try:
        picture = Image.open(path)
    except Image.DecompressionBombError:
        raise ValueError(
            "it has more pixels than Pillow's limit; save it as tiled TIFF or .npy and use --tile, "
            "or in Python raise PIL.Image.MAX_IMAGE_PIXELS"
        ) from None
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or is not an image") from None
    with picture:
        if _pillow_would_rescale(picture):
            pixels = _read_unscaled(path)
            return Raster(pixels, -1 if pixels.ndim == 3 else None)
        lossy = picture.format in ("JPEG", "MPO")
        turned = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "P":
            picture.apply_transparency()
            palette = full_palette(np.reshape(picture.getpalette("RGBA") or [], (-1, 4)))
            return Raster(np.asarray(picture), palette=palette, turned=turned)
        is_rgb_in_effect = picture.mode in ("CMYK", "YCbCr", "LAB", "PA")
        pixels = np.asarray(picture.convert("RGB") if is_rgb_in_effect else picture)
    if pixels.dtype == bool:
        pixels = pixels.view(np.uint8) != 0  # Pillow's true is the byte 255, and NumPy's is 1.
    return Raster(pixels, -1 if pixels.ndim == 3 else None, lossy=lossy, turned=turned)


def _pillow_would_rescale(picture: Any) -> bool:
    """Pillow cuts 16-bit colour to 8 bits, and stretches a PGM's ids to its full range."""
    if picture.format == "PNG":
        return picture.tile[0][3] in ("RGB;16B", "RGBA;16B")
    return picture.format == "PPM" and picture.mode != "1" and picture.tile[0][0] != "raw"


def _read_unscaled(path: Path) -> NDArray[Any]:
    import cv2

    # `imread` cannot open every path on Windows.
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is damaged or cut short")
    return swap_red_and_blue(pixels)


def swap_red_and_blue(pixels: NDArray[Any]) -> NDArray[Any]:
    """An image in OpenCV's channel order from one in the usual order, or the reverse."""
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.ndim == 3 else pixels


def write(path: Path, raster: Raster, suffix: str) -> None:
    """Save a 2-D label image without changing a value."""
    pixels = compact_ids(raster.pixels, suffix)
    if raster.channel_axis is not None:
        pixels = np.moveaxis(pixels, raster.channel_axis, -1)
    if pixels.ndim - (raster.channel_axis is not None) != 2:
        raise ValueError(f"{suffix} holds one 2-D image, not {pixels.shape}; write .tif or .npy")
    if pixels.dtype == np.uint16 and suffix not in _KEEPS_16_BITS:
        raise ValueError(f"{suffix} cannot hold 16-bit values; write .png or .tif")
    if pixels.dtype == np.uint16 and pixels.ndim == 3:
        import cv2

        path.write_bytes(cv2.imencode(suffix, swap_red_and_blue(pixels))[1].tobytes())
        return
    picture = Image.fromarray(pixels)
    options = _SAVE_OPTIONS.get(suffix, {})
    if raster.palette is not None and suffix != ".pgm":
        picture.putpalette(raster.palette[:, :3].tobytes())
        if suffix == ".png" and raster.palette[:, 3].min() < 255:
            options = {**options, "transparency": raster.palette[:, 3].tobytes()}
        if suffix not in _KEEPS_PALETTE:
            picture = picture.convert("RGB")
    elif suffix == ".gif" and pixels.ndim == 3 and picture.getcolors(256) is None:
        raise ValueError(".gif holds at most 256 colours; write .png")
    picture.save(path, **options)
