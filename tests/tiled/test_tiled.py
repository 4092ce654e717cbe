import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import softmax
from synthetic import make_scene

da = pytest.importorskip("dask.array", reason="needs the dask extra")
zarr = pytest.importorskip("zarr", reason="needs the dask extra")

from pydcrf import Params, refine, refine_tiled  # noqa: E402

SOFT = Params(3, 1, 1, 4, 10, 2)
IMAGE, TRUTH, LOGITS = make_scene((90, 130), blob=8)
COARSE = LOGITS[:, ::7, ::4]
MASK = np.hypot(*np.ogrid[-30:60, -40:90]) < 45


def both(image=IMAGE, tile=40, params=SOFT, **arguments):
    """The tiled result and the untiled one."""
    lazy = refine_tiled(image, tile=tile, params=params, **arguments)
    tiled, whole = lazy.compute(), refine(image, params=params, **arguments)
    assert (lazy.shape, lazy.dtype) == (tiled.shape, tiled.dtype) == (whole.shape, whole.dtype)
    return tiled, whole


@pytest.mark.parametrize(
    "arguments",
    [
        {"logits": LOGITS},
        {"logits": COARSE},
        {"logits": COARSE, "align_corners": True, "tile": (25, 130)},
        {"logits": LOGITS.repeat(2, 1).repeat(2, 2)},
        {"logits": np.moveaxis(COARSE, 0, -1), "class_axis": -1},
        {"logits": COARSE[0]},
        {"logits": COARSE, "mask": MASK, "spacing": (2, 0.5)},
        {"probs": softmax(COARSE, axis=0)[:1]},
        {"probs": softmax(LOGITS, axis=0), "image": IMAGE.transpose(2, 0, 1), "channel_axis": 0},
        {"labels": 50 * LOGITS.argmax(0).astype("i2")},
        {"labels": TRUTH == 1, "mask": MASK},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_blocks_agree_with_the_whole(arguments):
    assert np.mean(np.equal(*both(**arguments))) >= 0.999
    assert_allclose(*both(output="probs", **arguments), atol=0.02)


def test_volumes():
    image, truth, logits = make_scene((30, 40, 50), labels=3, channels=1)
    volume = image[..., 0].astype("i2") * 9 - 500
    for arguments in ({"logits": logits[:, ::3, ::2, ::5]}, {"labels": truth}):
        assert np.mean(np.equal(*both(volume, 24, spacing=(2, 1, 1), **arguments))) >= 0.999


def test_one_block_is_the_untiled_result():
    assert_array_equal(*both(tile=None, params=None, logits=COARSE, output="probs"))


def test_blocks_share_the_whole_images_range_and_scale(monkeypatch):
    monkeypatch.setattr("pydcrf.inputs.value_range._MOST_SAMPLES", 1000)
    image = IMAGE * np.where(np.arange(130) < 60, 0.004, 30)[:, None]
    probs = (255 * softmax(LOGITS, axis=0)).astype("u1")
    probs[:, :20, :20] //= 128
    assert_allclose(*both(image, 16, probs=probs, output="probs"), atol=0.02)


def test_blocks_share_the_whole_images_classes():
    labels = np.zeros((90, 130), "u1")
    labels[-9:, -9:], labels[-9:, :9] = 7, 200
    assert_allclose(*both(labels=labels, output="probs"), atol=0.02)


def test_a_block_of_logits_may_look_like_probabilities():
    logits = LOGITS.copy()
    logits[:, :60, :60] = 0.2
    assert_allclose(*both(logits=logits, output="probs"), atol=0.02)


@pytest.mark.parametrize("params", [Params(0), SOFT])
@pytest.mark.parametrize("arguments", [{}, {"spacing": (1, 2.3)}, {"mask": ~MASK}])
def test_scribbles_fill_blocks_that_hold_none(params, arguments):
    scribbles = np.full((90, 130), 255, "u1")
    scribbles[3:9, 5], scribbles[80, 100:120], scribbles[10, 125], scribbles[70, 8] = 1, 2, 3, 4
    tiled, whole = both(tile=16, params=params, labels=scribbles, ignore=255, **arguments)
    assert_array_equal(tiled == 255, whole == 255)
    assert np.mean(tiled == whole) >= 0.999


def test_scribbles_fill_a_volume():
    scribbles = np.zeros((20, 30, 40), "u1")
    scribbles[2, 3, 4], scribbles[17, 20, 9], scribbles[9, 9, 36] = 1, 2, 3
    arguments = {"labels": scribbles, "ignore": 0, "spacing": (1.7, 1, 1.1)}
    assert np.mean(np.equal(*both(scribbles, 9, Params(0), **arguments))) >= 0.999


def as_npy(path, array):
    np.save(path.with_suffix(".npy"), array)
    return path.with_suffix(".npy")


def as_tiff(path, array, **options):
    photometric = "rgb" if array.shape[-1] == 3 else "minisblack"
    tifffile.imwrite(path.with_suffix(".tif"), array, photometric=photometric, **options)
    return path.with_suffix(".tif")


def as_zarr(path, array):
    zarr.save_array(path.with_suffix(".zarr"), array)
    return path.with_suffix(".zarr")


def copy_on_write(path, array):
    mapped = np.load(as_npy(path, 0 * array), "c")
    mapped[:] = array
    return mapped


STORES = {
    "npy path": as_npy,
    "big-endian Fortran npy": lambda path, a: as_npy(path, a.astype(">f4", order="F")),
    "memmap": lambda path, a: np.load(as_npy(path, a), "r"),
    "slice of a memmap": lambda path, a: np.load(as_npy(path, np.stack([0 * a, a])), "r")[1],
    "copy-on-write memmap": copy_on_write,
    "plain TIFF": as_tiff,
    "tiled TIFF": lambda path, a: as_tiff(path, a, tile=(32, 32), compression="zlib"),
    "Zarr path": lambda path, a: str(as_zarr(path, a)),
    "Zarr": lambda path, a: zarr.open_array(as_zarr(path, a), mode="r"),
    "Dask": lambda path, a: da.from_array(a, chunks=33),
    "list": lambda path, a: a.tolist(),
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_every_store_gives_the_same_result(store, tmp_path, monkeypatch):
    monkeypatch.setattr("pydcrf.io.formats.arrays._SLAB_BYTES", 5000)
    inputs = {"image": IMAGE, "logits": LOGITS, "mask": MASK.astype("u1")}
    stored = {name: store(tmp_path / name, array) for name, array in inputs.items()}
    results = [refine_tiled(**given, tile=64, params=SOFT).compute() for given in (stored, inputs)]
    assert_array_equal(*results)


def test_a_zarr_folder_out_of_sight_is_not_read_as_zeros(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits = zarr.create_group("group.zarr").create_array("logits", data=LOGITS)
    labels = refine_tiled(IMAGE, logits=logits, params=Params(0))
    monkeypatch.chdir("group.zarr")  # As on a worker that was started elsewhere.
    assert_array_equal(labels.compute(), LOGITS.argmax(0))
    (tmp_path / "group.zarr" / "logits").rename("moved")
    with pytest.raises(FileNotFoundError, match="logits"):
        labels.compute()


@pytest.mark.usefixtures("traced_arrays")
def test_a_block_of_a_huge_image_reads_only_its_surroundings():
    image = np.broadcast_to(np.uint8(9), (60_000, 60_000, 3))
    tracemalloc.start()
    labels = refine_tiled(image, logits=LOGITS[:, :50, :50], tile=(256, 20_000), params=Params(0))
    assert labels.shape == (60_000, 60_000)
    assert labels[-1, -1].compute() == LOGITS[:, 49, 49].argmax()
    assert tracemalloc.get_traced_memory()[1] < 100e6
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tile": 0}, "tile must be from 1"),
        ({"tile": (9, 9, 9)}, "tile must be one number or 2"),
        ({"tile": 1, "image": np.zeros((2000, 2000), "u1")}, "larger tile"),
        ({"overlap": -1}, "overlap must be from 0"),
        ({"output": "logits"}, "output must be"),
        ({"logits": softmax(LOGITS, axis=0)}, "probs="),
        ({"logits": np.moveaxis(LOGITS, 0, -1)}, "class_axis=-1"),
        ({"logits": da.zeros((2, 9, 9), dtype=complex)}, "real numbers"),
        ({"logits": None, "labels": 0 * TRUTH, "ignore": 0}, "all 0"),
        (
            {
                "image": np.pad(IMAGE[:85, :, 0] / 1, ((0, 5), (0, 0)), constant_values=np.nan),
                "tile": (40, 130),
            },
            r"image\[80:90, 0:130\] holds nan at index \(5, 0\)",
        ),
    ],
)
def test_bad_input_is_refused_before_any_block_is_refined(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        refine_tiled(**{"image": IMAGE, "logits": LOGITS, **arguments})


@pytest.mark.parametrize("use", ["refine_tiled(0)", "from pydcrf.tiled import refine_files"])
def test_without_dask_only_tiling_fails(use):
    script = f"import sys; sys.modules['dask'] = None; from pydcrf import *; print('ok'); {use}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "ok\n"
    assert done.stderr.endswith("need dask: pip install 'dask[array,distributed]' zarr\n")


def camvid_mosaic(folder, rows, columns):
    names = sorted(path.stem for path in (folder / "logits").glob("*.npy"))[: rows * columns]
    images = [cv2.imread(str(next((folder / "images").glob(f"{name}.*")))) for name in names]
    logits = [np.load(folder / "logits" / f"{name}.npy") for name in names]

    def joined(arrays, axis):
        lines = [np.concatenate(arrays[row::rows], axis + 1) for row in range(rows)]
        return np.concatenate(lines, axis)

    return joined(images, 0), joined(logits, 1)


@pytest.mark.parametrize("params", [None, "deeplab"])
def test_seams_do_not_show_on_photographs(data_dir, params):
    image, logits = camvid_mosaic(data_dir / "camvid", 2, 2)
    same = np.equal(*both(image, 500, params, logits=logits))
    seams = np.zeros(same.shape, bool)
    seams[499:501], seams[:, 499:501] = True, True
    assert same.mean() >= 0.999
    assert same[ndimage.maximum_filter(seams, 15)].mean() >= 0.995
