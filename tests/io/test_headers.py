"""What files state: no-data, places, axes, units and transparency. Whole, and in blocks."""

import io
from pathlib import Path

import cv2
import file_scenes
import numpy as np
import pytest
import tifffile
from file_scenes import (
    load,
    need_rasterio,
    photograph,
    position,
    probabilities,
    rough_classes,
    run,
    save,
    soft_mask,
    true_classes,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import pydcrf
from pydcrf.io import Pair, read_image, read_sample

PRESET = ["--preset", file_scenes.PRESET]
SCAN = np.stack([photograph()[..., 1]] * 8)
ROUGH, TRUE = np.stack([rough_classes()] * 8), np.stack([true_classes()] * 8)
PROBS = np.stack([probabilities()] * 8, axis=1)

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def nibabel():
    return pytest.importorskip("nibabel", reason="needs the nifti extra")


def geotiff(name, array, nodata=None, corner=(5e5, 4e6), size=0.5, system=32633, **options):
    need_rasterio()
    tags = [
        (33550, "d", 3, (size, size, 0), True),
        (33922, "d", 6, (0, 0, 0, *corner, 0), True),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, system), True),
        *[(42113, "s", 0, str(nodata), True)] * (nodata is not None),
    ]
    if array.ndim == 3 and "photometric" not in options:
        layout = "contig" if array.shape[-1] < 6 else "separate"
        options |= {"photometric": "minisblack", "planarconfig": layout}
    tifffile.imwrite(name, array, extratags=tags, metadata=None, **options)
    return name


def tag(path, code):
    with tifffile.TiffFile(path) as file:
        return file.pages.first.tags.valueof(code)


def blanked(array, value):
    array = array.copy()
    array[..., 45:, :] = value
    return array


def assert_marked(out, wanted):
    labels, marker = tifffile.imread(out), float(tag(out, 42113))
    assert_array_equal(labels[:45], wanted[:45])
    assert_array_equal(labels[45:], marker)
    assert marker not in wanted


@pytest.mark.parametrize(
    ("scores", "stride", "nodata"),
    [
        (probabilities(), 1, -9999),
        (probabilities(), 3, np.nan),
        (probabilities(), 3, 0),
        (file_scenes.logits(), 3, -3.4028234663852886e38),
        (file_scenes.logits(), 1, 0),
    ],
)
def test_no_data_in_scores(refine, scores, stride, nodata):
    coarse = blanked(scores[:, :, :63], nodata)[:, stride // 2 :: stride, stride // 2 :: stride]
    image = geotiff("i.tif", photograph()[:, :63], photometric="rgb")
    out = refine(image, geotiff("p.tif", coarse, nodata, size=stride / 2))
    assert_marked(out, true_classes()[:, :63])
    probs = tifffile.imread(refine(image, "p.tif", "--output", "probs"))
    assert np.isnan(probs[:, 45:]).all() and tag(out, 42113) == "nan"
    assert_array_equal(probs[:, :45].argmax(0), true_classes()[:45, :63])


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 255), ("u1", 9), ("i2", -1), ("f4", np.nan)])
def test_no_data_in_labels_is_kept(refine, dtype, nodata):
    out = refine(
        "photo.png", geotiff("p.tif", blanked(rough_classes().astype(dtype), nodata), nodata)
    )
    assert_marked(out, true_classes())
    assert tag(out, 42113) == str(nodata)


def test_flags_override_the_no_data_tag(refine):
    labels = geotiff("p.tif", blanked(rough_classes(), 9), 9)
    assert_array_equal(tifffile.imread(refine("photo.png", labels, "--ignore", 9)), true_classes())
    untagged = save(Path("p.npy"), blanked(probabilities()[1], -9999))
    Path("out.tif").unlink()
    assert "--nodata -9999" in refine("photo.png", untagged, status=1)
    assert_marked(refine("photo.png", untagged, "--nodata", -9999), true_classes() == 1)


