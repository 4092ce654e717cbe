"""Each kind of file gives the right classes, and gets its own form back."""

import cv2
import file_scenes
import numpy as np
import pytest
import tifffile
from file_scenes import load, rough_classes, save, true_classes
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

import pydcrf
from pydcrf.io import Options, Pair, read_image, read_sample, refine_file
from pydcrf.io.colours import class_palette

COLOURS = np.array([[0, 0, 0], [255, 128, 0], [10, 200, 250]], np.uint8)


@pytest.fixture
def photo(tmp_path):
    return save(tmp_path / "photo.png", file_scenes.photograph())


@pytest.fixture
def refined(photo, tmp_path):
    """Refine a prediction of the scene, and return the output's path."""

    def refine(prediction, suffix=None, image=photo, **options):
        out = tmp_path / f"out{suffix or prediction.suffix}"
        refine_file(image, prediction, out, file_scenes.PRESET, options=Options(**options))
        return out

    return refine


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".gif", ".tif"])
def test_palette_indices_are_the_ids_and_the_palette_is_kept(refined, tmp_path, suffix):
    ids = np.array([0, 7, 3], np.uint8)
    palette = np.random.default_rng(0).integers(0, 256, (8, 3))
    palette[3] = palette[7]
    path = save(tmp_path / f"mask{suffix}", ids[rough_classes()], palette, optimize=False)
    with Image.open(refined(path)) as out:
        assert np.array_equal(out, ids[true_classes()])
        assert out.getpalette()[:24] == palette.ravel().tolist()


def test_a_palette_keeps_its_transparency(refined, tmp_path):
    path = save(tmp_path / "mask.png", rough_classes(), COLOURS, transparency=0)
    with Image.open(refined(path)) as out:
        assert np.array_equal(np.array(out.convert("RGBA"))[..., 3] == 0, true_classes() == 0)


@pytest.mark.parametrize(
    ("suffix", "colours"),
    [
        *((suffix, COLOURS) for suffix in (".png", ".bmp", ".ppm", ".tif", ".webp")),
        (".png", np.array([[0, 0, 0, 0], [255, 0, 0, 128], [255, 0, 0, 255]], np.uint8)),
        (".png", np.array([[0, 0], [0, 255], [90, 255]], np.uint8)),
        (".png", np.array([[0] * 3, [1] * 3, [2] * 3], np.uint8)),
    ],
)
def test_each_colour_is_a_class(refined, tmp_path, suffix, colours):
    path = save(tmp_path / f"mask{suffix}", colours[rough_classes()], lossless=True)
    assert np.array_equal(load(refined(path)), colours[true_classes()])


@pytest.mark.parametrize("suffix", [".png", ".ppm", ".tif"])
def test_16_bit_colours_that_differ_in_the_low_byte_stay_apart(refined, tmp_path, suffix):
    colours = np.array([[0, 0, 1], [0, 0, 2], [40_000, 0, 1]], np.uint16)
    path = tmp_path / f"mask{suffix}"
    cv2.imwrite(str(path), colours[rough_classes()])
    out = cv2.imread(str(refined(path)), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(out, colours[true_classes()])


@pytest.mark.parametrize(
    ("suffix", "ids", "options"),
    [
        (".png", np.array([0, 1, 2], np.uint8), {}),
        (".png", np.array([0, 128, 255], np.uint8), {}),
        (".png", np.array([0, 85, 255], np.uint8), {}),
        (".png", np.array([0, 255, 255], np.uint8), {}),
        (".png", np.array([0, 200, 255], np.uint8), {}),
        (".png", np.array([False, True, True]), {}),
        (".png", np.array([0, 300, 65_535], np.uint16), {}),
        (".pgm", np.array([0, 4, 9], np.uint8), {}),
        (".tif", np.array([0, 300, 65_535], np.uint16), {}),
        (".tif", np.array([0, 300, 65_535], np.uint16), {"compression": "tiff_lzw"}),
        (".tif", np.array([False, True, True]), {"compression": "group4"}),
        (".tif", np.array([-1, 70_000, 5], np.int32), {}),
    ],
)
def test_grey_ids_keep_their_values_and_depth(refined, tmp_path, suffix, ids, options):
    out = load(refined(save(tmp_path / f"mask{suffix}", ids[rough_classes()], **options)))
    assert out.dtype == ids.dtype
    assert np.array_equal(out, ids[true_classes()])


@pytest.mark.parametrize("compression", [None, "group4", "tiff_lzw"])
def test_a_tiff_whose_zero_is_white_is_not_flipped(refined, tmp_path, compression):
    path = tmp_path / "mask.tif"
    if compression is None:
        tifffile.imwrite(path, rough_classes() > 0)
    else:
        save(path, rough_classes() == 0, compression=compression, tiffinfo={262: 0})
    assert np.array_equal(read_image(path), rough_classes() == 0)
    assert np.array_equal(tifffile.imread(refined(path)), true_classes() > 0)
    assert np.array_equal(load(refined(path)), true_classes() == 0)


def test_a_pgm_with_a_small_maximum_keeps_its_ids(refined, tmp_path):
    path = tmp_path / "mask.pgm"
    path.write_bytes(b"P5 64 48 2\n" + rough_classes().tobytes())
    assert np.array_equal(load(refined(path)), true_classes())


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(48, 64), (1, 48, 64), (48, 64, 1)])
def test_arrays_of_whole_numbers_are_labels(refined, tmp_path, dtype, shape):
    out = np.load(
        refined(save(tmp_path / "mask.npy", rough_classes().astype(dtype).reshape(shape)))
    )
    assert out.dtype == dtype
    assert np.array_equal(out, true_classes().reshape(shape))


