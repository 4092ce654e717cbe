"""Files and options that are seldom met: each gives the right values, or names its fault."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_scenes import SHAPE, load, logits, photograph, rough_classes, save, soft_mask
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pydcrf.io import Options, Pair, read_image, read_sample, refine_file

pytestmark = pytest.mark.usefixtures("folder")
COLOURS = np.array([[9, 0, 0], [0, 99, 0], [0, 0, 200]], np.uint8)
BITS = np.uint8(rough_classes() == 1)


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("p.png", COLOURS[rough_classes()], {"kind": "probs"}, "colour labels, not scores"),
        ("p.npy", soft_mask() / 255, {"kind": "labels"}, "holds fractions"),
        ("p.npy", np.full(SHAPE, np.nan), {}, "nothing but no-data"),
        ("p.npy", np.log((soft_mask() + 1.0) / 257), {}, "log-probabilities"),
        ("p.npy", soft_mask().astype("i2") - 99, {}, "do not look like classes"),
        (
            "p.png",
            BITS + (np.arange(3072) == 0).reshape(SHAPE) * np.uint8(9),
            {"kind": "probs"},
            "a few values up to 9",
        ),
        ("p.npy", logits(), {"axis_order": "ras"}, "axis_order must be"),
        ("p.npy", logits(), {"background": 1}, "is for instance ids"),
        ("p.npy", np.zeros((0, *SHAPE)), {}, "p.npy"),
        ("p.npy", np.zeros((0, *SHAPE)), {"kind": "masks"}, r"no masks to out\.png"),
        ("p.npy", logits(), {"mask": "blurred.png"}, r"blurred\.png.*save it as plain ids"),
    ],
)
def test_a_fault_is_named(name, values, options, message):
    save(Path("blurred.png"), np.dstack([soft_mask(), 0 * BITS, 0 * BITS]))
    with pytest.raises(ValueError, match=message):
        refine_file("photo.png", save(Path(name), values), "out.png", options=Options(**options))


@pytest.mark.parametrize(
    ("name", "values"),
    [("p.png", BITS), ("p.png", soft_mask(60)), ("p.png", np.dstack([photograph(), soft_mask()]))],
    ids=["bits", "faint", "cut-out"],
)
def test_what_is_said_to_be_probabilities_needs_no_scale(name, values):
    found = read_sample("photo.png", save(Path(name), values), Options("probs"))["probs"]
    plane = np.atleast_3d(values)[..., -1]
    assert_allclose(found, plane / (255 if plane.max() > 1 else 1), atol=1e-6)


def test_a_pgm_states_the_scale_of_its_soft_mask():
    Path("p.pgm").write_text("P2 64 48 180\n" + " ".join(map(str, soft_mask(180).ravel())))
    assert_allclose(read_sample("photo.png", "p.pgm")["probs"], soft_mask(180) / 180, atol=1e-6)
    Path("p.pgm").write_text("P2 64 48 180\n1 2 3")
    with pytest.raises(ValueError, match="cut short"):
        Pair("photo.png", "p.pgm")


def test_no_data_among_colours_and_in_half_precision():
    colours, scores = COLOURS[rough_classes()], (soft_mask() / 255).astype("f2")
    colours[:3], scores[:3] = 255, -9999  # It is stored as -10,000.
    for path, nodata in (save(Path("p.png"), colours), 255), (save(Path("p.npy"), scores), -9999):
        pair = Pair("photo.png", path, Options(nodata=nodata))
        assert_array_equal(pair.missing, np.indices(SHAPE)[0] < 3)


def test_a_mask_of_fractions_leaves_out_its_zeros():
    options = Options(mask=save(Path("m.npy"), BITS * 0.3), spacing=(2, 1))
    sample = read_sample("photo.png", save(Path("p.npy"), logits()), options)
    assert_array_equal(sample["mask"], BITS)
    assert_array_equal(sample["spacing"], (2, 1))


def test_a_scan_of_other_proportions_that_nothing_places_may_be_a_crop():
    nibabel = pytest.importorskip("nibabel", reason="needs the nifti extra")
    for name, shape in ("i.nii", (20, 30, 40)), ("p.nii", (20, 12, 35)):
        nibabel.Nifti1Image(np.full(shape, 0.3, "f4"), np.eye(4)).to_filename(name)
    with pytest.raises(ValueError, match="may be a crop"):
        Pair("i.nii", "p.nii")


def test_greys_with_transparency_are_laid_over_white():
    greys = np.array([[9, 50]], np.uint8)
    keyed = save(Path("a.png"), greys, transparency=9)
    with_alpha = save(Path("b.png"), np.dstack([greys, np.uint8([[0, 255]])]))
    assert read_image(keyed).tolist() == read_image(with_alpha).tolist() == [[255, 50]]


def test_a_lab_tiff_has_no_jump_at_grey():
    Image.frombytes("LAB", (2, 1), bytes([9, 255, 0, 9, 0, 1])).save("a.tif")
    assert np.ptp(read_image("a.tif")[0], axis=0).tolist() == [0, 1, 1]


def test_jpeg_planes_in_a_tiff():
    planes = np.moveaxis(photograph(), -1, 0)
    tifffile.imwrite(
        "a.tif", planes, photometric="minisblack", planarconfig="separate", compression="jpeg"
    )
    assert np.median(np.abs(read_image("a.tif") - planes.astype(int))) <= 1


@pytest.mark.parametrize(
    ("ids", "out", "message"),
    [
        (rough_classes() * np.uint16(300), "out.bmp", "cannot hold 16-bit"),
        (COLOURS[rough_classes()], "out.nii", "cannot hold colour labels"),
    ],
)
def test_a_format_that_would_lose_ids_is_refused(ids, out, message):
    with pytest.raises(ValueError, match=message):
        refine_file("photo.png", save(Path("p.png"), ids), out)
    assert not Path(out).exists()


def test_a_palette_becomes_colours_where_the_format_has_none():
    refine_file("photo.png", save(Path("p.png"), rough_classes(), COLOURS), "out.ppm")
    assert set(map(tuple, load("out.ppm").reshape(-1, 3))) == set(map(tuple, COLOURS))
