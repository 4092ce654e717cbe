"""A small scene with a known answer, for the tests of files and commands."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import gaussian_filter
from synthetic import one_hot, paint

from pydcrf.cli import main

SHAPE = (48, 64)
# Strong enough to move every border of `rough_classes` back onto the photograph's.
PRESET = "irn"


def true_classes():
    classes = np.zeros(SHAPE, np.uint8)
    classes[8:30, 6:28] = 1
    classes[20:44, 36:58] = 2
    return classes


def rough_classes():
    return np.roll(true_classes(), (2, 2), axis=(0, 1))


def photograph():
    return paint(true_classes(), [[20, 30, 40], [220, 60, 50], [240, 230, 200]])


def logits():
    return one_hot(rough_classes(), 3).astype(np.float32) * 3 - 1.5


def probabilities():
    odds = np.exp(logits())
    return odds / odds.sum(axis=0)


def soft_mask(white=255):
    blurred = gaussian_filter((rough_classes() == 1).astype(float), 2.5)
    return np.rint(blurred * white).astype(np.min_scalar_type(white))


def save(path, pixels, palette=None, **options):
    """Write an array as `.npy`, or as a picture through Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, pixels)
        return path
    picture = Image.fromarray(pixels)
    if palette is not None:
        picture.putpalette(np.array(palette, np.uint8).tobytes())
    picture.save(path, **options)
    return path


def load(path):
    with Image.open(path) as picture:
        return np.array(picture)


def need_rasterio():
    return pytest.importorskip("rasterio", reason="needs the geo extra")


def position(path):
    """Where GDAL puts a file."""
    with need_rasterio().open(path) as file:
        points, system = file.gcps
        corners = [(point.row, point.col, point.x, point.y) for point in points]
        return file.transform, file.crs, corners, system, file.rpcs and file.rpcs.to_dict()


def run(*arguments, status=0):
    """Run the command, which must end with this status and no traceback."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