def _outlined(ids):
    """VOC's style: 255 around every object."""
    return np.where(maximum_filter(ids, 3) != minimum_filter(ids, 3), 255, ids).astype(np.uint8)


@pytest.mark.parametrize("form", ["outline", "outline with a stray pixel", "VOC palette"])
def test_plain_void_is_filled_unless_ignore_says_otherwise(refined, photo, tmp_path, form):
    ids, palette = _outlined(np.array([0, 15, 7], np.uint8)[rough_classes()]), None
    if form == "VOC palette":
        ids, palette = np.array([0, 15, 255], np.uint8)[rough_classes()], class_palette()[:, :3]
    ids[0, 0] = 230 if "stray" in form else 0
    path = save(tmp_path / "mask.png", ids, palette)
    assert "255 as unknown" in str(Pair(photo, path).reading)
    assert 255 not in load(refined(path))
    assert read_sample(photo, path, Options(ignore="none"))["ignore"] is None
    assert 15 not in load(refined(path, ignore=15))


@pytest.mark.parametrize("greys", [(0, 15, 255), (0, 255, 255), (0, 255, 100), (3, 255, 0)])
@pytest.mark.parametrize("stray", [None, 1, 7, 254])
def test_255_is_otherwise_a_class_whatever_a_stray_pixel_says(refined, tmp_path, greys, stray):
    greys = np.array(greys, np.uint8)
    ids = greys[rough_classes()]
    ids[1, 1] = stray or ids[1, 1]
    assert np.array_equal(load(refined(save(tmp_path / "mask.png", ids))), greys[true_classes()])


@pytest.mark.parametrize("palette", [None, class_palette()[:, :3]])
def test_thin_lines_of_255_are_no_outline(photo, tmp_path, palette):
    vessels = np.where(_outlined(rough_classes()) == 255, 255, 0).astype(np.uint8)
    vessels[0, :3] = 7
    assert read_sample(photo, save(tmp_path / "mask.png", vessels, palette))["ignore"] is None


@pytest.mark.parametrize("ignore", ["#FF8000", "255, 128, 0", (255, 128, 0)])
@pytest.mark.parametrize("paletted", [False, True])
def test_an_ignored_colour_is_matched_through_a_palette_too(photo, tmp_path, ignore, paletted):
    classes = rough_classes()
    if paletted:
        classes[10:14, 10:14] = 3  # A second entry of the same colour.
        path = save(tmp_path / "mask.png", classes, COLOURS[[0, 1, 2, 1]])
    else:
        path = save(tmp_path / "mask.png", COLOURS[classes])
    sample = read_sample(photo, path, Options(ignore=ignore))
    assert np.array_equal(sample["labels"] == sample["ignore"], rough_classes() == 1)


@pytest.mark.parametrize("ignore", ["transparent", "black", 0])
def test_scribbles_on_a_clear_layer_fill_the_image(photo, tmp_path, ignore):
    colours = np.array([[0, 0, 255, 255], [255, 0, 0, 255], [0, 255, 0, 255]], np.uint8)
    layer = np.zeros((*file_scenes.SHAPE, 4), np.uint8)
    layer[3::7] = colours[true_classes()[3::7]]
    out = tmp_path / "out.png"
    refine_file(photo, save(tmp_path / "s.png", layer), out, options=Options(ignore=ignore))
    assert np.array_equal(load(out), colours[true_classes()])


