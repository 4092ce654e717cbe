import os
import shutil
from unittest import mock

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import softmax
from synthetic import make_scene

zarr = pytest.importorskip("zarr", reason="needs the dask extra")
pytest.importorskip("dask", reason="needs the dask extra")

import pydcrf  # noqa: E402
from pydcrf import Params, refine_tiled  # noqa: E402
from pydcrf._base.atomic import clearing_leftovers  # noqa: E402
from pydcrf.io import Options, refine_file  # noqa: E402
from pydcrf.io.formats import read_raster  # noqa: E402
from pydcrf.tiled import objects, outputs, refine_files  # noqa: E402
from pydcrf.tiled.job import BlockJob  # noqa: E402

PARAMS = Params(3, 1, 1, 4, 10, 4)
IMAGE, TRUTH, LOGITS = make_scene((90, 130), blob=8)
ROUGH = np.roll(TRUTH, 2, axis=1)
VOID = np.where(np.arange(130) > 100, 255, ROUGH).astype("u1")
COLOURS = np.random.default_rng(0).integers(1, 256, (256, 3), "u1")
COLOURS[255] = 0
TILED = {"tile": (32, 32), "compression": "zlib"}
PALETTE = {"photometric": "palette", "colormap": COLOURS.T.astype("u2") * 257}
PIXEL_SCALE = (33550, "d", 3, (0.5, 0.5, 0.0), True)


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pydcrf.io.census._PIECE_VALUES", 6000)
    monkeypatch.setattr("pydcrf.io.formats.tiff._SEGMENT_SIDE", 48)


def save(name, array, **options):
    if name.endswith(".tif"):
        tifffile.imwrite(name, array, **options)
    elif name.endswith(".npy"):
        np.save(name, array)
    else:
        Image.fromarray(array).save(name)
    return name


def assert_like_untiled(image, prediction, suffix, **options):
    reading = refine_files(image, prediction, f"tiled{suffix}", tile=40, params=PARAMS, **options)
    outcome = refine_file(image, prediction, f"whole{suffix}", PARAMS, options=Options(**options))
    assert str(reading) == str(outcome.reading)
    tiled, whole = (read_raster(name + suffix, "prediction") for name in ("tiled", "whole"))
    assert (tiled.pixels.shape, tiled.pixels.dtype) == (whole.pixels.shape, whole.pixels.dtype)
    assert np.isclose(tiled.pixels, whole.pixels, rtol=0, atol=0.01).mean() >= 0.999
    assert_array_equal(tiled.palette, whole.palette)
    assert tiled.spacing == whole.spacing


@pytest.mark.parametrize(
    ("name", "array", "saving", "suffix", "options"),
    [
        ("p.npy", LOGITS[:, ::5, ::5], {}, ".tif", {}),
        ("p.npy", LOGITS[None].astype("f2"), {}, ".png", {}),
        ("p.npy", LOGITS, {}, ".npy", {}),
        ("p.npy", np.moveaxis(softmax(LOGITS, axis=0), 0, -1), {}, ".npy", {}),
        ("p.npy", LOGITS[0] - LOGITS[1:].max(0), {}, ".npz", {}),
        ("p.npy", VOID.astype("i8"), {}, ".npy", {"confidence": 0.9}),
        ("p.npy", VOID[None, ..., None], {}, ".npy", {}),
        ("p.tif", LOGITS, TILED, ".tif", {}),
        ("p.tif", VOID, TILED, ".tif", {}),
        ("p.tif", VOID, {}, ".png", {"ignore": None}),
        ("p.tif", ROUGH.astype("u2") * 1000, TILED, ".tif", {}),
        ("p.tif", ROUGH == 1, {"photometric": "minisblack"}, ".tif", {}),
        ("p.tif", VOID, {**TILED, **PALETTE}, ".tif", {"ignore": "black"}),
        ("p.tif", COLOURS[VOID], TILED, ".tif", {"ignore": "black"}),
        ("p.tif", np.dstack([40 * ROUGH] * 3), TILED, ".png", {}),
        ("p.tif", IMAGE[..., 0], TILED, ".tif", {"kind": "probs"}),
        ("p.png", COLOURS[ROUGH], {}, ".png", {}),
    ],
)
def test_predictions_come_back_as_without_tiles(name, array, saving, suffix, options):
    image = save("image.tif", IMAGE, **TILED)
    assert_like_untiled(image, save(name, array, **saving), suffix, **options)


@pytest.mark.parametrize(
    ("name", "array", "saving"),
    [
        ("i.npy", IMAGE.transpose(2, 0, 1)[None], {}),
        ("i.png", IMAGE, {}),
        ("i.tif", TRUTH, PALETTE),
        ("i.tif", np.dstack([IMAGE, 255 + 0 * TRUTH]), TILED),
        ("i.tif", np.dstack([IMAGE, 9 * TRUTH]), TILED),
        ("i.tif", IMAGE.transpose(2, 0, 1) * np.uint16(50), {**TILED, "photometric": "rgb"}),
    ],
)
def test_images_are_read_as_without_tiles(name, array, saving):
    assert_like_untiled(save(name, array, **saving), save("p.npy", LOGITS), ".npy")


