"""Files whose numbers look like another kind's give the right result, or an error that helps."""

import re
from contextlib import nullcontext
from pathlib import Path

import cv2
import file_scenes
import numpy as np
import pytest
import tifffile
from file_scenes import PRESET, load, rough_classes, run, save, soft_mask, true_classes
from PIL import Image
from scipy import ndimage

import pydcrf
from pydcrf.io import Options, Pair, refine_file, thresholds
from pydcrf.io.colours import class_palette

SIDE = 160
NO_CRF = pydcrf.Params(iterations=0)


@pytest.fixture
def photo(tmp_path):
    return save(tmp_path / "photo.png", file_scenes.photograph())


@pytest.fixture
def large_photo(tmp_path):
    return save(tmp_path / "large.png", np.zeros((SIDE, SIDE), np.uint8))


def in_a_corner(small):
    """Away from the diagonal, along which the first look at a file goes."""
    large = np.zeros((SIDE, SIDE), small.dtype)
    large[: len(small), -small.shape[1] :] = small
    return large


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["LA", "RGBA"])
@pytest.mark.parametrize("kind", [None, "probs"])
def test_opaque_alpha_beside_a_soft_mask_is_no_class(large_photo, tmp_path, suffix, mode, kind):
    soft, path = in_a_corner(soft_mask()), tmp_path / f"mask{suffix}"
    Image.fromarray(soft).convert(mode).save(path)
    pair = Pair(large_photo, path, Options(kind))
    np.testing.assert_allclose(pair.sample["probs"], soft / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["LA", "RGBA"])
@pytest.mark.parametrize("greatest", [0, 2])
def test_opaque_alpha_beside_small_ids_is_no_class(large_photo, tmp_path, suffix, mode, greatest):
    ids, path = in_a_corner(rough_classes().clip(0, greatest)), tmp_path / f"ids{suffix}"
    Image.fromarray(ids).convert(mode).save(path)
    np.testing.assert_array_equal(Pair(large_photo, path).sample["labels"], ids)


@pytest.mark.parametrize(
    "colours",
    [
        opaque(class_palette()[None, :21, :3])[0],
        [[0, 100, 0], [255, 255, 0]],
        [[0, 100, 0], [100, 0, 0]],
        [[0, 0, 0], [1, 0, 0]],
        [[0, 0, 0], [33, 33, 33]],
    ],
    ids=["opaque", "green", "both 100", "id in red", "grey"],
)
def test_colours_whose_channels_have_a_usual_sum_are_kept(large_photo, tmp_path, colours):
    cells = (np.arange(24).reshape(4, 6) % len(colours)).repeat(9, 0).repeat(9, 1)
    ids = in_a_corner(cells)
    ids[70:90, 70:90] = len(colours) == 2 and not np.any(colours[0])
    pixels = np.array(colours, np.uint8)[ids]
    refine_file(large_photo, save(tmp_path / "a.png", pixels), tmp_path / "b.png", NO_CRF)
    np.testing.assert_array_equal(load(tmp_path / "b.png"), pixels)


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [("u1", (1, 255, 0)), ("i4", (1, 2, 3)), ("f4", (7, 7, 7)), ("f4", (1, 255, 0))],
)
@pytest.mark.parametrize("tile", [[], ["--tile", 32]], ids=["whole", "tiled"])
def test_each_hard_mask_may_carry_its_own_id(photo, tmp_path, dtype, ids, tile):
    if tile:
        pytest.importorskip("dask", reason="needs the dask extra")
    stack = (
        np.stack([rough_classes() == n for n in (1, 2, 1)]) * np.c_[list(ids)][..., None]
    ).astype(dtype)
    path, out = save(tmp_path / "masks.npy", stack), tmp_path / "out.npy"
    run("refine", photo, path, "-o", out, "--kind", "masks", "--preset", PRESET, *tile)
    expected = [(true_classes() == n) & bool(own) for n, own in zip((1, 2, 1), ids, strict=True)]
    np.testing.assert_array_equal(np.load(out), expected)


def test_floats_that_miss_ids_by_rounding_are_those_ids(photo, tmp_path):
    shifted = ndimage.shift(rough_classes().astype(float), 0)
    assert (shifted != rough_classes()).any()
    pair = Pair(photo, save(tmp_path / "ids.npy", shifted))
    np.testing.assert_array_equal(pair.sample["labels"], rough_classes())


