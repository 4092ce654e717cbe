"""PNG, JPEG, BMP, GIF, WebP and PPM files, through Pillow."""

import io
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
_END_OF_JPEG = b"\xff\xd9"
_KEEPS_PALETTE = (".png", ".bmp", ".gif")
_KEEPS_16_BITS = (".png", ".ppm", ".pgm", ".pnm")


def read(path: Path, is_listed: bool) -> Raster:
    """The file's first frame. Pillow knows more formats than are listed."""
    try:
        with Image.open(path) as unchecked:
            unchecked.verify()  # Decoding skips the checksums.
        picture: Any = Image.open(path)
    except Image.DecompressionBombError:
        raise InputError(
            "it has more pixels than Pillow's limit",
            Fix("tile", 1024, "on a copy saved as tiled TIFF or .npy"),
            "in Python raise PIL.Image.MAX_IMAGE_PIXELS",
        ) from None
    except UnidentifiedImageError:
        unknown = "its format is not supported; save it as PNG, TIFF, NIfTI or .npy"
        raise ValueError("it is damaged, or is not an image" if is_listed else unknown) from None
    with picture:
        if picture.format in ("JPEG", "MPO"):  # It has no checksum, and zeros decode as pixels.
            scans = path.read_bytes()[picture.fp.tell() :]
            if scans.endswith(bytes(2)) and _END_OF_JPEG not in scans:
                raise ValueError("it is damaged: its end is all zeros")
        key = None if picture.mode == "P" else picture.info.get("transparency")
        pixels, palette, white = _decoded(path, picture)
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


def _decoded(path: Path, picture: Any) -> tuple[NDArray[Any], NDArray[np.uint8] | None, int | None]:
    """The pixels as they are stored, with their palette and their value for white, if any."""
    coding = picture.tile[0][3] if picture.format in ("PNG", "PPM") else None
    # Pillow cuts 16-bit colour to 8 bits, and stretches a PGM's ids to its full range.
    if picture.format == "PNG" and coding in ("RGB;16B", "RGBA;16B", "LA;16B"):
        import imagecodecs

        bands = 3 if picture.info.get("transparency") else None
        return imagecodecs.png_decode(path.read_bytes())[..., :bands], None, None
    if picture.mode not in ("1", "F") and (isinstance(coding, tuple) or coding == "I;16B"):
        white = coding[-1] if isinstance(coding, tuple) else None
        pixels = _unscaled(path, picture, white) if white else np.asarray(picture, np.uint16)
        return pixels, None, white
    if picture.mode == "P":
        picture.apply_transparency()
        palette = full_palette(np.reshape(picture.getpalette("RGBA") or [], (-1, 4)))
        return np.asarray(picture), palette, None
    is_rgb_in_effect = picture.mode in ("CMYK", "YCbCr", "LAB", "PA")
    return np.asarray(picture.convert("RGB") if is_rgb_in_effect else picture), None, None


def _unscaled(path: Path, picture: Any, white: int) -> NDArray[Any]:
    """The samples of a PGM or PPM, which follow its header as they are, or as text."""
    (decoder, _, start, _), bands = picture.tile[0], len(picture.getbands())
    dtype, count = np.min_scalar_type(white), picture.height * picture.width * bands
    content = path.read_bytes()[start:]
    if decoder == "ppm_plain":
        samples = np.array(content.split()[:count], dtype)
    else:
        samples = np.frombuffer(content, dtype.newbyteorder(">"))[:count].astype(dtype)
    if samples.size < count:
        raise ValueError("it is cut short")
    return samples.reshape(picture.height, picture.width, *[bands] * (bands > 1))


def encode(raster: Raster, suffix: str) -> bytes:
    """A 2-D label image, with no value changed. In a PNG, no-data is transparent.

    Pillow would not notice if the disk took only part of a file, so it gets none.
    """
    pixels = _storable(raster, suffix)
    if pixels.dtype == np.uint16 and pixels.ndim == 3:
        return _deep_colour(pixels, suffix)
    picture = Image.fromarray(pixels)
    key: Any = raster.key
    if raster.nodata is not None and np.any(pixels == raster.nodata):
        key = (int(raster.nodata),) * len(picture.getbands())
    if raster.palette is not None and len(raster.palette) == 256 and suffix != ".pgm":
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
    stream = io.BytesIO()
    picture.save(stream, Image.registered_extensions()[suffix], **options)
    return stream.getvalue()


def _deep_colour(pixels: NDArray[np.uint16], suffix: str) -> bytes:
    """A PNG or PPM of 16-bit colours, which Pillow cannot write."""
    if suffix != ".png":
        return b"P6 %d %d 65535\n" % pixels.shape[1::-1] + pixels[..., :3].astype(">u2").tobytes()
    import imagecodecs

    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1))


def _storable(raster: Raster, suffix: str) -> NDArray[Any]:
    """The pixels, in a depth that this format holds."""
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
    return pixels
