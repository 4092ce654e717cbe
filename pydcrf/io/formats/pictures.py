"""PNG, JPEG, BMP, GIF, WebP and PPM files, through Pillow and OpenCV."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import read_window
from pydcrf.io.formats.raster import Raster, full_palette

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"compress_level": 1},  # Label images are long runs, which the fastest level finds.
    ".gif": {"optimize": False},  # It would renumber the palette.
    ".webp": {"lossless": True, "exact": True},
}
_KEEPS_PALETTE = (".png", ".bmp", ".gif")
_KEEPS_16_BITS = (".png", ".ppm", ".pgm", ".pnm")


def read(path: Path) -> Raster:
    """The file's first frame."""
    try:
        picture: Any = Image.open(path)
    except Image.DecompressionBombError:
        raise InputError(
            "it has more pixels than Pillow's limit",
            Fix("tile", 1024, "on a copy saved as tiled TIFF or .npy"),
            "in Python raise PIL.Image.MAX_IMAGE_PIXELS",
        ) from None
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or is not an image") from None
    with picture:
        coding = picture.tile[0][3] if picture.format in ("PNG", "PPM") else None
        key, palette, white = picture.info.get("transparency"), None, None
        # Pillow cuts 16-bit colour to 8 bits, and stretches a PGM's ids to its full range.
        if str(coding).endswith(";16B") or (isinstance(coding, tuple) and picture.mode != "1"):
            pixels = _read_unscaled(path)
            white = coding[-1] if isinstance(coding, tuple) and picture.mode != "F" else None
        elif picture.mode == "P":
            picture.apply_transparency()
            palette = full_palette(np.reshape(picture.getpalette("RGBA") or [], (-1, 4)))
            pixels, key = np.asarray(picture), None
        else:
            is_rgb_in_effect = picture.mode in ("CMYK", "YCbCr", "LAB", "PA")
            pixels = np.asarray(picture.convert("RGB") if is_rgb_in_effect else picture)
        raster = Raster(
            # Pillow's true is the byte 255, and NumPy's is 1.
            pixels.view(np.uint8) != 0 if pixels.dtype == bool else pixels,
            "picture",
            None,
            palette=palette,
            white=white,
            key=None if key is None else tuple(np.ravel(key).tolist()),
            lossy=picture.format in ("JPEG", "MPO"),
            orientation=picture.getexif().get(ExifTags.Base.Orientation, 1),
        )
    return replace(raster, channel_axis=2, model="RGB") if pixels.ndim == 3 else raster


def _read_unscaled(path: Path) -> NDArray[Any]:
    import cv2

    # `imread` cannot open every path on Windows.
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is damaged or cut short")
    return _swap_red_and_blue(pixels)


def _swap_red_and_blue(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.ndim == 3 else pixels


def write(path: Path, raster: Raster, suffix: str) -> None:
    """Save a 2-D label image without changing a value. In a PNG, no-data is transparent."""
    pixels = read_window(raster.pixels)
    if pixels.ndim - (raster.model == "RGB") != 2:
        raise ValueError(f"{suffix} holds one 2-D image, not {pixels.shape}; write .tif or .npy")
    if pixels.dtype not in (bool, np.uint8, np.uint16):
        low, high = pixels.min(), pixels.max()
        if not 0 <= low <= high <= 65_535:
            raise ValueError(f"ids from {low} to {high} do not fit in {suffix}; write .tif or .npy")
        pixels = pixels.astype(np.uint8 if high < 256 else np.uint16)
    if pixels.dtype == np.uint16 and suffix not in _KEEPS_16_BITS:
        raise ValueError(f"{suffix} cannot hold 16-bit values; write .png or .tif")
    if pixels.dtype == np.uint16 and pixels.ndim == 3:
        import cv2

        path.write_bytes(cv2.imencode(suffix, _swap_red_and_blue(pixels))[1].tobytes())
        return
    picture = Image.fromarray(pixels)
    key: Any = raster.key
    is_marked = raster.nodata is not None and bool(np.any(pixels == raster.nodata))
    if is_marked:
        key = (int(raster.nodata or 0),) * len(picture.getbands())
    if raster.palette is not None and suffix != ".pgm":
        picture.putpalette(raster.palette[:, :3].tobytes())
        alpha = np.where(np.isin(np.arange(256), key or ()), 0, raster.palette[:, 3])
        key = (alpha.astype(np.uint8).tobytes(),) if alpha.min() < 255 else None
        if suffix not in _KEEPS_PALETTE:
            picture = picture.convert("RGB")
    elif suffix == ".gif" and pixels.ndim == 3 and picture.getcolors(256) is None:
        raise ValueError(".gif holds at most 256 colours; write .png")
    options = _SAVE_OPTIONS.get(suffix, {})
    if key and suffix == ".png" and "A" not in picture.mode:
        options = {**options, "transparency": key if len(key) > 1 else key[0]}
    picture.save(path, **options)
