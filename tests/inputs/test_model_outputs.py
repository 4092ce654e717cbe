"""What models put out, through each entry: padded, coarse, in boxes, or shaped like classes."""

import re
from concurrent.futures import Executor, Future
from pathlib import Path

import numpy as np
import pytest
from file_scenes import run
from PIL import Image
from scipy.ndimage import find_objects, gaussian_filter
from synthetic import disc_sample

import pydcrf

IMAGE, TRUTH = disc_sample(0)["image"], disc_sample(0)["truth"].astype(np.uint8)  # (72, 96)
MASKS = np.stack([TRUTH == 1, TRUTH == 2])
LOGITS = gaussian_filter(np.where(MASKS, 8.0, -8.0), (0, 1, 1))
PADDINGS = {"pad": (0, 24), "letterbox": (12, 12)}


def iou(first, second):
    return np.sum((first == second) & (second > 0)) / np.sum((first > 0) | (second > 0))


def padded(array, name):
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + [PADDINGS[name], (0, 0)], "edge")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("photo.png")


def command(array, *flags, status=0):
    np.save("given.npy", array)
    result = run("refine", "photo.png", "given.npy", "-o", "out.npy", *flags, status=status)
    return result.stderr if status else np.load("out.npy")


@pytest.mark.parametrize("name", PADDINGS)
def test_a_named_extent_crops_the_padding(name):
    ids, said = padded(TRUTH, name), {"extent": name, "strength": 0}
    assert np.array_equal(pydcrf.refine(IMAGE, labels=ids, **said), TRUTH)
    assert np.array_equal(pydcrf.refine_instances(IMAGE, ids, **said), TRUTH)
    assert np.array_equal(pydcrf.refine_masks(IMAGE, masks=padded(MASKS, name), **said), MASKS)
    assert np.array_equal(
        pydcrf.refine_masks(IMAGE, logits=padded(LOGITS, name), **said), LOGITS > 0
    )
    assert np.array_equal(command(ids, "--extent", name, "--strength", 0), TRUTH)
    coarse = padded(MASKS, name)[:, ::2, ::2]
    expected = pydcrf.refine_masks(IMAGE, masks=MASKS[:, ::2, ::2].repeat(2, 1).repeat(2, 2))
    assert np.array_equal(command(coarse, "--extent", name, "--kind", "masks"), expected)
    assert "--extent letterbox" in command(ids, status=1)


@pytest.mark.parametrize("name", PADDINGS)
def test_coarse_padded_labels_in_blocks_and_in_batches(name):
    pytest.importorskip("distributed")
    torch = pytest.importorskip("torch")
    given = {"labels": padded(TRUTH, name)[1::3, 1::3], "extent": name}
    expected = pydcrf.refine(IMAGE, **given)
    assert iou(expected, TRUTH) > 0.95
    assert np.array_equal(next(pydcrf.refine_many([{"image": IMAGE, **given}])), expected)
    assert iou(pydcrf.refine_tiled(IMAGE, **given, tile=48).compute(), expected) > 0.99
    images, labels = torch.tensor(IMAGE).permute(2, 0, 1)[None], torch.tensor(given["labels"])[None]
    assert np.array_equal(pydcrf.torch.refine(images, labels=labels, extent=name)[0], expected)


def test_an_odd_row_of_a_letterbox_is_last():
    ids = np.pad(TRUTH, ((3, 4), (0, 0)))
    assert np.array_equal(pydcrf.refine(IMAGE, labels=ids, extent="letterbox", strength=0), TRUTH)


@pytest.mark.parametrize("kind", ["logits", "probs", "masks"])
def test_each_map_covers_its_own_box(kind):
    maps, boxes = [], []
    for logits, (rows, columns) in zip(LOGITS, find_objects(TRUTH), strict=True):
        boxes.append([columns.start, rows.start, columns.stop, rows.stop])
        maps.append([Image.fromarray(logits.astype("f4")).resize((14, 14), box=boxes[-1])])
    z = np.array(maps)
    given = {kind: {"logits": z, "probs": 1 / (1 + np.exp(-z)), "masks": z > 0}[kind]}
    assert iou(pydcrf.refine_masks(IMAGE, **given, boxes=boxes), MASKS) > 0.95
    assert not pydcrf.refine_masks(IMAGE, **given, boxes=[[5, 5, 5, 9], [200, 0, 220, 9]]).any()
    for bad, message in (boxes[:1], r"need \(2, 4\)"), ([[9, 9, 4, 4]] * 2, "not a width"):
        with pytest.raises(ValueError, match=message):
            pydcrf.refine_masks(IMAGE, **given, boxes=bad)


@pytest.mark.parametrize(
    "logits", [LOGITS, LOGITS[:, None], LOGITS * (LOGITS > -7), LOGITS[None, :, None, ::2, ::2]]
)
def test_maps_of_objects_are_not_taken_for_classes(logits):
    with pytest.raises(ValueError, match="refine_masks"):
        pydcrf.refine(IMAGE, logits=logits)
    assert "--kind masks" in command(logits, status=1)
    assert iou(command(logits, "--kind", "masks"), MASKS) > 0.95


