"""`pydcrf refine --kind masks` and `--kind instances`, whole and in blocks."""

import json
import re
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
import tifffile
from file_scenes import load, logits, photograph, rough_classes, run, save, soft_mask
from scipy.special import expit
from skimage.measure import label
from synthetic import make_scene

import pydcrf
from pydcrf import preview
from pydcrf.cli import refine_coco

NEEDS_DASK = pytest.mark.skipif(not find_spec("dask"), reason="needs the `dask` extra")
whole_and_tiled = pytest.mark.parametrize("tile", ["", pytest.param("--tile 24", marks=NEEDS_DASK)])
STACK = logits()[1:]
IDS = np.uint16([0, 255, 4000])[rough_classes()]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "photo.png", photograph())
    save(tmp_path / "ids.png", IDS)
    np.save("stack.npy", STACK)


def refine(line, status=0):
    return run("refine", *line.split(), status=status).output


def assert_agrees(found, expected, tile):
    assert found.shape == expected.shape
    assert np.mean(np.abs(found - expected.astype(float)) > 0.01) <= (0.002 if tile else 0)


@whole_and_tiled
@pytest.mark.parametrize(
    ("name", "stack", "flags", "arguments"),
    [
        ("logits", STACK, "", {}),
        ("logits", STACK[:, None, ::4, ::4], "--iterations 2", {"iterations": 2}),
        ("logits", STACK[:, ::3, ::4], "--extent 0:64,0:64", {"extent": ((0, 64), (0, 64))}),
        ("probs", expit(3 * STACK), "--output probs", {"output": "probs"}),
        ("probs", np.uint8(255 * expit(STACK + np.arange(64) / 99)), "", {}),
        ("masks", STACK > 0, "", {}),
        ("masks", np.uint8(255) * (STACK > 0), "--output probs", {"output": "probs"}),
        ("masks", np.stack([STACK[0] > 0, STACK[0] > 9]), "", {}),
    ],
)
def test_masks_are_those_of_refine_masks(tile, name, stack, flags, arguments):
    np.save("stack.npy", stack)
    refine(f"photo.png stack.npy -o out.npy --kind masks {flags} {tile}")
    expected = pydcrf.refine_masks(photograph(), **{name: stack}, **arguments)
    assert_agrees(np.load("out.npy"), expected, tile)


@whole_and_tiled
def test_masks_on_the_last_axis_stay_there(tile):
    np.save("stack.npy", np.moveaxis(STACK, 0, -1))
    refine(f"photo.png stack.npy -o out.npy --kind masks {tile}")
    expected = pydcrf.refine_masks(photograph(), logits=STACK)
    assert_agrees(np.moveaxis(np.load("out.npy"), -1, 0), expected, tile)


@whole_and_tiled
def test_one_mask_in_a_picture(tmp_path, tile):
    save(tmp_path / "soft.png", soft_mask())
    refine(f"photo.png soft.png -o out.png --kind masks {tile}")
    assert_agrees(load("out.png"), 255 * pydcrf.refine(photograph(), probs=soft_mask()), tile)


@whole_and_tiled
def test_the_regions_of_a_volume(tile):
    image, _, scores = make_scene((10, 20, 30), labels=3, channels=1)
    np.save("scan.npy", image[..., 0])
    np.savez("case.npz", probabilities=expit(scores - 1))
    refine(f"scan.npy case.npz -o out.npy --kind masks {tile}")
    assert_agrees(np.load("out.npy"), pydcrf.refine_masks(image, probs=expit(scores - 1)), tile)


@whole_and_tiled
@pytest.mark.parametrize("flags", ["", "--mask left.png", "--bilateral-weight 2"])
def test_instances_are_those_of_refine_instances(tmp_path, tile, flags):
    left = np.indices(IDS.shape)[1] < 40
    save(tmp_path / "left.png", left)
    refine(f"photo.png ids.png -o out.png --kind instances {flags} {tile}")
    arguments = {"--m": {"mask": left}, "--b": {"bilateral_weight": 2}}.get(flags[:3], {})
    assert load("out.png").dtype == np.uint16
    assert_agrees(load("out.png"), pydcrf.refine_instances(photograph(), IDS, **arguments), tile)