def _once_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels)[1], cv2.IMREAD_UNCHANGED)


def _resized_mask():
    mask = (rough_classes()[::2, ::2] == 1).astype(np.uint8) * 255
    return cv2.resize(mask, file_scenes.SHAPE[::-1])


@pytest.mark.parametrize(
    ("name", "pixels", "palette"),
    [
        ("soft.png", file_scenes.soft_mask(), None),
        ("soft.png", file_scenes.soft_mask(65_535), None),
        ("soft.png", np.dstack([file_scenes.soft_mask()] * 3), None),
        ("soft.png", 255 - file_scenes.soft_mask(), np.arange(255, -1, -1).repeat(3)),
        ("small.png", file_scenes.soft_mask()[::2, ::2], None),
        ("blocks.png", file_scenes.soft_mask()[::2, ::2].repeat(3, axis=0).repeat(3, axis=1), None),
        ("once-jpeg.png", _once_jpeg((rough_classes() == 1).astype(np.uint8) * 255), None),
        ("resized.png", _resized_mask(), None),
        ("mask.jpg", (rough_classes() == 1).astype(np.uint8) * 255, None),
        ("mask.jpg", np.dstack([(rough_classes() == 1).astype(np.uint8) * 255] * 3), None),
    ],
)
def test_a_soft_mask_is_the_probability_of_the_foreground(
    refined, photo, tmp_path, name, pixels, palette
):
    path = save(tmp_path / name, pixels, palette)
    with Image.open(path) as picture:
        greys = np.array(picture if pixels.dtype == np.uint16 else picture.convert("L"))
    probs = greys / np.iinfo(greys.dtype).max
    expected = pydcrf.refine(file_scenes.photograph(), probs=probs, params=file_scenes.PRESET)
    assert "soft mask" in str(Pair(photo, path).reading)
    assert np.array_equal(load(refined(path, ".png")), expected * 255)


def test_many_instances_are_not_a_soft_mask(photo, tmp_path):
    cells = np.arange(192, dtype=np.uint8).reshape(12, 16).repeat(4, axis=0).repeat(4, axis=1)
    assert np.array_equal(read_sample(photo, save(tmp_path / "a.png", cells))["labels"], cells)
    colours = np.random.default_rng(0).integers(0, 256, (192, 3), np.uint8)
    sample = read_sample(photo, save(tmp_path / "b.png", colours[cells]))
    assert len(np.unique(sample["labels"])) == 192


@pytest.mark.parametrize("method", [cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4])
@pytest.mark.parametrize("factor", [0.5, 0.7, 1.3])
def test_smoothed_colour_labels_are_refused(photo, tmp_path, method, factor):
    source = cv2.resize(COLOURS[rough_classes()], None, fx=factor, fy=factor, interpolation=0)
    path = save(tmp_path / "mask.png", cv2.resize(source, (64, 48), interpolation=method))
    with pytest.raises(ValueError, match="resized with smoothing"):
        Pair(photo, path)


@pytest.mark.parametrize(
    "pixels",
    [COLOURS[rough_classes()], rough_classes() * 7, np.array([0, 128, 255], "u1")[rough_classes()]],
)
def test_labels_saved_as_jpeg_are_refused(photo, tmp_path, pixels):
    large = pixels.repeat(4, axis=0).repeat(4, axis=1)
    with pytest.raises(ValueError, match="JPEG"):
        Pair(photo, save(tmp_path / "mask.jpg", large))


def test_smoothed_ids_with_void_are_not_a_soft_mask(photo, tmp_path):
    ids = np.array([3, 4, 5], np.uint8)[rough_classes()]
    ids[:, :3] = 255
    path = save(tmp_path / "mask.png", cv2.resize(ids, None, fx=7, fy=7, interpolation=2))
    with pytest.raises(ValueError, match=r"resized with smoothing.*kind='probs'"):
        Pair(photo, path)


@pytest.mark.parametrize("factor", [1.5, 2, 4])
def test_smoothed_ids_of_one_object_are_not_many_classes(photo, tmp_path, factor):
    ids = cv2.circle(np.zeros((48, 64), np.uint8), (30, 22), 15, 15, cv2.FILLED)
    path = save(tmp_path / "mask.png", cv2.resize(ids, None, fx=factor, fy=factor))
    with pytest.raises(ValueError, match="resizing has blurred"):
        Pair(photo, path)