@pytest.mark.parametrize(
    ("image", "given", "message"),
    [
        (IMAGE, {"logits": np.ones((1, 432, 21))}, "tokens"),
        (np.ones((3000, 6)), {"logits": np.ones((3000, 5))}, "DenseCRF"),
        (np.stack([IMAGE] * 5), {"probs": np.ones((5, 18, 24))}, "refine_many.*spacing="),
        (IMAGE, {"probs": np.uint8(MASKS[0] + (np.arange(6912) == 0).reshape(72, 96) * 2)}, "255"),
    ],
)
def test_a_lookalike_gets_a_question(image, given, message):
    with pytest.raises(ValueError, match=message):
        pydcrf.refine(image, **given)


@pytest.mark.parametrize("params", [None, "deeplab"])
def test_zeros_outside_a_box_are_background(params):
    image, cropped = IMAGE.copy(), np.zeros_like(LOGITS)
    for index, box in enumerate(find_objects(TRUTH)):
        cropped[index][box] = LOGITS[index][box]
    image[60:] = IMAGE[TRUTH == 1][0]  # Something else has the object's colour.
    found = pydcrf.refine_masks(image, logits=cropped, params=params)
    assert iou(found, MASKS) > 0.95
    assert np.array_equal(found[1], pydcrf.refine(image, logits=cropped[1], params=params))


def test_labels_that_are_all_void_and_masked_out_stay():
    void = np.full_like(TRUTH, 255)
    assert np.array_equal(pydcrf.refine(IMAGE, labels=void, ignore=255, mask=void == 0), void)


@pytest.mark.parametrize("tile", [(), ("--tile", 48)])
def test_stacks_of_no_masks_and_other_backgrounds_in_files(tile):
    if tile:
        pytest.importorskip("distributed")
    assert command(np.zeros((0, 1, 16, 16)), "--kind", "masks", *tile).shape == (0, 72, 96)
    rough, flags = np.roll(TRUTH, 2, 1).astype(int), ("--kind", "instances", *tile)
    assert "--background -1" in command(rough - 1, *flags, status=1)
    assert iou(command(rough - 1, *flags, "--background", -1) + 1, TRUTH) > 0.95
    assert iou(command(rough + 5, *flags) - 5, TRUTH) > 0.95


def test_a_tinted_mask_is_a_soft_mask():
    grey = 255 * gaussian_filter(1.0 * (TRUTH > 0), 1.2)[..., None]
    tint = np.random.default_rng(0).integers(-1, 2, IMAGE.shape) * (abs(grey - 128) < 120)
    Image.fromarray(np.uint8(np.rint(grey + tint))).save("mask.png")
    assert "a soft mask" in run("refine", "photo.png", "mask.png", "-o", "out.png").stdout


def test_names_pair_by_their_endings_only_where_that_is_plain():
    names = {"i": "a a_b c d e", "m": "a_mask a_b_mask c_gt c_pred d_1 e e_old"}
    for place, stems in names.items():
        Path(place).mkdir()
        for stem in stems.split():
            Path(place, f"{stem}.png").touch()
    matches, problems = pydcrf.io.match_files("i", "m")
    assert {name: Path(paths[1]).stem for name, paths in matches} == {
        "a": "a_mask",
        "a_b": "a_b_mask",
        "e": "e",
    }
    assert len(problems) == 6


def test_a_survey_sends_absolute_paths():
    class Recording(Executor):
        def submit(self, task, match, threads):
            sent.extend(match.paths)
            future = Future()
            future.set_result(task(match, threads))
            return future

    sent = []
    np.save("ids.npy", TRUTH)
    pydcrf.io.survey([pydcrf.io.Match("a", ("photo.png", "ids.npy"))], executor=Recording())
    assert sent == [str(Path.cwd() / name) for name in ("photo.png", "ids.npy")]


def test_the_summary_names_a_class_that_has_vanished():
    ids = TRUTH.copy()
    ids[3, 3] = 3
    np.save("ids.npy", ids)
    Path("names.txt").write_text("wall\nred\nblue\nspeck")
    flags = "--classes", "names.txt", "--preset", "deeplab", "--preview", "preview.png"
    said = run("refine", "photo.png", "ids.npy", "-o", "out.npy", *flags).stdout
    assert re.findall("Vanished: (.*)", said) == ["speck, from ids.npy."]


def test_compare_is_the_commands_preview():
    rough, names = np.roll(TRUTH, 2, 1), ["wall", "red", "blue"]
    Path("names.txt").write_text("\n".join(names))
    after = command(rough, "--classes", "names.txt", "--preview", "preview.png")
    picture = pydcrf.compare(IMAGE, rough, after, classes=names)
    assert np.array_equal(picture, Image.open("preview.png"))
    assert picture != pydcrf.compare(IMAGE, rough, after)
    stacked = pydcrf.compare(
        IMAGE, [rough == 1, rough == 2], [after == 1, after == 2], classes=names[1:]
    )
    assert stacked == pydcrf.compare(IMAGE, rough, after, classes=["background", *names[1:]])
    with pytest.raises(ValueError, match="strength=0"):
        pydcrf.compare(IMAGE, LOGITS, after)
