"""Georeferenced rasters, as GDAL writes them and as it reads the outputs."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_scenes import (
    load,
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

from pydcrf.io import Options, Pair, read_image

rasterio = pytest.importorskip("rasterio", reason="needs the geo extra")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.moveaxis(photograph(), -1, 0)
GRID = rasterio.Affine(10, 0, 5e5, 0, -10, 41e5)
WORLD = "10\n0\n0\n-10\n500005\n4099995\n"


def gdal(name, bands, then=None, **options):
    bands = bands.reshape(-1, *bands.shape[-2:])
    profile = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=bands.dtype)
    profile |= {"driver": "GTiff", "crs": "EPSG:32633", "transform": GRID, **options}
    Path(name).parent.mkdir(exist_ok=True)
    with rasterio.open(name, "w", **profile) as file:
        file.write(bands)
        if then:
            then(file)
    return name


def bands_of(path, **options):
    with rasterio.open(path) as file:
        return file.read(**options)


def by_world_file(name, world):
    Path(world).write_text(WORLD)
    return save(Path(name), photograph())


def by_control_points():
    corners = [(0, 0, 10.0, 50.0), (0, 64, 10.1, 50.0), (48, 0, 10.0, 49.9)]
    points = [rasterio.control.GroundControlPoint(*corner) for corner in corners]
    return gdal("i.tif", BANDS, transform=None, crs="EPSG:4326", gcps=points)


def by_sensor_model():
    terms = {f"{a}_{b}_coeff": [1.0] + [0.5] * 19 for a in ("line", "samp") for b in ("num", "den")}
    for name in "height", "lat", "long", "line", "samp":
        terms |= {f"{name}_off": 1.0, f"{name}_scale": 2.0}
    model = rasterio.rpc.RPC(**terms, err_bias=1.0, err_rand=1.0)
    return gdal("i.tif", BANDS, transform=None, crs=None, rpcs=model)


def with_accent():
    text = rasterio.CRS.from_string("+proj=tmerc +lon_0=3.1 +ellps=GRS80").to_wkt()
    return gdal("i.tif", BANDS, crs=rasterio.CRS.from_wkt(text.replace("unknown", "Réseau", 2)))


PLACED = {
    "tfw": lambda: by_world_file("i.tif", "i.tfw"),
    "upper case": lambda: by_world_file("I.TIF", "I.TFW"),
    "pgw": lambda: by_world_file("i.png", "i.pgw"),
    "wld": lambda: by_world_file("i.bmp", "i.wld"),
    "aux.xml": lambda: gdal("i.tif", BANDS, crs="+proj=eqearth +lon_0=20"),
    "baseline": lambda: gdal("i.tif", BANDS, profile="baseline"),
    "png with aux.xml": lambda: gdal("i.png", BANDS, driver="PNG"),
    "btf": lambda: gdal("i.btf", BANDS, bigtiff="yes", interleave="band"),
    "rotated": lambda: gdal("i.tif", BANDS, transform=rasterio.Affine(8, 6, 5e5, 6, -8, 41e5)),
    "control points": by_control_points,
    "sensor model": by_sensor_model,
    "accent": with_accent,
}


@pytest.mark.parametrize(
    ("form", "out"),
    [
        *((form, "out.tif") for form in PLACED),
        *((form, "out.png") for form in ("pgw", "control points", "sensor model", "accent")),
    ],
)
def test_the_output_lies_where_the_image_does(refine, form, out):
    image = PLACED[form]()
    refine(image, save(Path("p.npy"), probabilities()), out=out)
    assert position(out) == position(image) != position("photo.png")
    assert_array_equal(bands_of(out)[0], true_classes())
    assert not list(Path().glob(".partial*"))


@pytest.mark.parametrize("form", ["tfw", "pgw", "btf"])
def test_without_rasterio_a_position_is_never_dropped(refine, monkeypatch, form):
    image = PLACED[form]()
    monkeypatch.setitem(sys.modules, "rasterio", None)
    scores = save(Path("p.npy"), probabilities())
    assert "pip install rasterio" in refine(image, scores, status=1)
    plain = refine(save(Path("plain.tif"), photograph()), scores)
    assert_array_equal(tifffile.imread(plain), true_classes())


def test_a_world_file_of_another_place_is_refused(refine):
    Path("p.pgw").write_text(WORLD.replace("500005", "900005"))
    paths = gdal("i.tif", BANDS), save(Path("p.png"), rough_classes())
    assert "--extent image" in refine(*paths, status=1)


def test_resume_notices_a_changed_sidecar(folder):
    line = (
        "refine",
        PLACED["tfw"](),
        save(Path("p.npy"), probabilities()),
        "-o",
        "o.tif",
        "--resume",
    )
    run(*line)
    Path("i.tfw").write_text(WORLD.replace("500005", "600005"))
    run(*line)
    assert position("o.tif") == position("i.tif")


@pytest.mark.parametrize(("scale", "offset", "dtype"), [(1 / 200, 0, "u1"), (1e-4, 0.5, "i2")])
@pytest.mark.parametrize("classes", [slice(1, 2), slice(None)])
def test_scale_and_offset_are_applied(refine, scale, offset, dtype, classes):
    stored = np.rint((probabilities()[classes] - offset) / scale).astype(dtype)
    wanted = stored * scale + offset
    stored[:, :3] = 255

    def tag(file):
        file.scales, file.offsets = [scale] * file.count, [offset] * file.count

    scores = gdal("p.tif", stored, tag, nodata=255)
    found = bands_of(refine(gdal("i.tif", BANDS), scores, "--iterations", 0, "--output", "probs"))
    assert_allclose(found[:, 3:], wanted[:, 3:], atol=0.01)
    assert np.isnan(found[:, :3]).all()


def test_a_flag_overrides_the_scale_tag(folder):
    scores = gdal("p.tif", soft_mask(100), lambda file: setattr(file, "scales", [7]))
    assert_allclose(
        Pair("photo.png", scores, Options(scale=100)).sample["probs"], soft_mask(100) / 100
    )
    assert_array_equal(read_image(scores), soft_mask(100) * 7.0)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}], ids=["placed", "plain"])
def test_a_colour_table_is_kept(refine, dtype, place):
    ids = np.array([0, 7, 200 if dtype == "u1" else 3000], dtype)
    table = dict(
        zip(ids.tolist(), [(0, 0, 0, 255), (255, 0, 0, 255), (9, 200, 9, 255)], strict=True)
    )
    labels = gdal("p.tif", ids[rough_classes()], lambda f: f.write_colormap(1, table), **place)
    with rasterio.open(refine("photo.png", labels)) as out:
        assert table.items() <= out.colormap(1).items()
        assert_array_equal(out.read(1), ids[true_classes()])


@pytest.mark.parametrize("is_internal", [True, False])
def test_a_mask_band_marks_the_data(refine, is_internal):
    valid = np.indices((48, 64))[0] >= 3
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal):
        image = gdal("i.tif", BANDS, lambda file: file.write_mask(valid))
    out = refine(image, save(Path("p.npy"), probabilities()))
    assert_array_equal(bands_of(out, masked=True).mask[0], ~valid)


@pytest.mark.parametrize("image", ["photo.png", "i.tif"])
def test_nothing_of_an_older_output_stays(refine, image):
    gdal("i.tif", BANDS)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        older = {
            "crs": "+proj=eqearth",
            "transform": rasterio.Affine(2, 0, 7, 0, -2, 9),
            "tfw": "yes",
        }
        gdal("out.tif", true_classes()[::-1], lambda f: f.write_mask(true_classes() > 0), **older)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open("out.tif", "r+") as file:
        file.build_overviews([2])
    assert len(list(Path().glob("out.*"))) > 4
    refine(image, save(Path("p.npy"), probabilities()))
    assert [path.name for path in Path().glob("out.*")] == ["out.tif"]
    assert position("out.tif") == position(image)


def test_an_inputs_world_file_outlives_an_output_of_its_stem(refine):
    image, scores = PLACED["tfw"](), save(Path("p.npy"), probabilities())
    for _ in range(2):
        refine(image, scores, out="i.tiff")
    assert Path("i.tfw").read_text() == WORLD


@pytest.mark.parametrize("is_hard", [False, True])
def test_four_classes_that_gdal_calls_rgba(refine, is_hard):
    probs = np.rint(probabilities()) if is_hard else probabilities()
    bands = np.rint(255 * np.pad(probs, ((0, 1), (0, 0), (0, 0)))).astype("u1")
    found = bands_of(refine(gdal("i.tif", BANDS), gdal("p.tif", bands), "--iterations", 0))
    assert_array_equal(found, rough_classes()[None])
    Path("out.tif").unlink()
    bands[0] //= 2  # Now nothing proves it.
    assert "--kind probs" in refine("i.tif", gdal("p.tif", bands), status=1)
    found = bands_of(refine("i.tif", "p.tif", "--kind", "probs", "--iterations", 0))
    assert_array_equal(found, rough_classes()[None])


@pytest.mark.parametrize(("white", "nodata"), [(1, 0), (255, 0), (255, 255)])
def test_a_no_data_value_that_leaves_one_class_is_asked_about(refine, white, nodata):
    mask = gdal("p.tif", (rough_classes() == 1) * np.uint8(white), nodata=nodata)
    assert "--nodata none" in refine("photo.png", mask, status=1)
    found = bands_of(refine("photo.png", mask, "--nodata", "none"))
    assert_array_equal(found[0], (true_classes() == 1) * white)


def test_the_image_or_the_folder_confirms_that_no_data_value(refine):
    inside = rough_classes() == 1
    mask = gdal("masks/a.tif", inside.astype("u1"), nodata=0)
    assert_array_equal(bands_of(refine(gdal("i.tif", BANDS * inside, nodata=0), mask))[0], inside)
    gdal("masks/b.tif", rough_classes(), nodata=0)
    gdal("images/a.tif", BANDS), gdal("images/b.tif", BANDS)
    assert_array_equal(bands_of(refine("images", "masks", out="out") + "/a.tif")[0], inside)


@pytest.mark.parametrize("dtype", ["i8", "u8", "i2", "f4"])
def test_ids_keep_their_dtype(refine, dtype):
    tifffile.imwrite("plain.tif", rough_classes().astype(dtype), compression="zlib")
    for labels in "plain.tif", gdal("placed.tif", rough_classes().astype(dtype)):
        found = bands_of(refine("photo.png", labels))
        assert found.dtype == dtype and np.array_equal(found[0], true_classes())


def test_one_bit_stays_one_bit(refine):
    out = refine("photo.png", gdal("p.tif", (rough_classes() == 1).astype("u1"), nbits=1))
    assert tifffile.imread(out).dtype == bool
    assert_array_equal(bands_of(out)[0], true_classes() == 1)


def test_colours_with_alpha_are_kept(refine):
    colours = np.array([[0, 0, 0, 0], [255, 0, 0, 255], [9, 99, 9, 255]], "u1")
    labels = gdal("p.tif", np.moveaxis(colours[rough_classes()], -1, 0))
    assert_array_equal(load(refine("photo.png", labels)), colours[true_classes()])