def _save_scores(path, scores):
    if path.suffix == ".npz":
        np.savez(path, scores)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, scores, photometric="minisblack")
    else:
        np.save(path, scores)
    return path


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".tif"])
@pytest.mark.parametrize("kind", ["logits", "probs"])
@pytest.mark.parametrize("arrangement", ["first", "last", "batch first", "batch last"])
@pytest.mark.parametrize("stride", [1, 4])
def test_scores_in_any_arrangement(refined, tmp_path, suffix, kind, arrangement, stride):
    scores = (file_scenes.logits() if kind == "logits" else file_scenes.probabilities())[
        :, ::stride, ::stride
    ]
    stored = np.moveaxis(scores, 0, -1) if "last" in arrangement else scores
    path = _save_scores(tmp_path / f"s{suffix}", stored[None] if "batch" in arrangement else stored)
    expected = pydcrf.refine(file_scenes.photograph(), **{kind: scores}, params=file_scenes.PRESET)
    assert np.array_equal(load(refined(path, ".png")), expected)


def test_scores_give_visible_classes_or_probabilities(refined, tmp_path):
    path = save(
        tmp_path / "scores.npy", np.moveaxis(file_scenes.logits(), 0, -1).astype(np.float16)
    )
    with Image.open(refined(path, ".png")) as out:
        assert out.getpalette()[:9] == [0, 0, 0, 128, 0, 0, 0, 128, 0]
    probs = np.load(refined(path))
    assert probs.dtype == np.float32
    assert np.allclose(probs.sum(axis=-1), 1, atol=1e-5)
    assert np.array_equal(probs.argmax(axis=-1), true_classes())


def test_more_than_256_classes_give_16_bits(refined, tmp_path):
    scores = np.full((300, *file_scenes.SHAPE), -20, np.float32)
    scores[[0, 100, 299]] = file_scenes.logits()
    out = load(refined(save(tmp_path / "scores.npy", scores), ".png"))
    assert out.dtype == np.uint16
    assert np.array_equal(out, np.array([0, 100, 299])[true_classes()])


def test_a_class_axis_in_doubt_names_the_flag_that_settles_it(photo, tmp_path):
    path = save(tmp_path / "s.npy", np.random.default_rng(0).normal(size=(1, 12, 12, 16)))
    with pytest.raises(ValueError, match=r"class_axis=-1.*class_axis=1"):
        Pair(photo, path)
    assert read_sample(photo, path, Options(class_axis=1))["class_axis"] == 0
    assert read_sample(photo, path, Options(class_axis=3))["class_axis"] == 2


def test_kind_overrides_the_values(photo, tmp_path):
    path = save(tmp_path / "s.npy", file_scenes.logits() / 10)
    with pytest.raises(ValueError, match=r"faint logits.*kind='probs'.*kind='logits'"):
        read_sample(photo, path)
    assert "logits" in read_sample(photo, path, Options(kind="logits"))


def test_an_archive_with_several_arrays(photo, tmp_path):
    np.savez(tmp_path / "named.npz", logits=file_scenes.logits(), size=[48, 64])
    assert np.array_equal(
        read_sample(photo, tmp_path / "named.npz")["logits"], file_scenes.logits()
    )
    np.savez(tmp_path / "unnamed.npz", a=file_scenes.logits(), b=file_scenes.logits())
    with pytest.raises(ValueError, match=r"\['a', 'b'\]"):
        Pair(photo, tmp_path / "unnamed.npz")


def test_pickles_are_never_loaded(photo, tmp_path):
    path = save(tmp_path / "s.npy", np.array({"logits": file_scenes.logits()}))
    with pytest.raises(ValueError, match="pickles are never loaded"):
        Pair(photo, path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".npy", ".gif", ".ppm"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    path = save(
        tmp_path / f"cut{suffix}", np.random.default_rng(0).integers(0, 256, (64, 64), "u1")
    )
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"cannot read .*cut\{suffix}"):
        read_image(path)


def test_pillows_size_limit_is_kept_and_explained(photo, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ValueError, match=r"tile=.*MAX_IMAGE_PIXELS"):
        read_image(photo)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("CMYK", "a.tif"), ("RGBA", "a.png"), ("RGBA", "a.tif"), ("P", "a.png"), ("P", "a.tif")],
)
def test_a_photograph_is_read_as_displayed(tmp_path, mode, name):
    picture = Image.fromarray(file_scenes.photograph())
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), file_scenes.photograph())


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.fromarray(file_scenes.photograph()).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    assert np.abs(read_image(tmp_path / "a.jpg") - file_scenes.photograph().astype(int)).max() <= 3