@pytest.mark.parametrize("ids", [(0, 3, 8), (0, 15, 15), (0, 15, 255)])
@pytest.mark.parametrize("resampler", ["spline", "cubic"])
def test_resampled_float_ids_are_not_scores(photo, tmp_path, ids, resampler):
    given = np.array(ids, "f4")[rough_classes()]
    smooth = ndimage.zoom(given, 2)
    if resampler == "cubic":
        smooth = cv2.resize(given, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    path = save(tmp_path / "ids.npy", smooth)
    with pytest.raises(ValueError, match=r"resized with smoothing|several scales"):
        Pair(photo, path)


@pytest.mark.parametrize("ids", [(0, 1, 1), (0, 3, 8), (0, 15, 255)])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_ids_over_255_are_asked_about(photo, tmp_path, ids, dtype):
    path = save(tmp_path / "ids.npy", (np.array(ids)[rough_classes()] / 255).astype(dtype))
    with pytest.raises(ValueError, match=r"divided by 255.*kind='probs'"):
        Pair(photo, path)
    assert Pair(photo, path, Options("probs")).reading.kind == "probs"


@pytest.mark.parametrize(
    ("scores", "kind"),
    [
        (soft_mask() / 255, "probs"),
        (np.where(rough_classes(), 0.8, 0.2), "probs"),
        (np.clip(soft_mask() / 5 - 25.5, -10, 10), "logits"),
    ],
)
def test_scores_with_flat_areas_are_not_asked_about(photo, tmp_path, scores, kind):
    assert Pair(photo, save(tmp_path / "scores.npy", scores)).reading.kind == kind


def test_a_folder_of_logits_settles_a_map_without_any_object(photo, tmp_path):
    logits = soft_mask() / 30 - 4.1
    for name, scores in enumerate([logits, logits, 0 * logits - 20, np.full((6, 8), -1024.0)]):
        save(tmp_path / "images" / f"{name}.png", file_scenes.photograph())
        save(tmp_path / "scores" / f"{name}.npy", scores)
    run("refine", tmp_path / "images", tmp_path / "scores", "-o", tmp_path / "out")
    assert [load(tmp_path / "out" / f"{name}.png").max() for name in range(4)] == [1, 1, 0, 0]


@pytest.mark.parametrize("tag", ["-3.40282e+38", "-3.4e38", "-3.40283e+38"])
def test_a_no_data_tag_with_few_digits_marks_the_least_float(tmp_path, tag):
    pixels = file_scenes.photograph().astype("f4")
    pixels[:5] = np.finfo("f4").min
    tifffile.imwrite(
        tmp_path / "a.tif", pixels, photometric="rgb", extratags=[(42113, "s", 0, tag)]
    )
    pair = Pair(tmp_path / "a.tif", save(tmp_path / "scores.npy", file_scenes.logits()))
    np.testing.assert_array_equal(pair.missing, pixels[..., 0] < 0)


def test_an_empty_band_is_named_and_an_empty_image_is_not(tmp_path):
    pixels, ids = file_scenes.photograph().astype("f4"), save(tmp_path / "a.png", rough_classes())
    pixels[..., 1] = np.nan
    with pytest.raises(ValueError, match="band 2 of the image has no data"):
        Pair(save(tmp_path / "image.npy", pixels), ids)
    assert Pair(save(tmp_path / "image.npy", pixels * np.nan), ids).missing.all()


@pytest.mark.parametrize(
    ("colours", "takes_part"),
    [
        ([[0, 0, 0, 255], [255, 255, 255, 255], [9, 9, 9, 0]], [False, True, False]),
        ([[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 0]], [False, True, False]),
    ],
    ids=["black and clear", "black on clear"],
)
def test_a_mask_leaves_out_what_is_black_or_clear(photo, tmp_path, colours, takes_part):
    mask = save(tmp_path / "mask.png", np.array(colours, np.uint8)[true_classes()])
    pair = Pair(photo, save(tmp_path / "ids.png", rough_classes()), Options(mask=mask))
    np.testing.assert_array_equal(pair.sample["mask"], np.array(takes_part)[true_classes()])


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize(
    ("fault", "message"), [("blur", "soft edges"), ("stray", "also holds 254")]
)
def test_one_odd_truth_does_not_make_the_foreground_void(tmp_path, white, fault, message):
    for name in range(3):
        truth = (true_classes() == 1) * np.uint8(255)
        if name == 1 and fault == "blur":
            truth = cv2.GaussianBlur(truth, (3, 3), 0.6)
        elif name == 1:
            truth[:3, :4] = 254
        save(tmp_path / "images" / f"{name}.png", file_scenes.photograph())
        save(tmp_path / "given" / f"{name}.png", (rough_classes() == 1) * np.uint8(white))
        save(tmp_path / "truth" / f"{name}.png", truth)
    output = run("evaluate", *(tmp_path / f for f in ("images", "given", "truth")), status=1).output
    assert message in output and "1.png" in output


@pytest.mark.parametrize("spare", [(1,), (0, 2)], ids=["CZYX", "TCZYX"])
@pytest.mark.parametrize("class_axis", [None, 0])
def test_one_slice_does_not_turn_classes_into_depth(photo, tmp_path, spare, class_axis):
    pixels = np.expand_dims(np.moveaxis(file_scenes.photograph(), -1, 0), spare)
    scores = save(tmp_path / "scores.npy", file_scenes.logits()[[0, 1, 2, 0, 0], ::2, ::2])
    pair = Pair(save(tmp_path / "image.npy", pixels), scores, Options(class_axis=class_axis))
    expected = pydcrf.refine(**Pair(photo, scores).sample)
    np.testing.assert_array_equal(pydcrf.refine(**pair.sample), expected)


def test_classes_over_a_volume_of_one_slice_are_refused():
    volume = file_scenes.photograph()[None, ..., 0]
    with pytest.raises(ValueError, match="does not fit"):
        pydcrf.refine(volume, logits=file_scenes.logits(), channel_axis=None)


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    ("bands", "kind"),
    [
        (rough_classes()[None], "labels"),
        (soft_mask()[None] / np.float32(255), "probs"),
        (file_scenes.logits(), "logits"),
    ],
)
def test_a_geotiffs_alpha_band_marks_its_data(photo, tmp_path, planes, bands, kind):
    file_scenes.need_rasterio()
    alpha = np.full(file_scenes.SHAPE, 255, bands.dtype)
    alpha[:, :5] = 0
    tifffile.imwrite(
        tmp_path / "warped.tif",
        np.stack([*bands, alpha], -1 if planes == "contig" else 0),
        photometric="minisblack",
        planarconfig=planes,
        extrasamples=["unspecified"] * (len(bands) - 1) + ["unassalpha"],
        extratags=[(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))],
        metadata=None,
    )
    pair = Pair(photo, tmp_path / "warped.tif")
    np.testing.assert_array_equal(pair.missing, alpha == 0)
    values, axis = pair.sample[kind], pair.sample.get("class_axis")
    values = values[None] if axis is None else np.moveaxis(values, axis, 0)
    np.testing.assert_array_equal(values[..., 5:], bands[..., 5:])


