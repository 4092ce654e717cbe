"""Damaged inputs are refused, and status 0 means a whole output whatever the disk did."""

import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_scenes import load, need_rasterio, probabilities, rough_classes, run, save, true_classes
from numpy.testing import assert_array_equal

from pydcrf._base.recipes import LOG_NAME
from pydcrf.io import read_image
from pydcrf.io.formats import write_raster
from pydcrf.io.formats.raster import Raster

pytestmark = pytest.mark.usefixtures("folder")
NOISE = np.random.default_rng(0).integers(0, 256, (6, 64, 64), np.uint8)
LIBRARIES = {"nii": "nibabel", "nrrd": "SimpleITK", "mha": "SimpleITK"}


def written(name, pixels=NOISE, **options):
    if library := LIBRARIES.get(name.split(".")[1]):
        pytest.importorskip(library, reason="needs the nifti and itk extras")
    if name.endswith(".tif"):
        tifffile.imwrite(name, pixels, **options)
    elif name.endswith((".png", ".jpg")):
        save(Path(name), np.dstack(pixels[:3]))
    else:
        write_raster(name, Raster(pixels, header="image"))
    assert read_image(name).size
    return Path(name)


@pytest.mark.parametrize("share", [0.3, 0.5, 0.7, 0.95])
@pytest.mark.parametrize("tail", ["cut", "zeros"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("a.png", "a.jpg", "a.npz", "a.nii.gz", "a.nrrd", "a.mha")),
        ("a.tif", {"compression": "zlib"}),
        ("a.tif", {"compression": "zlib", "metadata": None}),
        ("a.tif", {"compression": "zlib", "ome": True}),
        ("a.tif", {"imagej": True}),
    ],
)
def test_a_file_that_lost_its_end_is_refused(name, options, tail, share):
    path = written(name, **options)
    whole = path.read_bytes()
    kept = whole[: int(share * len(whole))]
    path.write_bytes(kept if tail == "cut" else kept.ljust(len(whole), b"\0"))
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        read_image(name)


@pytest.mark.parametrize("name", ["a.png", "a.npz", "a.nii.gz", "a.nrrd", "a.mha"])
def test_a_flipped_bit_fails_the_checksum(name):
    content = bytearray(written(name).read_bytes())
    content[len(content) * 2 // 3] ^= 16
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        read_image(name)


def test_a_header_that_promises_more_than_the_file_holds():
    content = bytearray(written("a.nii").read_bytes())
    content[42:48] = struct.pack("=3h", 30_000, 30_000, 30_000)
    Path("a.nii.gz").write_bytes(gzip.compress(content))
    with pytest.raises(ValueError, match="header is wrong about the shape"):
        read_image("a.nii.gz")


SHORT_WRITES = """
import resource, sys
from dataclasses import replace
from pathlib import Path
import numpy as np
from pydcrf.io.formats import read_raster, write_raster

place = read_raster("photo.png", "image").place
for name in sys.argv[1:]:
    raster = read_raster("ids.npy", "image")
    raster = replace(raster, header="ids" if "npz" in name else None)
    raster = replace(raster, place=place if "geo" in name else None)
    write_raster(name, raster)
    older = Path(name).read_bytes()
    for most in len(older) // 2, len(older) - 9:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, -1))
        try:
            write_raster(name, raster)
            sys.exit(f"{name} was taken for whole")
        except OSError as error:
            assert name in str(error), error
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert Path(name).read_bytes() == older, name
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_short_write_fails_and_keeps_the_older_output():
    need_rasterio(), written("a.nii"), written("a.mha")
    save(Path("ids.npy"), NOISE[0])
    Path("photo.pgw").write_text("1\n0\n0\n-1\n5\n5\n")
    suffixes = ["png", "bmp", "gif", "webp", "pgm", "tif", "geo.tif", "npy", "npz", "nii", "nii.gz"]
    suffixes += ["nrrd", "mha"]
    line = [sys.executable, "-c", SHORT_WRITES, *(f"out.{suffix}" for suffix in suffixes)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-600:]
    assert not list(Path().glob(".partial*"))


def make_folders():
    for name in "abc":
        save(Path(f"images/{name}.png"), load("photo.png"))
        save(Path(f"masks/{name}.png"), rough_classes())


def test_a_read_only_output_is_refused():
    older = save(Path("out.png"), rough_classes())
    older.chmod(0o444)
    result = run("refine", "photo.png", save(Path("p.npy"), probabilities()), "-o", older, status=1)
    assert "out.png: it is read-only" in result.stderr
    assert_array_equal(load(older), rough_classes())


def forbid(monkeypatch, name):
    """As for another user's file, which the owner of these tests could always write."""
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: access(path, mode) and Path(path).name != name
    )


def test_a_read_only_folder_is_reported_once(monkeypatch):
    make_folders()
    forbid(monkeypatch, "out")
    assert run("refine", "images", "masks", "-o", "out", status=1).stderr.count("read-only") == 1