@pytest.mark.parametrize(
    ("nodata", "prediction"),
    [
        (0, "a 0/255 mask"),
        (-9999, "a soft mask"),
        (65_535, "bool"),
        (np.nan, "colours"),
        ("a mask page", "a 0/255 mask"),
    ],
)
def test_no_data_in_the_image(refine, nodata, prediction):
    bands = np.moveaxis(photograph(), -1, 0) * np.float32(20)
    if nodata == "a mask page":
        need_rasterio()
        with tifffile.TiffWriter("i.tif") as file:
            file.write(
                blanked(bands, 1e9), photometric="rgb", planarconfig="separate", metadata=None
            )
            valid = blanked(np.ones((48, 64), bool), False)
            file.write(valid, photometric="mask", subfiletype=4, metadata=None, compression="zlib")
    else:
        geotiff("i.tif", blanked(bands, nodata), nodata)
    mask, wanted = rough_classes() == 1, (true_classes() == 1) * 255
    given = {"a soft mask": soft_mask(), "bool": mask}.get(prediction, mask * np.uint8(255))
    if prediction == "colours":
        given = np.dstack([given, 0 * given, 0 * given])
    out = refine("i.tif", save(Path("p.png"), given))
    if prediction == "colours":
        assert_array_equal(tifffile.imread(out)[45:], float(tag(out, 42113)))
        assert_array_equal(tifffile.imread(out)[:45, :, 0], wanted[:45])
    else:
        assert_marked(out, wanted // 255 if prediction == "bool" else wanted)


def test_a_png_shows_no_data_as_transparent(refine):
    out = refine("photo.png", save(Path("p.npy"), blanked(probabilities(), np.nan)), out="out.png")
    with Image.open(out) as picture:
        assert_array_equal(
            np.array(picture.convert("RGBA"))[..., 3], blanked(np.full((48, 64), 255), 0)
        )


def test_a_mask_leaves_the_other_points_as_they_were(refine):
    inside = save(Path("inside.png"), np.indices((48, 64))[1] < 32)
    out = tifffile.imread(
        refine("photo.png", save(Path("p.png"), rough_classes()), "--mask", inside)
    )
    assert_array_equal(out, np.c_[true_classes()[:, :32], rough_classes()[:, 32:]])
    run("refine", "photo.png", "p.png", "-o", inside, "--mask", inside, status=1)


@pytest.mark.parametrize(
    ("name", "output"), [("p.npy", "labels"), ("p.png", "probs"), ("p.tif", "labels")]
)
def test_every_tiff_gets_the_images_place(refine, name, output):
    image = geotiff("i.tif", photograph(), photometric="rgb")
    out = refine(image, save(Path(name), rough_classes()), "--output", output)
    assert position(out) == position(image)


def test_a_folder_of_geotiffs_gives_geotiffs(refine):
    for name in "images", "scores":
        Path(name).mkdir()
    geotiff("images/a.tif", photograph(), photometric="rgb")
    np.save("scores/a.npy", probabilities())
    refine("images", "scores", out="out")
    assert tag("out/a.tif", 33922) == tag("images/a.tif", 33922)


def test_scores_that_reach_beyond_the_image_are_placed(refine):
    image = geotiff("i.tif", photograph(), photometric="rgb")
    padded = np.pad(probabilities(), ((0, 0), (4, 20), (10, 0)), "edge")
    placed = geotiff("p.tif", padded, corner=(5e5 - 5, 4e6 + 2))
    assert_array_equal(tifffile.imread(refine(image, placed)), true_classes())
    bare = save(Path("p.npy"), padded)
    assert_array_equal(
        tifffile.imread(refine(image, bare, "--extent=-4:68,-10:64")), true_classes()
    )


@pytest.mark.parametrize(
    ("header", "prediction"),
    [
        ({"corner": (5e5 + 3, 4e6)}, probabilities()),
        ({"size": 0.25}, rough_classes()),
        ({"system": 32634}, probabilities()),
    ],
)
def test_a_prediction_of_another_place_is_refused(refine, header, prediction):
    paths = (
        geotiff("i.tif", photograph(), photometric="rgb"),
        geotiff("p.tif", prediction, **header),
    )
    assert "--extent image" in refine(*paths, status=1)
    assert_array_equal(tifffile.imread(refine(*paths, "--extent", "image")), true_classes())


@pytest.mark.parametrize(
    "coding",
    [
        {"compression": "lzw", "predictor": True},
        {"compression": "zstd", "tile": (16, 32)},
        {"compression": "packbits", "rowsperstrip": 5},
        {"compression": "lzma", "bigtiff": True},
        {"compression": "jpeg", "compressionargs": {"level": 100}, "tile": (32, 32)},
    ],
    ids=lambda coding: coding["compression"],
)
def test_any_compression(refine, capfd, coding):
    image = geotiff("i.tif", photograph(), photometric="rgb", **coding)
    out = refine(image, geotiff("p.tif", rough_classes(), compression="lzw"))
    with need_rasterio().open(image) as file:
        decoded = np.moveaxis(file.read(), 0, -1)
    wanted = pydcrf.refine(decoded, labels=rough_classes(), params=PRESET[1])
    assert_array_equal(tifffile.imread(out), wanted)
    assert np.median(np.abs(read_image(image) - photograph().astype(int))) <= 1
    assert not capfd.readouterr().err


@pytest.mark.parametrize("compression", ["jpeg", "tiff_lzw"])
def test_a_ycbcr_tiff_is_rgb(compression):
    Image.fromarray(photograph()).convert("YCbCr").save("i.tif", compression=compression)
    assert np.median(np.abs(read_image("i.tif") - photograph().astype(int))) <= 2


@pytest.mark.parametrize("bits", [2, 4, 12])
def test_packed_bits(refine, bits):
    planes = rough_classes()[..., None] >> np.arange(bits, dtype="u2")[::-1] & 1
    rows = np.packbits(planes.reshape(48, -1), axis=1)
    tifffile.imwrite("p.tif", rows, metadata=None)
    with tifffile.TiffFile("p.tif", mode="r+") as file:
        file.pages.first.tags["ImageWidth"].overwrite(64)
        file.pages.first.tags["BitsPerSample"].overwrite(bits)
    assert_array_equal(tifffile.imread(refine("photo.png", "p.tif")), true_classes())


@pytest.mark.parametrize(
    ("classes", "white", "axis"),
    [
        (2, 255, 0),
        (2, 65_535, -1),
        (3, 255, -1),
        (3, 65_535, 0),
        (4, 255, 0),
        (4, 65_535, -1),
        (5, 255, -1),
    ],
)
def test_whole_number_probabilities_as_tifffile_saves_them(refine, classes, white, axis):
    soft = soft_mask() / 255
    probs = np.stack(
        [1 - soft, *[soft * share for share in np.eye(classes - 1)[0] * 0.9 + 0.1 / (classes - 1)]]
    )
    stored = (probs * white).astype(np.min_scalar_type(white))
    options = {"photometric": "rgb"} if classes in (3, 4) else {}
    tifffile.imwrite("p.tif", np.moveaxis(stored, 0, axis), **options)
    wanted = pydcrf.refine(photograph(), probs=stored / white, params=file_scenes.PRESET)
    assert_array_equal(tifffile.imread(refine("photo.png", "p.tif")), wanted)


@pytest.mark.parametrize(
    "form", ["alpha", "grey and alpha", "premultiplied", "16-bit PGM", "palette"]
)
def test_other_ways_to_store_a_soft_mask(refine, form):
    soft, flat = soft_mask(), np.full((48, 64), 200, np.uint8)
    if form == "16-bit PGM":
        cv2.imwrite("p.pgm", soft * np.uint16(257))
    elif form == "palette":
        save(Path("p.png"), soft, np.full((256, 3), 9), transparency=bytes(range(256)))
    else:
        colours = {"alpha": [flat, 0 * flat, flat], "grey and alpha": [flat]}.get(form, [soft] * 3)
        save(Path("p.png"), np.dstack([*colours, soft]))
    out = refine("photo.png", "p.pgm" if "PGM" in form else "p.png")
    assert_array_equal(tifffile.imread(out), (true_classes() == 1) * 255)


@pytest.mark.parametrize("key", [255, (255, 255, 255)])
def test_a_colour_key_is_transparent(refine, key):
    shown = np.array([[9, 0, 0], [0, 99, 0], [0, 0, 200]] if key != 255 else [9, 99, 200], np.uint8)
    strokes = np.full_like(shown[true_classes()], 255)
    strokes[3::7] = shown[true_classes()][3::7]
    path = save(Path("p.png"), strokes, transparency=key)
    out = refine("photo.png", path, "--ignore", "transparent", out="out.png")
    assert_array_equal(load(out), shown[true_classes()])
    black = save(Path("i.png"), np.zeros((4, 4, 3), np.uint8), transparency=(0, 0, 0))
    assert_array_equal(read_image(black), 255)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_with_scores_that_fit_either_way_asks(refine, orientation):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image = save(Path("i.png"), photograph(), exif=exif)
    with Image.open(image) as picture:
        ImageOps.exif_transpose(picture).save(buffer, "PNG")
    assert_array_equal(read_image(image), load(buffer))
    square = np.stack([cv2.resize(plane, (56, 56)) for plane in probabilities()])
    assert "--exif ignore" in refine(image, save(Path("p.npy"), square), status=1)
    assert_array_equal(tifffile.imread(refine(image, "p.npy", "--exif", "ignore")), true_classes())
    assert (
        tifffile.imread(refine(image, "p.npy", "--exif", "apply")).shape == load(buffer).shape[:2]
    )


def test_the_command_says_that_it_stretched():
    scores = save(Path("p.npy"), probabilities()[:, ::2, ::4])
    assert "stretched" in run("refine", "photo.png", scores, "-o", "out.png").stdout


def test_a_key_picks_an_array(refine):
    np.savez("p.npz", coarse=probabilities()[::-1], fine=probabilities())
    assert "--key" in refine("photo.png", "p.npz", status=1)
    assert "'fine'" in refine("photo.png", "p.npz", "--key", "best", status=1)
    assert_array_equal(
        tifffile.imread(refine("photo.png", "p.npz", "--key", "fine")), true_classes()
    )


def test_an_unsupported_format_is_not_called_damaged(refine):
    Path("p.vtk").write_text("# vtk DataFile Version 3.0\n")
    assert "p.vtk: its format is not supported" in refine("photo.png", "p.vtk", status=1)


@pytest.mark.parametrize(("suffix", "options"), [(".ome.tif", {}), (".tif", {"imagej": True})])
@pytest.mark.parametrize("prediction", [ROUGH, PROBS, PROBS[1]])
def test_plain_stacks_whose_first_axis_is_called_channels(refine, suffix, options, prediction):
    tifffile.imwrite(f"i{suffix}", SCAN, **options)
    tifffile.imwrite(f"p{suffix}", prediction, **options)
    wanted = TRUE == 1 if prediction.ndim == 3 and prediction.dtype.kind == "f" else TRUE
    assert_array_equal(
        tifffile.imread(refine(f"i{suffix}", f"p{suffix}", out=f"o{suffix}")), wanted
    )


@pytest.mark.parametrize(
    ("header", "prediction"), [("imagej", ROUGH), ("ome", PROBS), ("imagej", PROBS[:, :, ::2, ::2])]
)
def test_a_stack_with_channels(refine, header, prediction):
    stack = np.stack([np.moveaxis(photograph(), -1, 0)] * 8)
    tifffile.imwrite(
        "i.tif", stack, photometric="minisblack", metadata={"axes": "ZCYX"}, **{header: True}
    )
    assert_array_equal(tifffile.imread(refine("i.tif", save(Path("p.npy"), prediction))), TRUE)


@pytest.mark.parametrize("slices", [3, 4])
def test_a_few_slices_that_were_saved_as_colours_ask(refine, slices):
    for name, stack in (
        ("i.tif", SCAN),
        ("p.tif", ROUGH * np.uint8([1, 2, 1, 1] * 2)[:, None, None]),
    ):
        tifffile.imwrite(name, stack[:slices], photometric="rgb", planarconfig="separate")
    assert "--channel-axis none" in refine("i.tif", "p.tif", status=1)
    out = refine("i.tif", "p.tif", "--channel-axis", "none", "--iterations", 0)
    assert_array_equal(tifffile.imread(out), tifffile.imread("p.tif"))


@pytest.mark.parametrize("dtype", ["i8", "i4", "i1", "f4"])
def test_wide_ids_get_a_mark_that_any_tool_can_read(refine, dtype):
    image = geotiff("i.tif", blanked(photograph()[..., 1], 0), 0)
    assert_marked(refine(image, save(Path("p.npy"), rough_classes().astype(dtype))), true_classes())
    assert tag("out.tif", 42113) == "255"


@pytest.mark.parametrize("outlier", [-0.3, -1, 1.3])
def test_one_outlier_does_not_turn_probabilities_into_logits(refine, outlier):
    probs = soft_mask() / 255
    probs[(20, 18) if outlier > 0 else (0, 0)] = outlier
    assert "--scale 1" in refine("photo.png", save(Path("p.npy"), probs), status=1)
    assert_array_equal(
        tifffile.imread(refine("photo.png", "p.npy", "--scale", 1)), true_classes() == 1
    )


def test_a_prediction_with_the_photographs_exif_turns_with_it(refine):
    exif = Image.Exif()
    exif[0x0112] = 3
    paths = (
        save(Path("i.png"), photograph(), exif=exif),
        save(Path("p.png"), rough_classes(), exif=exif),
    )
    assert_array_equal(tifffile.imread(refine(*paths)), true_classes()[::-1, ::-1])
    assert_array_equal(tifffile.imread(refine(*paths, "--exif", "ignore")), true_classes())


def test_imagej_units_become_one():
    metadata = {"axes": "ZYX", "spacing": 1, "unit": "nm", "zunit": "um"}
    tifffile.imwrite("i.tif", SCAN, imagej=True, resolution=(0.005, 0.005), metadata=metadata)
    assert_allclose(read_sample("i.tif", save(Path("p.npy"), ROUGH))["spacing"], (1000, 200, 200))


def test_a_multi_file_ome_tiff_gives_a_file_of_its_own(refine):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="p{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(8)
    )
    for z, plane in enumerate(ROUGH):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="P" '
            'DimensionOrder="XYZCT" Type="uint8" SizeX="64" SizeY="48" SizeZ="8" SizeC="1" '
            'SizeT="1" PhysicalSizeX="1" PhysicalSizeY="1" PhysicalSizeZ="2">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(f"p{z}.ome.tif", plane, description=description, metadata=None)
    out = refine(save(Path("i.npy"), SCAN), "p0.ome.tif", out="results/out.ome.tif")
    assert "p0.ome.tif" not in tag(out, 270)
    assert_array_equal(tifffile.imread(out), TRUE)
    assert read_sample(out, out)["spacing"] == (2, 1, 1)