def test_zarr_as_other_tools_write_and_name_it(photo, tmp_path):
    zarr = pytest.importorskip("zarr", reason="needs the dask extra")
    ids = rough_classes().astype("i2")
    ids[:, :5] = -9999
    group = zarr.open_group(tmp_path / "group.zarr", mode="w")
    group.create_array("0", data=ids).attrs["_FillValue"] = -9999
    flags = ["-o", f"{tmp_path}/out.zarr/", "--tile", 32]
    refused = run("refine", photo, tmp_path / "group.zarr", *flags, status=1)
    assert str(tmp_path / "group.zarr" / "0") in refused.output
    run("refine", photo, tmp_path / "group.zarr" / "0", *flags)
    result = zarr.open_array(tmp_path / "out.zarr", mode="r")
    np.testing.assert_array_equal(result[:] == float(result.attrs["nodata"]), ids == -9999)


def test_masks_with_two_values_besides_zero_are_asked_about(photo, tmp_path):
    with pytest.raises(ValueError, match="2 ids in one plane"):
        Pair(photo, save(tmp_path / "a.png", 1 + rough_classes().clip(0, 1)), Options("masks"))
    stack = np.stack([rough_classes() == n for n in (1, 2)]).astype("u1")
    stack[:, :, :3] = 255
    path = save(tmp_path / "masks.npy", stack)
    with pytest.raises(ValueError, match="nodata=255"):
        Pair(photo, path, Options("masks"))
    sample = Pair(photo, path, Options("masks", nodata=255)).sample
    np.testing.assert_array_equal(sample["masks"], stack == 1)


def test_the_manual_prints_every_threshold():
    page = Path(__file__).parents[2] / "docs/files.md"
    if not page.exists():
        pytest.skip("needs a checkout")
    printed = dict(re.findall(r"`([A-Z_]+)` ([\d.]*\d)", page.read_text("utf-8")))
    named = {name: value for name, value in vars(thresholds).items() if name.isupper()}
    assert {name: float(value) for name, value in printed.items()} == named


def numbered_cells(levels, side=4):
    """Each row of cells is shifted, so that it is no enlargement."""
    cells = np.resize(np.random.default_rng(0).permutation(levels), (18, 24)).astype("u1")
    rows = [np.roll(row.repeat(side), shift) for shift, row in enumerate(cells)]
    return np.repeat(rows, side, 0)


def test_texture_asks_about_the_levels_of_a_soft_mask_and_never_chooses(photo, tmp_path):
    ids = numbered_cells(np.arange(256), side=2)  # Too small to be areas.
    path = save(tmp_path / "ids.png", ids)
    with pytest.raises(ValueError, match=r"meet sharply.*kind='probs'.*kind='labels'"):
        Pair(photo, path)
    np.testing.assert_array_equal(Pair(path, path, Options("labels")).sample["labels"], ids)