def test_another_users_log_neither_stops_a_run_nor_its_resuming(monkeypatch):
    make_folders()
    Path("out").mkdir()
    Path("out", LOG_NAME).write_text("theirs")
    forbid(monkeypatch, LOG_NAME)
    run("refine", "images", "masks", "-o", "out")
    assert "3 skipped" in run("refine", "images", "masks", "-o", "out", "--resume").stdout
    assert Path("out", LOG_NAME).read_text() == "theirs"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
@pytest.mark.parametrize("control", ["\x1b]0;title\x07", "\r", "\n", "\x9b2J"])
def test_control_characters_in_a_name_are_spelled_out(control):
    make_folders()
    save(Path(f"images/odd{control}.png"), load("photo.png"))
    Path(f"masks/odd{control}.png").write_text("no picture")
    for paths, status in [(("images", "masks"), 1), (("photo.png", f"gone{control}.png"), 2)]:
        error = run("refine", *paths, "-o", "out", status=status).stderr
        assert error.endswith("\n") and error[:-1].isprintable()


@pytest.mark.parametrize("header", ["imagej", "ome"])
@pytest.mark.parametrize("output", ["labels", "probs"])
@pytest.mark.parametrize("prediction", ["scores", "plain TIFF"])
def test_a_flat_image_passes_on_its_pixel_size(refine, header, output, prediction):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25} if header == "ome" else {"unit": "um"}
    grey = load("photo.png")[..., 1].astype("u2")
    tifffile.imwrite("i.tif", grey, resolution=(2, 4), metadata=sizes, **{header: True})
    tifffile.imwrite("p.tif", rough_classes().astype("i8"))
    given = save(Path("p.npy"), probabilities()) if prediction == "scores" else "p.tif"
    with tifffile.TiffFile(refine("i.tif", given, "--output", output)) as out:
        found = out.asarray()
        if out.is_ome:
            assert 'PhysicalSizeX="0.5"' in out.ome_metadata
            assert 'PhysicalSizeY="0.25"' in out.ome_metadata
        else:
            assert (out.imagej_metadata["unit"], out.pages.first.resolution) == ("um", (2, 4))
    assert_array_equal(found.argmax(0) if output == "probs" else found, true_classes())


@pytest.mark.parametrize("scene", [NOISE[0], NOISE])
def test_ome_scenes_are_not_depth(scene):
    for name, accepted in ("second", False), ("label image", True):
        with tifffile.TiffWriter("a.ome.tif") as file:
            file.write(scene), file.write(scene, metadata={"Name": name})
        if accepted:
            assert_array_equal(read_image("a.ome.tif"), scene)
        else:
            with pytest.raises(ValueError, match="holds 2 scenes"):
                read_image("a.ome.tif")


def test_a_16_bit_palette_is_kept(refine):
    table = np.random.default_rng(0).integers(0, 256, (3, 65_536), "u2") * 257
    ids = np.array([0, 300, 9000], "u2")
    tifffile.imwrite("p.tif", ids[rough_classes()], photometric="palette", colormap=table)
    with tifffile.TiffFile(refine("photo.png", "p.tif")) as out:
        assert_array_equal(out.pages.first.colormap, table)
        assert_array_equal(out.asarray(), ids[true_classes()])


@pytest.mark.parametrize("slices", [3, 7])
def test_the_classes_of_one_picture_are_no_foreground_of_a_stack(refine, slices):
    stack = np.moveaxis(load("photo.png"), -1, 0)[np.arange(slices) % 3]
    tifffile.imwrite("i.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    assert "--channel-axis 0" in refine("i.tif", save(Path("p.npy"), probabilities()), status=1)
    out = refine("i.tif", "p.npy", "--channel-axis", 0)
    assert_array_equal(tifffile.imread(out), true_classes())


@pytest.mark.parametrize(
    ("version", "fill", "attributes"),
    [
        (2, -9999, {"_ARRAY_DIMENSIONS": ["y", "x"]}),
        (3, 0, {"_FillValue": "AAAAAICHw8A="}),
        (3, 0, {"missing_value": -9999}),
    ],
)
def test_no_data_as_xarray_stores_it(version, fill, attributes):
    zarr = pytest.importorskip("zarr", reason="needs the dask extra")
    pixels = load("photo.png")[..., 1].astype("f4")
    pixels[:3] = -9999
    stored = {"zarr_format": version, "fill_value": fill, "attributes": attributes}
    zarr.create_array("i.zarr", data=pixels, **stored)
    run("refine", "i.zarr", save(Path("p.npy"), probabilities()), "-o", "out.tif", "--tile", 40)
    assert_array_equal(tifffile.imread("out.tif") == 255, pixels < 0)


def test_nothing_needs_opencv(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.delitem(sys.modules, "pydcrf.preview", raising=False)
    colours = np.array([[0, 0, 1], [0, 0, 2], [40_000, 0, 1]], np.uint16)[rough_classes()]
    Path("p.ppm").write_bytes(b"P6 64 48 65535\n" + colours.astype(">u2").tobytes())
    run("refine", "photo.png", "p.ppm", "-o", "o.png", "--iterations", 0, "--preview", "v.png")
    assert_array_equal(read_image("o.png"), colours)