@pytest.mark.parametrize("suffix", [".tif", ".npy"])
def test_a_volume_keeps_its_spacing(suffix):
    image, truth, _ = make_scene((45, 30, 50), labels=3, channels=1)
    header = {"imagej": True, "metadata": {"axes": "ZYX", "spacing": 2.0}}
    paths = save("i.tif", image[..., 0], **header), save("p.tif", np.roll(truth, 1), **header)
    assert_like_untiled(*paths, suffix)


@pytest.mark.parametrize(("name", "array"), [("p.npy", LOGITS), ("p.npy", VOID), ("p.png", VOID)])
def test_a_tiff_result_is_tiled_and_georeferenced(name, array):
    pytest.importorskip("rasterio", reason="needs the geo extra")
    image = save("image.tif", IMAGE, extratags=[PIXEL_SCALE], **TILED)
    refine_files(image, save(name, array), "out.tif", tile=64)
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages.first.is_tiled
        assert_allclose(file.pages.first.tags[33550].value, PIXEL_SCALE[3])


def test_a_value_range_is_of_the_displayed_greys():
    image = save("i.tif", IMAGE[..., 0], photometric="miniswhite")
    assert_like_untiled(image, save("p.npy", LOGITS), ".npy", value_range=(0, 120))


def test_zarr_in_and_out_replaces_an_earlier_result(tmp_path):
    zarr.save_array("image.zarr", IMAGE)
    for logits in (-LOGITS, LOGITS):
        zarr.create_array("p.zarr", data=logits, chunks=(1, 50, 50), overwrite=True)
        refine_files("image.zarr", "p.zarr", "new/out.zarr", tile=40, params=PARAMS)
    wanted = refine_tiled(IMAGE, logits=LOGITS, tile=40, params=PARAMS).compute()
    assert_array_equal(zarr.open_array("new/out.zarr", mode="r")[:], wanted)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out.zarr"]


@pytest.mark.parametrize("out", ["out.zarr", "out.tif", "out.npy"])
def test_a_failed_run_keeps_the_earlier_result(tmp_path, out):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    logits = LOGITS.copy()
    logits[2, 85, 127] = np.inf
    image, good, bad = save("i.npy", IMAGE), save("good.npy", LOGITS), save("bad.npy", logits)
    refine_files(image, good, out, tile=40, params=PARAMS)
    before = contents()
    with pytest.raises(ValueError, match=r"logits\[:, \d+:90, \d+:130\] holds inf at index \(2, "):
        refine_files(image, bad, out, tile=40, params=PARAMS)
    assert contents() == before


@pytest.mark.parametrize("changed", [False, True])
def test_an_interrupted_run_keeps_its_blocks_for_the_same_job(tmp_path, monkeypatch, changed):
    paths, done, limit = (save("i.npy", IMAGE), save("p.npy", LOGITS)), [], [7]
    labels = BlockJob.labels

    def counted(self, *inputs):
        if len(done) >= limit[0]:
            raise KeyboardInterrupt
        done.append(self.core)
        return labels(self, *inputs)

    monkeypatch.setattr(BlockJob, "labels", counted)
    with pytest.raises(KeyboardInterrupt):
        refine_files(*paths, "out.tif", tile=40, params=PARAMS, threads=1)
    if changed:
        save("p.npy", -LOGITS)
    done.clear()
    limit[0] = 99
    refine_files(*paths, "out.tif", tile=40, params=PARAMS, resume=True)
    assert len(done) == 12 if changed else 5 <= len(done) < 12
    refine_files(*paths, "fresh.tif", tile=40, params=PARAMS)
    assert_array_equal(tifffile.imread("out.tif"), tifffile.imread("fresh.tif"))


def test_resuming_starts_again_if_the_blocks_were_deleted(tmp_path, monkeypatch):
    paths = save("i.npy", IMAGE), save("p.npy", ROUGH), "out.npy"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(outputs, "write_raster", mock.Mock(side_effect=KeyboardInterrupt))
        refine_files(*paths, params=Params(0))
    shutil.rmtree(next(tmp_path.glob(".partial-*/blocks")))
    refine_files(*paths, params=Params(0), resume=True)
    assert_array_equal(np.load("out.npy"), ROUGH)


def test_a_second_run_leaves_the_first_ones_blocks_alone(monkeypatch):
    paths = save("i.npy", IMAGE), save("p.npy", LOGITS), "out.tif"
    refine_files(*paths[:2], "alone.tif", tile=40, params=PARAMS)
    write = outputs.write_raster

    def write_beside_another_run(*arguments):
        monkeypatch.setattr(outputs, "write_raster", write)
        with pytest.raises(BlockingIOError, match=r"another run is making it.*out\.tif"):
            refine_files(*paths, tile=40, params=PARAMS)
        with clearing_leftovers(["out.tif"]):  # As a run with other settings does.
            refine_files(*paths, tile=64, params=PARAMS)
        write(*arguments)

    monkeypatch.setattr(outputs, "write_raster", write_beside_another_run)
    refine_files(*paths, tile=40, params=PARAMS)
    assert_array_equal(tifffile.imread("out.tif"), tifffile.imread("alone.tif"))