@pytest.mark.parametrize("step", [1, 2], ids=["counted", "spread up to white"])
def test_many_ids_stay_ids_beside_a_few_specks(photo, tmp_path, step):
    ids = numbered_cells(np.arange(0, 125 * step, step))
    ids[0, :3] = np.arange(125, 128) * step
    assert Pair(photo, save(tmp_path / "ids.png", ids)).reading.kind == "labels"


@pytest.mark.parametrize("enlarged", [1, 4])
@pytest.mark.parametrize("peak", [255, 150])
def test_a_small_soft_mask_is_no_ids_however_rare_its_levels(tmp_path, peak, enlarged):
    rows, columns = np.mgrid[-1:1.1:18j, -1:1.3:24j]
    soft = np.rint(peak * np.exp(-2 * (rows**2 + columns**2))).astype("u1")
    path = save(tmp_path / "soft.png", soft.repeat(enlarged, 0).repeat(enlarged, 1))
    assert Pair(path, path).reading.scale == 255


def test_a_soft_mask_of_sixteen_greys_is_not_sixteen_classes(photo, tmp_path):
    assert Pair(photo, save(tmp_path / "a.png", soft_mask() // 16 * 17)).reading.soft_mask


def test_a_faint_mask_with_a_palette_is_asked_about(photo, tmp_path):
    path = save(tmp_path / "a.png", 255 - soft_mask(60), np.arange(255, -1, -1).repeat(3))
    with pytest.raises(ValueError, match="several scales"):
        Pair(photo, path)


@pytest.mark.parametrize("shape", [(21, 32, 64), (59, 32, 64), (21, 32, 32)])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("image", [(84, 126), (126, 84)])
def test_the_more_usual_grid_shows_the_class_axis(tmp_path, shape, axis, image):
    noise = np.random.default_rng(0).normal(size=shape)
    scores = np.moveaxis(40 * ndimage.gaussian_filter(noise, (0, 3, 3)), 0, axis)
    paths = save(tmp_path / "i.npy", np.zeros(image)), save(tmp_path / "z.npy", scores)
    assert Pair(*paths, Options("logits")).reading.class_axis == axis


def test_a_class_axis_that_only_the_texture_shows_is_asked_about(photo, tmp_path):
    scores = np.stack([cv2.resize(file_scenes.logits()[n % 3], (16, 12)) for n in range(16)], -1)
    path = save(tmp_path / "scores.npy", scores)  # (16, 16) and (12, 16) both fit the image.
    with pytest.raises(ValueError, match="class_axis=-1"):
        Pair(photo, path)


def test_a_pillow_palette_stands_for_its_greys(photo):
    picture = Image.fromarray(255 - soft_mask())
    picture.putpalette(np.arange(255, -1, -1, dtype="u1").repeat(3).tobytes())
    found = pydcrf.refine(load(photo), probs=picture)
    np.testing.assert_array_equal(found, pydcrf.refine(load(photo), probs=soft_mask()))


@pytest.mark.parametrize("void", [-1, 128])
def test_an_unusual_void_in_the_truth_is_named_with_its_flag(photo, tmp_path, void):
    truth = (true_classes() == 1) * np.int16(255 if void == 128 else 1)
    given = save(tmp_path / "given.npy", np.roll(truth, 2, 0))
    truth[:, :3] = void
    files = photo, given, save(tmp_path / "truth.npy", truth)
    assert f"--ignore {void}" in run("evaluate", *files, status=1).output
    run("evaluate", *files, "--ignore", void)


@pytest.mark.parametrize(("peak", "is_asked"), [(255, False), (150, False), (40, True)])
def test_a_gradient_so_slow_that_each_level_is_an_area(tmp_path, peak, is_asked):
    gradient = np.arange(peak + 1, dtype="u1").repeat(4)[None].repeat(8, 0)
    path = save(tmp_path / "a.png", gradient)
    with pytest.raises(ValueError, match="several scales") if is_asked else nullcontext():
        assert Pair(path, path).reading.soft_mask


def test_every_byte_may_be_an_id(photo, tmp_path):
    path = save(tmp_path / "ids.png", numbered_cells(np.arange(256)))
    assert Pair(photo, path).reading.kind == "labels"


def test_a_folder_of_soft_masks_does_not_erase_thin_classes(photo, tmp_path):
    ids = 2 * (rough_classes() == 1).astype("u1")
    ids[40] = 1
    usual = Pair(photo, save(tmp_path / "soft.png", soft_mask())).reading
    assert Pair(photo, save(tmp_path / "ids.png", ids), usual).reading.kind == "labels"


def test_the_logits_of_several_classes_may_all_be_positive(photo, tmp_path):
    assert Pair(photo, save(tmp_path / "z.npy", file_scenes.logits() + 4)).reading.kind == "logits"
