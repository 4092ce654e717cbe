"""NRRD, MHA, NIfTI's two affines and nnU-Net's folders, read back as their users would."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from file_scenes import photograph, probabilities, rough_classes, run, save, true_classes
from numpy.testing import assert_allclose, assert_array_equal
from skimage.io import imread

itk = pytest.importorskip("SimpleITK", reason="needs the itk extra")
nibabel = pytest.importorskip("nibabel", reason="needs the nifti extra")

# As (z, y, x). The last slices are empty, so that no flip leaves it as it was.
INSIDE = (np.arange(8) < 6)[:, None, None]
TRUE, ROUGH = INSIDE * true_classes(), INSIDE * rough_classes()
SCAN = np.array([30, 400, 900], np.int16)[TRUE]
TILTED = (0.8, -0.6, 0, 0.6, 0.8, 0, 0, 0, -1)
TURNED, RAS = (0, 0, -1, 1, 0, 0, 0, -1, 0), (-1, 0, 0, 0, -1, 0, 0, 0, 1)


def scan(name, voxels, direction=TILTED, origin=(10, -20, 5), **fields):
    volume = itk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    volume.SetSpacing((0.5, 0.75, 3)), volume.SetOrigin(origin), volume.SetDirection(direction)
    for key, value in fields.items():
        volume.SetMetaData(key, value)
    Path(name).parent.mkdir(exist_ok=True)
    itk.WriteImage(volume, name, True)
    return name


def voxels_in_place(out, image):
    """The output's voxels, once SimpleITK has found it where the image is."""
    out, image = itk.ReadImage(out), itk.ReadImage(image)
    for name in "GetOrigin", "GetSpacing", "GetDirection":
        assert_allclose(getattr(out, name)(), getattr(image, name)(), atol=1e-4)
    return itk.GetArrayFromImage(out)


def scores_of(labels):
    return np.stack([np.where(labels == n, 0.8, 0.1) for n in range(3)]).astype("f4")


@pytest.mark.parametrize(
    "suffixes",
    ["nrrd nrrd nrrd", "mha mha mha", "nii.gz nrrd nrrd", "mha nii nii.gz", "nrrd mha nii"],
)
def test_labels_stay_in_place_in_any_format(refine, suffixes):
    image, labels, out = (f"{a}.{b}" for a, b in zip("ipo", suffixes.split(), strict=True))
    refine(scan(image, SCAN), scan(labels, ROUGH), out=out)
    assert_array_equal(voxels_in_place(out, image), TRUE)
    elsewhere = scan(labels, ROUGH, origin=(50, 0, 0))
    assert "--extent image" in refine(image, elsewhere, out="no.nii", status=1)


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_classes_are_a_voxels_components(refine, suffix):
    paths = scan(f"i.{suffix}", SCAN), scan(f"p.{suffix}", np.moveaxis(scores_of(ROUGH), 0, -1))
    out = refine(*paths, "--output", "probs", out=f"o.{suffix}")
    assert_array_equal(voxels_in_place(out, paths[0]).argmax(-1), TRUE)


def test_the_names_of_segments_are_kept(refine):
    labels = scan("p.nrrd", ROUGH, Segment0_Name="liver", Segment0_Extent="0 1 0 1 0 1")
    out = itk.ReadImage(refine(scan("i.nrrd", SCAN), labels, out="o.nrrd"))
    assert out.GetMetaData("Segment0_Name") == "liver"
    assert not out.HasMetaDataKey("Segment0_Extent")


def test_without_simpleitk_the_error_says_what_to_install(refine, monkeypatch):
    paths = scan("i.mha", SCAN), scan("p.mha", ROUGH)
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    assert "pip install SimpleITK" in refine(*paths, status=1)


@pytest.mark.parametrize("flags", [[], ["--extent", "image"]])
def test_a_qform_and_an_sform_that_differ_are_both_kept(refine, flags):
    given = nibabel.load(scan("given.nii", SCAN))
    given.set_sform(given.affine + np.eye(4, k=3) * 14, "aligned")
    given.to_filename("i.nii")
    mask = itk.GetImageFromArray(ROUGH)
    mask.CopyInformation(itk.ReadImage("i.nii"))
    itk.WriteImage(mask, "p.nii")
    out = refine("i.nii", "p.nii", *flags, out="o.nii")
    assert_array_equal(voxels_in_place(out, "i.nii"), TRUE)
    assert_allclose(nibabel.load(out).affine, nibabel.load("i.nii").affine)