def test_what_transparency_hides_is_not_seen(tmp_path):
    pixels = np.array([[[9, 9, 9, 0], [9, 9, 9, 255], [0, 0, 0, 51]]], np.uint8)
    assert read_image(save(tmp_path / "a.png", pixels))[0, :, 0].tolist() == [255, 9, 204]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
def test_a_16_bit_photograph_keeps_its_low_bits(refined, tmp_path, suffix, grey):
    pixels = file_scenes.photograph().astype(np.uint16) + 1024
    pixels = pixels[..., 1] if grey else pixels
    image = tmp_path / f"deep{suffix}"
    cv2.imwrite(str(image), pixels if grey else pixels[..., ::-1])
    assert np.array_equal(read_image(image), pixels)
    out = refined(save(tmp_path / "mask.png", rough_classes()), image=image)
    assert np.array_equal(load(out), true_classes())


@pytest.mark.parametrize("name", ["turned.png", "turned.tif", "turned.jpg"])
def test_exif_rotation(refined, tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = np.rot90(file_scenes.photograph())
    image = save(tmp_path / name, stored, exif=exif, **({"quality": 100} if "jpg" in name else {}))
    assert np.median(np.abs(read_image(image) - file_scenes.photograph().astype(int))) <= 1
    assert load(refined(save(tmp_path / "m.png", rough_classes()), image=image)).shape == (48, 64)
    for prediction in (
        save(tmp_path / "m.png", np.rot90(rough_classes())),
        save(tmp_path / "s.npy", np.rot90(file_scenes.logits(), axes=(1, 2))[:, ::4, ::4]),
    ):
        with pytest.raises(ValueError, match=r"EXIF.*unrotated"):
            Pair(image, prediction)


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_image_of_many_bands(refined, tmp_path, channels_first):
    bands = np.dstack([file_scenes.photograph()] * 2)
    image = tmp_path / "bands.tif"
    tifffile.imwrite(image, np.moveaxis(bands, -1, 0) if channels_first else bands)
    for prediction in (
        save(tmp_path / "m.png", rough_classes()),
        save(tmp_path / "s.npy", file_scenes.logits()),
    ):
        assert np.array_equal(load(refined(prediction, ".png", image)), true_classes())


def test_an_output_that_is_an_input_is_refused_under_any_name(photo, tmp_path):
    mask = save(tmp_path / "mask.png", rough_classes())
    (tmp_path / "link.png").symlink_to(mask)
    for out in (mask, photo, tmp_path / "link.png"):
        with pytest.raises(ValueError, match="also an input"):
            refine_file(photo, mask, out)
    with pytest.raises(ValueError, match="also an input"):
        refine_file(photo, mask, tmp_path / "out.png", preview=photo)
    assert np.array_equal(load(mask), rough_classes())


def test_jpeg_output_is_refused_before_anything_is_read(tmp_path):
    with pytest.raises(ValueError, match="JPEG"):
        refine_file("missing.png", "missing.npy", tmp_path / "out.JPG")


def test_a_failed_write_leaves_the_older_output(refined, tmp_path):
    older = save(tmp_path / "out.png", true_classes())
    with pytest.raises(ValueError, match="do not fit"):
        refined(save(tmp_path / "mask.npy", rough_classes().astype(int) - 1), ".png")
    assert np.array_equal(load(older), true_classes())
    assert {path.name for path in tmp_path.iterdir()} == {"photo.png", "mask.npy", "out.png"}


@pytest.mark.parametrize("factor", [1.9, 2, 3.7, 8])
def test_enlarging_by_nearest_neighbour_keeps_the_reading(tmp_path, factor):
    rows, columns = np.mgrid[-1:1:30j, -1:1.2:40j]
    soft = np.rint(255 * np.exp(-3 * (rows**2 + columns**2))).astype(np.uint8)
    many_ids = np.random.default_rng(0).permutation(100).reshape(10, 10).repeat(3, 0).repeat(4, 1)
    grid = np.arange(100).reshape(10, 10).repeat(3, 0).repeat(4, 1)
    for small, kind in (soft, "probs"), (many_ids, "labels"), (grid, "labels"):
        large = cv2.resize(small.astype(np.uint8), None, None, factor, factor, cv2.INTER_NEAREST)
        path = save(tmp_path / "mask.png", large)
        assert Pair(path, path).reading.kind == kind