@pytest.mark.parametrize("stored", ["u1", "i2", "u2"])
def test_nifti_ids_with_a_slope(refine, nibabel, stored):
    nibabel.Nifti1Image(SCAN.astype(stored), np.eye(4)).to_filename("i.nii")
    scan = nibabel.load("i.nii")
    nibabel.Nifti1Image(ROUGH * 3.5 // 1, scan.affine, scan.header).to_filename("p.nii")
    assert nibabel.load("p.nii").dataobj.slope != 1
    assert_array_equal(nibabel.load(refine("i.nii", "p.nii", out="o.nii")).dataobj, TRUE * 3.5 // 1)


@pytest.mark.parametrize("out", ["out.nii.gz", "out.tif"])
def test_probabilities_of_a_volume(refine, nibabel, out):
    affine = np.diag([2.0, 1, 1, 1])
    nibabel.Nifti1Image(SCAN, affine).to_filename("i.nii")
    refine("i.nii", save(Path("p.npy"), PROBS), "--output", "probs", out=out)
    pair = Pair("i.nii", out)
    assert_array_equal(pair.sample["probs"].argmax(pair.sample["class_axis"]), TRUE)
    assert read_sample(out, "i.nii")["spacing"] == (2, 1, 1)


@pytest.mark.parametrize(("key", "width"), [("probabilities", 48), ("softmax", 64)])
def test_nnunets_folders(refine, nibabel, key, width):
    scan, truth, probs = (a[..., :width].repeat(6, axis=-3) for a in (SCAN, TRUE, PROBS))
    for name in "images", "predictions", "truth":
        Path(name).mkdir()
    for band, voxels in enumerate([scan * np.float32(0.01), scan * np.float32(30)]):
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(f"images/case_7_000{band}.nii.gz")
    np.savez("predictions/case_7.npz", **{key: probs.transpose(0, 3, 2, 1)})
    nibabel.Nifti1Image(0 * truth, np.eye(4)).to_filename("predictions/case_7.nii.gz")
    nibabel.Nifti1Image(truth, np.eye(4)).to_filename("truth/case_7.nii.gz")
    refine("images", "predictions", "--iterations", 2, "--bilateral-sxy", 8, out="out")
    assert np.mean(nibabel.load("out/case_7.nii.gz").get_fdata() == truth) > 0.99
    assert "raises mIoU" in run("evaluate", "images", "predictions", "truth").stdout


def test_a_cube_beside_a_nifti_image_asks_for_its_order(refine, nibabel):
    scan, rough = (a[..., :48].repeat(6, axis=0) for a in (SCAN, ROUGH))
    nibabel.Nifti1Image(scan, np.eye(4)).to_filename("i.nii")
    paths = "i.nii", save(Path("p.npy"), rough.T)
    assert "--axis-order reversed" in refine(*paths, out="o.npy", status=1)
    flags = "--axis-order", "reversed", "--iterations", 0
    assert_array_equal(np.load(refine(*paths, *flags, out="o.npy")), rough.T)
    assert_array_equal(nibabel.load(refine(*paths, *flags, out="o.nii")).dataobj, rough)
