"""COCO files, through the command."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from file_scenes import run
from PIL import Image
from skimage.segmentation import expand_labels
from synthetic import disc_sample

import pydcrf
from pydcrf.io import segmentations

codec = pytest.importorskip("pycocotools.mask", reason="needs the `coco` extra")
pytest.importorskip("cv2", reason="needs the `opencv` extra")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

IMAGE, TRUTH = disc_sample(0)["image"], disc_sample(0)["truth"]
ROUGH, SIZE = expand_labels(TRUTH, 2) == 1, list(TRUTH.shape)
FORMS = {
    "polygons": [],
    "compressed": {"size": SIZE, "counts": ""},
    "plain": {"size": SIZE, "counts": []},
}


def drawn(segmentation):
    if isinstance(segmentation, list):
        return codec.decode(codec.merge(codec.frPyObjects(segmentation, *SIZE))) > 0
    is_plain = isinstance(segmentation["counts"], list)
    return codec.decode(codec.frPyObjects(segmentation, *SIZE) if is_plain else segmentation) > 0


def iou(first, second):
    return np.sum(first & second) / np.sum(first | second)


@pytest.fixture
def document(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Image.fromarray(IMAGE).save("images/é.png")
    return {
        "info": {"note": "größe"},
        "images": [{"id": 7, "file_name": "é.png", "height": SIZE[0], "width": SIZE[1]}],
        "annotations": [
            {"id": 2**60 + n, "image_id": 7, "own": [n], **segmentations.encode(ROUGH, like)}
            for n, like in enumerate(FORMS.values())
        ],
    }


def refined(document, *flags, status=0):
    Path("in.json").write_text(json.dumps(document))
    result = run("refine", "images", "in.json", "-o", "out.json", *flags, status=status)
    out = Path("out.json")
    return json.loads(out.read_text()) if out.exists() else None, result.stderr


def test_each_form_stays_and_only_the_geometry_changes(document):
    out, _ = refined(document)
    for old, new in zip(document["annotations"], out["annotations"], strict=True):
        before, after = old.pop("segmentation"), new.pop("segmentation")
        mask, (expected,) = drawn(after), pydcrf.refine_masks(IMAGE, masks=[drawn(before)])
        if isinstance(before, list):
            assert iou(mask, expected) > 0.95 and len(after[0]) < 2 * len(before[0])
        else:
            assert np.array_equal(mask, expected) and type(after["counts"]) is type(
                before["counts"]
            )
        rows, columns = np.nonzero(mask)
        assert new.pop("bbox") == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
        assert new.pop("area") == mask.sum() < old.pop("area")
        del old["bbox"]
    assert out == document


def test_a_list_of_results_needs_the_file_that_names_its_images(document):
    results = [
        {"image_id": 7, "score": 0.5, "segmentation": document["annotations"][1]["segmentation"]}
    ]
    Path("names.json").write_text(json.dumps(document))
    out, error = refined(results, status=1)
    assert out is None and "--image-list" in error
    (result,), _ = refined(results, "--image-list", "names.json")
    assert result.keys() == results[0].keys()
    assert iou(drawn(result["segmentation"]), TRUTH == 1) > 0.95


@pytest.mark.parametrize(
    "change",
    [
        {"image_id": 8},
        {"image_id": [7]},
        *(
            {"segmentation": each}
            for each in (
                *([[1, 2, 3, 4]], [1, 2, 3, 4, 5, 6], [[0, 0, 1e12, 0, 5, 5]], [["1"] * 6], "mask"),
                {"size": [3, 4], "counts": [12]},
                *(
                    {"size": SIZE, "counts": c}
                    for c in ([5], [-1, 6913], "12", "o", "é", None, [[1], 2])
                ),
            )
        ),
    ],
    ids=str,
)
def test_a_broken_annotation_is_named_and_left(document, change):
    document["annotations"].append({**document["annotations"][0], "id": 99, **change})
    out, error = refined(document, status=1)
    assert "annotation 99" in error and len(error.splitlines()) == 1
    assert out["annotations"][-1] == document["annotations"][-1]
    assert out["annotations"][0] != document["annotations"][0]


@pytest.mark.parametrize("change", [{"file_name": "gone.png"}, {"height": 50}])
def test_an_image_that_is_missing_or_of_another_size_is_named(document, change):
    document["images"].append({**document["images"][0], "id": 8, **change})
    document["annotations"][0]["image_id"] = 8
    out, error = refined(copy.deepcopy(document), status=1)
    assert "image " in error and out["annotations"][0] == document["annotations"][0]


def test_nothing_is_written_if_nothing_could_be_done(document):
    assert "--extent does not apply" in refined(document, "--extent", "pad", status=1)[1]
    assert "no COCO file" in refined({"shapes": []}, status=1)[1]
    assert "also an input" in run("refine", "images", "in.json", "-o", "in.json", status=1).stderr
    Path("images/é.png").unlink()
    assert refined(document, status=1)[0] is None


def test_polygons_keep_holes_islands_and_thin_parts():
    mask = np.zeros(SIZE, bool)
    mask[:40, :50], mask[10:30, 10:40], mask[15:25, 20:30], mask[60, 30:] = True, False, True, True
    polygons = segmentations.encode(mask, [])["segmentation"]
    assert iou(drawn(polygons), mask) > 0.97 and drawn(polygons)[60, 31:-1].all()
    assert sum(map(len, polygons)) <= 2 * 20


def test_any_mask_comes_back_from_a_run_length_code():
    for share in 0.001, 0.5, 1:
        mask = np.random.default_rng(0).random(SIZE) < share
        for like in FORMS["compressed"], FORMS["plain"]:
            code = segmentations.encode(mask, like)["segmentation"]
            assert np.array_equal(segmentations.decode(code, mask.shape), mask)


@pytest.mark.parametrize(
    ("images", "text", "out", "message"),
    [
        ("images/é.png", "{}", "out.json", "is no folder"),
        ("images", "{}", "out.txt", r"ends in \.json"),
        ("images", "{", "out.json", r"given\.json"),
        (
            "images",
            '{"images": [], "annotations": [{"bbox": []}]}',
            "out.json",
            "has a segmentation",
        ),
    ],
)
def test_a_wrong_argument_is_named(document, images, text, out, message):
    Path("given.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        pydcrf.io.refine_coco(images, "given.json", out)