@pytest.mark.parametrize("out", ["out.tif", "out.npy", "out.zarr"])
def test_a_block_that_vanishes_is_no_hole(tmp_path, monkeypatch, out):
    store = outputs._store

    def store_and_lose(blocks, window, receipt, block):
        store(blocks, window, receipt, block)
        if receipt.name == "0":
            (blocks / "c/0/0").unlink()

    paths = save("i.npy", IMAGE), save("p.npy", ROUGH), out
    with monkeypatch.context() as patch, pytest.raises(OSError, match="deleted meanwhile"):
        patch.setattr(outputs, "_store", store_and_lose)
        refine_files(*paths, tile=40, params=PARAMS)
    assert not (tmp_path / out).exists()
    refine_files(*paths, tile=40, params=PARAMS, resume=True)
    wanted = refine_tiled(IMAGE, labels=ROUGH, tile=40, params=PARAMS).compute()
    assert_array_equal(read_raster(out, "prediction").pixels, wanted)


def test_paths_bring_their_palette_and_no_data_into_refine_tiled():
    probs = softmax(LOGITS, axis=0)
    probs[:, -6:] = np.nan
    lazy = refine_tiled(save("i.tif", TRUTH, **PALETTE), probs=save("p.tif", probs), tile=40)
    wanted = pydcrf.refine(COLOURS[TRUTH[:-6]], probs=probs[:, :-6])
    assert np.mean(lazy[:-6].compute() == wanted) > 0.998
    assert np.all(lazy[-6:].compute() == 255)


def test_arrays_take_the_options_of_files():
    percent = np.uint8(100 * softmax(LOGITS, axis=0)[0])
    lazy = refine_tiled(IMAGE, probs=percent, scale=100, params=Params(0), output="probs")
    assert_allclose(lazy.compute(), percent / 100, atol=1e-4)


def test_a_zarr_result_names_its_mark_for_no_data():
    probs = softmax(LOGITS, axis=0)
    probs[:, -6:] = np.nan
    refine_files(save("i.npy", IMAGE), save("p.tif", probs), "out.zarr", params=PARAMS)
    stored = zarr.open_array("out.zarr", mode="r")
    assert stored.attrs["nodata"] == "255" and np.all(stored[-6:] == 255)


def test_the_earlier_zarr_result_comes_back_if_the_new_one_cannot_take_its_place(monkeypatch):
    def rename(path, target):
        if path.name == "blocks":
            raise OSError("the disk is gone")
        os.rename(path, target)  # noqa: PTH104

    zarr.save_array("out.zarr", TRUTH)
    monkeypatch.setattr("pathlib.Path.rename", rename)
    with pytest.raises(OSError, match="the disk is gone"):
        refine_files(save("i.npy", IMAGE), save("p.npy", ROUGH), "out.zarr", params=PARAMS)
    assert_array_equal(zarr.open_array("out.zarr", mode="r")[:], TRUTH)


def test_a_worker_that_cannot_see_the_output_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="write to shared storage"):
        outputs._store(tmp_path / "elsewhere", (slice(0, 1),), tmp_path / "0", np.zeros(1))


@pytest.mark.parametrize(("side", "depths"), [(3, (8, 32, 32)), (15, (15, 60, 60))])
def test_blocks_of_instances_overlap_by_four_objects_in_space(side, depths):
    square = np.pad(np.ones((side, side), "u1"), (1, 19 - side))
    ids = np.stack([np.kron(np.arange(1, 17, dtype="u1").reshape(4, 4), square)] * 16)
    sample = {"image": ids, "spacing": (2, 0.5, 0.5), "mask": None, "channel_axis": None}
    with mock.patch.object(objects.da, "map_overlap", wraps=objects.da.map_overlap) as spy:
        objects.tiled_instances(ids, None, 0, Params(0), **sample)
    assert spy.call_args.kwargs["depth"] == depths


def test_unsafe_outputs_are_refused(tmp_path):
    image, logits = save("i.npy", IMAGE), save("p.npy", LOGITS)
    zarr.create_group("group.zarr")
    for out, message in [(logits, "also an input"), ("o.jpg", "JPEG"), ("group.zarr", "folder")]:
        with pytest.raises(ValueError, match=message):
            refine_files(image, logits, out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["group.zarr", "i.npy", "p.npy"]


@pytest.mark.parametrize(("name", "saving"), [("i.npy", {}), ("i.tif", {}), ("i.tif", TILED)])
@pytest.mark.parametrize("share", [0, 0.6])
def test_truncated_inputs_are_named(tmp_path, name, saving, share):
    path = tmp_path / save(name, IMAGE, **saving)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        refine_files(name, save("p.npy", LOGITS), "out.tif", tile=40)
    assert not (tmp_path / "out.tif").exists()
