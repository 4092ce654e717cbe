"""However one scene is stored, it gives the clean result, or asks for an option that gives it."""

import random
from dataclasses import dataclass, field
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from scipy.special import softmax
from synthetic import make_scene

import pydcrf
from pydcrf._base.errors import InputError
from pydcrf.io import Options, refine_file
from pydcrf.io.formats import read_raster

PARAMS = pydcrf.Params(3, 1, 1, 4, 10, 4)
HAS_NIFTI, HAS_DASK = bool(find_spec("nibabel")), bool(find_spec("distributed"))
TIFF_CODINGS = [{}, *({"compression": name} for name in ("lzw", "zstd", "zlib"))]
TIFF_CODINGS += [{"compression": "lzw", "tile": (32, 32)}, {"byteorder": ">", "rowsperstrip": 7}]
MORE_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 400)]


@dataclass
class Form:
    """A scene on disk, the clean result, and the options that are true of it."""

    image: object = None
    prediction: object = None
    clean: np.ndarray = None
    valid: np.ndarray = None
    facts: dict = field(default_factory=dict)
    is_ordinary: bool = True
    words: list = field(default_factory=list)


def store(rng, path, array, nodata=None):
    if path.suffix == ".npy":
        np.save(path, np.asfortranarray(array) if rng.random() < 0.2 else array)
    elif path.suffix == ".npz":
        np.savez(path, array)
    elif path.suffix == ".tif":
        tags = [] if nodata is None else [(42113, "s", 0, str(nodata), True)]
        coding = rng.choice(TIFF_CODINGS)
        if array.ndim > 2 and 1 < array.shape[-1] < 6:
            coding = {**coding, "planarconfig": "contig"}
        tifffile.imwrite(path, array, photometric="minisblack", extratags=tags, **coding)
    elif path.suffix == ".nii":
        import nibabel

        nibabel.Nifti1Image(array, np.eye(4), dtype=array.dtype).to_filename(path)
    else:
        Image.fromarray(array).save(path)
    return path


def draw_image(rng, folder, form, image):
    is_volume = image.ndim == 4
    suffix = rng.choice([".npy", ".tif", ".nii" if is_volume and HAS_NIFTI else ".npy"])
    suffix = ".png" if not is_volume and rng.random() < 0.3 else suffix
    dtype = "u1" if suffix == ".png" else rng.choice(["u1", "u2", "f4", "f8"])
    stored = image.astype(dtype) / (255 if dtype == "f8" else 1)
    stored = stored.astype(dtype)[..., 0] if is_volume else stored.astype(dtype)
    form.facts["channel_axis"] = None if is_volume else -1
    if not is_volume and suffix != ".png" and rng.random() < 0.4:
        stored, form.facts["channel_axis"] = np.moveaxis(stored, -1, 0), 0
    form.words += [f"image {suffix} {dtype} {stored.shape}"]
    form.image = store(rng, folder / f"image{suffix}", stored)


def draw_labels(rng, form, logits, suffix):
    kinds = ["u1", "u2"] if suffix == ".png" else ["u1", "u2", "i4", "f4"]
    ids = np.array(rng.choice([[0, 1, 2, 3, 4], [0, 60, 100, 180, 255]]), rng.choice(kinds))
    if len(logits) == 2 and rng.random() < 0.5:
        ids[1] = 255
    form.facts["kind"] = "labels"
    return ids[logits.argmax(0)]