@whole_and_tiled
def test_instances_in_a_volume(tile):
    image, truth, _ = make_scene((10, 30, 40), labels=3, channels=1, blob=2)
    ids = label(np.roll(truth == 1, 1, axis=2)).astype(np.int32)
    tifffile.imwrite("scan.tif", image[..., 0])
    tifffile.imwrite("ids.tif", ids)
    refine(f"scan.tif ids.tif -o out.tif --kind instances {tile}")
    found = tifffile.imread("out.tif")
    assert_agrees(found, pydcrf.refine_instances(image, ids), tile)
    assert label(found).max() == ids.max() == len(np.unique(found)) - 1


@NEEDS_DASK
def test_tiles_split_no_nucleus(data_dir):
    stem = data_dir / "formats" / "nuclei_instances_16bit"
    run("refine", f"{stem}.photo.tif", f"{stem}.tif", "-oout.tif", "--kind=instances", "--tile=128")
    ids, found = tifffile.imread(f"{stem}.tif"), tifffile.imread("out.tif")
    assert_agrees(found, pydcrf.refine_instances(tifffile.imread(f"{stem}.photo.tif"), ids), True)
    assert label(found).max() == len(np.unique(found)) - 1 == 125


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        ("stack.npy --kind masks", ["background", "mask 0", "mask 1"]),
        ("ids.png --kind instances", ["background", "object 255", "object 4000"]),
    ],
)
def test_previews_name_the_objects(inputs, names):
    with mock.patch.object(preview, "_legend", wraps=preview._legend) as legend:
        said = refine(f"photo.png {inputs} -o out.npy --preview preview.png")
    assert [entry.name for entry in legend.call_args.args[0]] == names
    assert load("preview.png").shape[1] > 2000
    assert "1 file done" in said
    assert "0.00% of pixels changed" not in said


@pytest.mark.parametrize(("kind", "values"), [("masks", STACK), ("instances", IDS)])
def test_folders(tmp_path, kind, values):
    for name in "ab":
        save(tmp_path / "images" / f"{name}.png", photograph())
        save(tmp_path / "found" / f"{name}.npy", values)
    assert "2 files done" in refine(f"images found -o out --kind {kind}")
    refine(f"photo.png found/a.npy -o one.npy --kind {kind}")
    np.testing.assert_array_equal(np.load("out/b.npy"), np.load("one.npy"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stack.npy -o out.png --kind masks", "cannot write a stack of masks"),
        ("ids.png -o out.npy --kind instances --output probs", "must be labels for instances"),
        ("stack.npy -o out.npy --kind instances", "(2, 48, 64), which does not fit"),
        ("ids.png -o out.npy --kind masks", "--kind instances"),
        ("sigmoids.npy -o out.npy", "--kind masks"),
    ],
)
def test_mistakes_are_explained(tmp_path, line, message):
    np.save("sigmoids.npy", expit(3 * STACK))
    assert message in refine(f"photo.png {line}", status=1)
    assert not list(tmp_path.glob("out.*"))


@pytest.mark.parametrize(("count", "words"), [(1, "1 mask done, 1 changed"), (2, "2 masks done")])
def test_the_summary_of_a_coco_file(tmp_path, count, words):
    pytest.importorskip("pycocotools", reason="needs the `coco` extra")
    outline = {"image_id": 1, "segmentation": [[8, 10, 30, 10, 30, 32, 8, 32]]}
    images = [{"id": 1, "file_name": "photo.png"}]
    (tmp_path / "in.json").write_text(
        json.dumps({"images": images, "annotations": [outline] * count})
    )
    with mock.patch.object(refine_coco, "refine_coco", wraps=refine_coco.refine_coco) as spy:
        said = run("refine", ".", "in.json", "-o", "out.json", "--output", "labels", "-j3").stdout
    assert spy.call_args.kwargs["jobs"] == 3
    assert re.fullmatch(rf"{words}.*, 0 failed \(\d{{1,3}}\.\d s\)\.\n", said)
