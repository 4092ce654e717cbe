"""Label files as real tools saved them."""

import cv2
import numpy as np
import pytest
from file_scenes import load, run, save
from PIL import Image
from scipy.special import softmax

import pydcrf
from pydcrf.io import Pair, read_image


@pytest.fixture
def formats(data_dir):
    return data_dir / "formats"


@pytest.mark.parametrize("name", ["pydensecrf_anno1", "pydensecrf_anno2"])
def test_pydensecrfs_examples(formats, tmp_path, name):
    inputs = formats / f"{name}.photo.png", formats / f"{name}.png"
    run(
        "refine", *inputs, "-o", tmp_path / "out.png", "--preset", "pydensecrf", "--ignore", "black"
    )
    same = read_image(tmp_path / "out.png") == load(formats / f"{name}.refined.png")
    assert same.all(axis=-1).mean() >= 0.998


@pytest.mark.parametrize(
    ("name", "void"),
    [
        ("brain_mask.png", None),
        ("labelme_palette.png", 255),
        ("labelme_tutorial_label.png", None),
        ("nuclei_instances_16bit.tif", None),
    ],
)
def test_the_output_has_the_inputs_form(formats, tmp_path, name, void):
    (photo,) = formats.glob(name.replace(name[-4:], ".photo.*"))
    run("refine", photo, formats / name, "-o", tmp_path / name)
    with Image.open(formats / name) as given, Image.open(tmp_path / name) as out:
        assert (out.mode, out.size) == (given.mode, given.size)
        assert out.getpalette() == given.getpalette()
        given, out = np.array(given), np.array(out)
    assert set(np.unique(out)) <= set(np.unique(given)) - {void}
    assert 0.9 < np.mean(out == given) < 1


def test_evenly_spread_greys_stored_as_rgb(formats, tmp_path):
    inputs = formats / "brain_mask.photo.png", formats / "brain_scribble.png"
    assert "255 as a class" in str(Pair(*inputs).reading)
    run("refine", *inputs, "-o", tmp_path / "out.png", "--ignore", "black")
    assert np.unique(load(tmp_path / "out.png")).tolist() == [85, 170, 255]


@pytest.mark.parametrize(
    ("name", "reading"),
    [("basn0g01", "hard labels"), ("basn3p04", "hard labels"), ("basn0g16", "soft mask")],
)
def test_pngsuite_as_predictions(formats, name, reading):
    pair = Pair(formats / "pngsuite_basn6a08.png", formats / f"pngsuite_{name}.png")
    assert reading in str(pair.reading)
    assert pydcrf.refine(**pair.sample).shape == (32, 32)


@pytest.mark.parametrize("name", ["basn4a08", "basn6a08"])
def test_pngsuites_gradients_are_not_a_thousand_classes(formats, name):
    with pytest.raises(ValueError, match="blend into each other"):
        Pair(formats / "pngsuite_basn0g16.png", formats / f"pngsuite_{name}.png")


def test_exif_orientation(formats):
    upright, turned = (read_image(formats / f"exif_orientation{n}.jpg") for n in (1, 6))
    assert np.median(np.abs(upright[::8].astype(int) - turned[::8])) <= 2


@pytest.mark.parametrize("name", ["voc", "camvid", "clothing"])
def test_real_ground_truth_is_never_taken_for_a_blend(data_dir, tmp_path, name):
    colours = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    for truth in sorted((data_dir / name / "labels").iterdir())[::7]:
        for path in (truth, save(tmp_path / "colours.png", colours[load(truth)], compress_level=1)):
            assert Pair(truth, path).reading.kind == "labels"


@pytest.mark.parametrize(
    ("name", "foreground"), [("camvid", [2, 8, 9]), ("clothing", slice(1, None))]
)
def test_a_hazy_soft_mask_is_told_from_smoothed_ids(data_dir, tmp_path, name, foreground):
    for scores in sorted((data_dir / name / "logits").iterdir())[:12:3]:
        truth = data_dir / name / "labels" / f"{scores.stem}.png"
        ids = load(truth)
        size = ids.shape[::-1]
        logits = np.stack([cv2.resize(plane, size) for plane in np.load(scores).astype("f4")])
        soft = (255 * softmax(logits, axis=0)[foreground].sum(axis=0)).round().astype("u1")
        assert Pair(truth, save(tmp_path / "soft.png", soft)).reading.kind == "probs"
        with pytest.raises(ValueError, match=r"resized with smoothing|resizing has blurred"):
            Pair(truth, save(tmp_path / "ids.png", cv2.resize(ids[::2, ::2], size)))


def test_the_brain_volume_as_nifti_and_as_an_archive(data_dir, tmp_path):
    nibabel = pytest.importorskip("nibabel", reason="needs the nifti extra")
    scan, mask = (data_dir / f"volume/2013_12_1_{part}.nii.gz" for part in ("img", "init"))
    archive = data_dir / "volume/brain.npz"
    run("refine", scan, mask, "-o", tmp_path / "out.nii.gz", "--strength", 3)
    run("refine", archive, archive, "-o", tmp_path / "out.npy", "--strength", 3)
    out = nibabel.load(tmp_path / "out.nii.gz")
    assert out.header == nibabel.load(mask).header
    assert np.array_equal(out.dataobj, np.load(tmp_path / "out.npy"))
    assert 0.95 < np.mean(out.get_fdata() == nibabel.load(mask).get_fdata()) < 1