def draw_scores(rng, form, logits, suffix):
    """The stored scores, class first, and what they stand for."""
    shape, classes = logits.shape[1:], len(logits)
    grids = [shape, shape, tuple(n // 2 for n in shape), (40, 40), (30, 80), (48, 28)]
    grid = rng.choice(grids[: 3 if len(shape) == 3 else None])
    if len(shape) == 3:
        logits = ndimage.zoom(logits, (1, *np.divide(grid, shape)), order=1)
    else:
        logits = np.stack([cv2.resize(plane, grid[::-1]) for plane in logits])
    is_plane = suffix == ".png" or (classes == 2 and rng.random() < 0.6)
    codings = [("f4", 1), ("f2", 1), ("f8", None), ("f4", None), ("u1", 255), ("u2", 65_535)]
    codings += [("u1", 100), ("f4", 255), ("f4", 100), ("u2", 255), ("i2", 10_000)]
    allowed = {".png": ("u1", "u2"), ".nii": ("u1", "u2", "i2", "f4", "f8")}.get(suffix)
    dtype, scale = rng.choice([c for c in codings if allowed is None or c[0] in allowed])
    if scale is None:
        values = logits[1:] - logits[:1] if is_plane else logits
    else:
        values = softmax(logits, axis=0)[int(is_plane) :] * scale
    stored = (values.round() if dtype[0] != "f" else values).astype(dtype)
    form.facts |= {"kind": "probs", "scale": scale} if scale else {"kind": "logits"}
    form.is_ordinary &= not (is_plane and (dtype, scale) == ("u1", 100))
    return stored


def draw_form(seed, folder):
    rng, form = random.Random(seed), Form()
    shape = rng.choice([(60, 84), (84, 60), (64, 64), (12, 40, 52), (28, 28, 28)])
    classes = rng.choice([2, 2, 3, 4, 5])
    image, truth, _ = make_scene(shape, classes, 1 if len(shape) == 3 else 3, seed, blob=6)
    one_hot = np.moveaxis(np.eye(classes)[np.roll(truth, 2, -1)], -1, 0)
    logits = ndimage.gaussian_filter(9 * one_hot - 4, (0, *[1.5] * len(shape)))
    draw_image(rng, folder, form, image)

    suffixes = [".npy", ".npz", ".tif", ".tif", ".nii" if len(shape) == 3 and HAS_NIFTI else ".npy"]
    is_labels = rng.random() < 0.3
    suffix = rng.choice(suffixes + [".png"] * (len(shape) == 2 and (is_labels or classes == 2)))
    if is_labels:
        stored = draw_labels(rng, form, logits, suffix)[None]
    else:
        stored = draw_scores(rng, form, logits, suffix)
    scale = form.facts.get("scale", 1)
    clean = {form.facts["kind"]: stored[0].copy() if is_labels else stored.astype("f4") / scale}

    form.valid, nodata = np.ones(shape, bool), None
    if stored.shape[1:] == shape and suffix != ".png" and rng.random() < 0.4:
        marks = {"f": [np.nan, -9999], "i": [-9999], "u": [251] * is_labels}[stored.dtype.kind]
        marks = [m for m in marks if suffix == ".tif" or np.isnan(m)]
        if marks and stored.itemsize + is_labels > 1:
            nodata = rng.choice(marks)
            stored[..., -6:, :], form.valid[..., -6:, :] = nodata, False
    form.clean = pydcrf.refine(image, **clean, params=PARAMS, mask=form.valid, spacing=1)
    if not is_labels and len(stored) == 1:
        form.clean = form.clean > 0

    is_mixed = (suffix == ".nii") != (form.image.suffix == ".nii")
    form.facts["axis_order"] = "same"
    if len(shape) == 3 and is_mixed and rng.random() < 0.5:
        stored, form.facts["axis_order"] = stored.transpose(0, 3, 2, 1), "reversed"
    form.is_ordinary &= not (is_mixed and len(set(shape)) == 1)
    is_last = suffix == ".nii" or rng.random() < 0.4
    if len(stored) == 1 and (suffix in (".png", ".nii") or rng.random() < 0.6):
        stored = stored[0]
    elif is_last:
        stored = np.moveaxis(stored, 0, -1)
    has_batch = suffix in (".npy", ".npz") and rng.random() < 0.3
    stored = stored[None] if has_batch else stored
    form.facts["class_axis"] = -1 if is_last else int(has_batch)
    # A stack of bare planes with as many bare planes of scores may be bands and classes.
    is_bare_stack = len(shape) == 3 and ".nii" not in (suffix, form.image.suffix)
    form.is_ordinary &= not (is_bare_stack and form.facts["kind"] == "logits" and stored.ndim == 3)
    # So may three planes with three planes of logits.
    is_thin = form.facts["channel_axis"] == 0 and classes == 3 and not is_last
    form.is_ordinary &= not (is_thin and form.facts["kind"] == "logits")
    form.words += [f"prediction {suffix} {stored.dtype} {stored.shape} no-data {nodata}"]
    form.prediction = store(rng, folder / f"prediction{suffix}", stored, nodata)
    return form


def refine_asking(form, out, tile):
    """Refine, and give each option that an error names if it is true. Returns those options."""
    answers = {}
    while True:
        try:
            if tile:
                known = {"params": PARAMS, "output": "labels", "tile": tile, **answers}
                pydcrf.tiled.refine_files(form.image, form.prediction, out, **known)
            else:
                options = Options(**answers)
                refine_file(
                    form.image, form.prediction, out, PARAMS, options=options, output="labels"
                )
            return answers
        except InputError as error:
            named = {
                fix.argument: fix.value
                for fix in error.fixes
                if form.facts.get(fix.argument, "") == fix.value
            }
            assert named.keys() - answers.keys(), f"no option that it names is true: {error}"
            assert not out.exists()
            answers |= named


@pytest.mark.parametrize("seed", [*range(100), *MORE_SEEDS])
def test_a_form_gives_the_clean_result_or_asks(seed, tmp_path):
    form = draw_form(seed, tmp_path)
    print(*form.words, form.facts, sep="\n")
    tile = 40 if HAS_DASK and seed % (8 if seed < 100 else 4) == 0 else None
    out = tmp_path / ("out.nii" if form.image.suffix == ".nii" else "out.tif")
    if form.facts["axis_order"] == "reversed" and form.prediction.suffix == ".tif":
        out = tmp_path / "out.nii"
    answers = refine_asking(form, out, tile)
    assert not (answers and form.is_ordinary), f"an ordinary form needed {answers}"
    written = read_raster(out, "prediction")
    labels = written.pixels > 0 if form.clean.dtype == bool else written.pixels
    assert np.mean((labels == form.clean)[form.valid]) >= (0.998 if tile else 0.9995)
    if not form.valid.all() and out.suffix == ".tif":
        marked = np.isclose(written.pixels, written.nodata, equal_nan=True)
        assert np.array_equal(marked, ~form.valid)


def test_most_forms_are_ordinary(tmp_path):
    assert np.mean([draw_form(seed, tmp_path).is_ordinary for seed in range(40)]) >= 0.85