def nnunet_case(suffix, direction, reader, evidence):
    """What nnU-Net leaves: labels as the image is, and scores as its reader gave the image."""
    scan(f"images/a_0000.{suffix}", SCAN, direction)
    labels = itk.ReadImage(scan(f"predictions/a.{suffix}", ROUGH, direction))
    as_read = itk.DICOMOrient(labels, "RAS") if reader.endswith("Reorient") else labels
    scores = scores_of(itk.GetArrayFromImage(as_read))
    np.savez("predictions/a.npz", probabilities=scores)
    if evidence != "labels":
        Path(f"predictions/a.{suffix}").unlink()
    if evidence == "plans":
        Path("predictions/plans.json").write_text(json.dumps({"image_reader_writer": reader}))
    return scores


@pytest.mark.parametrize(
    ("suffix", "reader", "direction", "evidence"),
    [
        ("nii.gz", "NibabelIOWithReorient", np.eye(3).ravel(), "plans"),
        ("nii.gz", "NibabelIOWithReorient", TILTED, "labels"),
        ("nrrd", "SimpleITKIOWithReorient", TURNED, "plans"),
        ("nrrd", "SimpleITKIOWithReorient", np.eye(3).ravel(), "labels"),
        ("mha", "SimpleITKIO", TILTED, "plans"),
        ("mha", "SimpleITKIO", TILTED, "labels"),
    ],
)
def test_nnunets_scores_are_turned_back(refine, suffix, reader, direction, evidence):
    scores = nnunet_case(suffix, tuple(map(float, direction)), reader, evidence)
    refine("images", "predictions", out="out")
    assert_array_equal(voxels_in_place(f"out/a.{suffix}", f"images/a_0000.{suffix}"), TRUE)
    refine("images", "predictions", "--output", "probs", "--iterations", 0, out="probs")
    assert_allclose(np.load("probs/a.npz")["probabilities"], scores, atol=1e-3)


@pytest.mark.parametrize(("reader", "order"), [("SimpleITKIO", "reversed"), ("Reorient", "ras")])
def test_scores_without_their_folder_need_a_flag_if_they_fit_both_ways(folder, reader, order):
    nnunet_case("nii.gz", TILTED, reader, None)
    command = (
        "refine",
        "images/a_0000.nii.gz",
        "predictions/a.npz",
        "-o",
        "o.nii",
        "--preset",
        "irn",
    )
    assert f"--axis-order {order}" in run(*command, status=1).stderr
    run(*command, "--axis-order", order)
    assert_array_equal(voxels_in_place("o.nii", command[1]), TRUE)


@pytest.mark.parametrize("reader", ["SimpleITKIO", "Reorient"])
@pytest.mark.parametrize("direction", [TURNED, RAS])
def test_scores_without_their_folder_that_fit_one_way(folder, reader, direction):
    nnunet_case("nii.gz", tuple(map(float, direction)), reader, None)
    run("refine", "images", "predictions", "-o", "out", "--preset", "irn")
    assert_array_equal(voxels_in_place("out/a.nii.gz", "images/a_0000.nii.gz"), TRUE)


def test_scores_that_match_their_labels_neither_way_are_refused(folder):
    nnunet_case("nii.gz", TILTED, "NibabelIOWithReorient", "labels")
    scan("predictions/a.nii.gz", 0 * ROUGH)
    assert "plans.json" in run("refine", "images", "predictions", "-o", "out", status=1).stderr


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_nnunet_gets_flat_results_as_plain_ids_in_its_own_format(refine, suffix):
    save(Path(f"images/a_0000.{suffix}"), photograph())
    save(Path(f"predictions/a.{suffix}"), rough_classes())
    np.savez("predictions/a.npz", probabilities=probabilities()[:, None])
    refine("images", "predictions", out="out")
    assert_array_equal(imread(f"out/a.{suffix}"), true_classes())  # As its reader does.
