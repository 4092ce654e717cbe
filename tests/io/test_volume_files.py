"""NIfTI and multi-page TIFF: a volume, with the header's spacing, and the header kept."""

import sys

import numpy as np
import pytest
import tifffile
from file_scenes import PRESET, load, photograph, rough_classes, run, true_classes
from PIL import Image

from pydcrf.io import Pair, read_image, read_sample, refine_file
from pydcrf.io.formats import read_raster

SCAN = np.stack([photograph()[..., 1].astype(np.uint16) * 4] * 6)
ROUGH, TRUE = np.stack([rough_classes()] * 6), np.stack([true_classes()] * 6)
LOGITS = np.stack([row == ROUGH for row in range(3)]).astype(np.float32) * 3 - 1.5
AFFINE = np.array([[-3, 0, 0, 10], [0, 0.5, 0, -20], [0, 0, 0.75, 5], [0, 0, 0, 1]])


@pytest.fixture
def nibabel():
    return pytest.importorskip("nibabel", reason="needs the nifti extra")


@pytest.fixture
def save_nifti(nibabel, tmp_path):
    def save(name, voxels, affine=AFFINE):
        volume = nibabel.Nifti1Image(voxels, affine)
        volume.header["descrip"] = name
        (tmp_path / name).parent.mkdir(exist_ok=True)
        volume.to_filename(tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".NII.GZ"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_nifti_labels_keep_their_header(nibabel, save_nifti, tmp_path, suffix, dtype):
    scan, mask = save_nifti(f"scan{suffix}", SCAN), save_nifti(f"mask{suffix}", ROUGH.astype(dtype))
    assert read_sample(scan, mask)["spacing"] == (3, 0.5, 0.75)
    refine_file(scan, mask, tmp_path / f"out{suffix}", PRESET)
    out = nibabel.load(tmp_path / f"out{suffix}")
    assert out.header == nibabel.load(mask).header
    assert np.array_equal(out.dataobj, TRUE)


def test_scores_for_a_nifti_folder_take_the_images_place(nibabel, save_nifti, tmp_path):
    save_nifti("scans/a.nii.gz", SCAN)
    (tmp_path / "scores").mkdir()
    np.savez(tmp_path / "scores/a.npz", probabilities=np.exp(LOGITS) / np.exp(LOGITS).sum(axis=0))
    run(
        "refine",
        tmp_path / "scans",
        tmp_path / "scores",
        "-o",
        tmp_path / "out",
        "--preset",
        PRESET,
    )
    out = nibabel.load(tmp_path / "out/a.nii.gz")
    assert np.array_equal(out.affine, AFFINE)
    assert out.get_data_dtype() == np.uint8
    assert np.array_equal(out.dataobj, TRUE)


def test_whichever_file_has_a_header_gives_it(nibabel, save_nifti, tmp_path):
    np.savez(tmp_path / "case.npz", image=SCAN, init=ROUGH)
    scores = save_nifti("scores.nii", np.moveaxis(LOGITS, 0, -1))
    for inputs in (
        (save_nifti("scan.nii", SCAN), tmp_path / "case.npz"),
        (tmp_path / "case.npz", scores),
    ):
        refine_file(*inputs, tmp_path / "out.nii")
        assert np.array_equal(nibabel.load(tmp_path / "out.nii").affine, AFFINE)


def test_a_fourth_nifti_axis_holds_classes(nibabel, save_nifti, tmp_path):
    scores = save_nifti("scores.nii", np.moveaxis(LOGITS, 0, -1))
    refine_file(save_nifti("scan.nii", SCAN), scores, tmp_path / "out.nii", PRESET)
    assert np.array_equal(nibabel.load(tmp_path / "out.nii").dataobj, TRUE)


def test_volumes_of_different_orientation_are_refused(save_nifti):
    scan = save_nifti("scan.nii", SCAN)
    with pytest.raises(ValueError, match="flipped or turned"):
        Pair(scan, save_nifti("flipped.nii", ROUGH, np.abs(AFFINE)))
    assert Pair(scan, save_nifti("unplaced.nii", ROUGH, np.eye(4))).reading.volume


def test_without_nibabel_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nibabel", None)
    (tmp_path / "scan.nii").touch()
    with pytest.raises(ImportError, match="pip install nibabel"):
        read_image(tmp_path / "scan.nii")


IMAGEJ = {
    "imagej": True,
    "resolution": (2, 4),
    "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"},
}
OME = {
    "ome": True,
    "metadata": {"axes": "ZYX", "PhysicalSizeZ": 3, "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.5},
}


@pytest.mark.parametrize("header", [IMAGEJ, OME])
def test_a_tiff_stack_keeps_its_spacing(tmp_path, header):
    scan, mask, out = (tmp_path / f"{name}.tif" for name in ("scan", "mask", "out"))
    tifffile.imwrite(scan, SCAN, **header)
    tifffile.imwrite(mask, ROUGH, **header)
    np.save(tmp_path / "scores.npy", LOGITS)
    for prediction in (tmp_path / "scores.npy", mask):
        refine_file(scan, prediction, out, PRESET)
        assert np.array_equal(tifffile.imread(out), TRUE)
        assert read_sample(out, mask)["spacing"] == (3, 0.25, 0.5)
    with tifffile.TiffFile(out) as written, tifffile.TiffFile(mask) as given:
        assert written.pages[0].description == given.pages[0].description


def test_pages_are_a_volume_however_they_were_saved(tmp_path):
    for page in SCAN + np.arange(6, dtype=np.uint16)[:, None, None]:
        tifffile.imwrite(tmp_path / "appended.tif", page, append=True)
    first, *rest = map(Image.fromarray, read_image(tmp_path / "appended.tif"))
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    assert np.array_equal(read_image(tmp_path / "lzw.tif") - SCAN, np.indices(SCAN.shape)[0])


def test_a_volume_cannot_be_a_png_but_its_preview_can(tmp_path):
    np.savez(tmp_path / "case.npz", image=SCAN, init=ROUGH)
    case = tmp_path / "case.npz"
    with pytest.raises(ValueError, match=r"write \.tif or \.npy"):
        refine_file(case, case, tmp_path / "out.png")
    refine_file(case, case, tmp_path / "out.npz", PRESET, preview=tmp_path / "preview.png")
    assert np.array_equal(np.load(tmp_path / "out.npz")["init"], TRUE)
    assert load(tmp_path / "preview.png").ndim == 3


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA", "RGBX", "I;16", "I", "F"])
@pytest.mark.parametrize("pages", [1, 3])
def test_lzw_changes_no_value(tmp_path, mode, pages):
    noise = np.random.default_rng(0).integers(0, 120, 4 * 30 * 40, np.uint8)
    picture = Image.frombytes(mode, (40, 30), noise.tobytes())
    others = [picture.copy() for _ in range(pages - 1)]
    picture.save(tmp_path / "lzw.tif", compression="tiff_lzw", save_all=True, append_images=others)
    pixels = read_raster(tmp_path / "lzw.tif", "image").pixels
    assert np.array_equal(pixels, np.squeeze([np.array(picture)] * pages))
