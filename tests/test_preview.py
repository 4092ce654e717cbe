"""`compare`: what its panels and its legend show."""

import numpy as np
import pytest
from file_scenes import photograph, rough_classes, true_classes
from PIL import ImageDraw

import pydcrf
from pydcrf.preview import Class, draw_preview

IMAGE, BEFORE, AFTER = photograph(), rough_classes(), true_classes()


def first_panel(picture):
    """The middle of each of the scene's pixels, which are drawn 8 times as large."""
    return np.asarray(picture)[44 + 4 : 44 + 384 : 8, 16 + 4 : 16 + 512 : 8]


@pytest.fixture
def texts(monkeypatch):
    """The box of each text that is drawn."""
    boxes, draw = [], ImageDraw.ImageDraw.text

    def record(pen, place, text, fill, font, anchor):
        boxes.append((text, pen.textbbox(place, text, font, anchor)))
        draw(pen, place, text, fill, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return boxes


def test_a_long_legend_wraps_and_no_text_covers_another(texts):
    ids = np.indices(AFTER.shape)[1] // 2
    picture = pydcrf.compare(IMAGE, ids, ids, classes=[f"kind number {n}" for n in range(32)])
    assert "and 8 more" in dict(texts)
    covered = np.zeros(picture.size[::-1], int)
    for _, (left, top, right, bottom) in texts:
        assert 0 <= left <= right <= picture.width and 0 <= top <= bottom <= picture.height
        covered[int(top) : int(bottom), int(left) : int(right)] += 1
    assert covered.max() == 1


@pytest.mark.parametrize("masked", [False, True])
def test_a_deep_image_is_stretched_over_the_points_with_data(masked):
    mask = np.indices(AFTER.shape)[0] >= 4 * masked
    image = np.where(mask, 1000 + 100 * AFTER.astype(int), -9999)
    sample = {"image": image, "channel_axis": None, "mask": mask}
    shown = first_panel(draw_preview(sample, BEFORE, AFTER, lambda label: Class(str(label))))
    np.testing.assert_allclose(shown[..., 0], 127.5 * AFTER, atol=1)


@pytest.mark.parametrize("spacing", [(1, 5, 1), None])
def test_a_volume_shows_the_thickest_or_else_the_largest_slice_that_changed_most(texts, spacing):
    before = np.stack([AFTER, AFTER, BEFORE, AFTER], axis=1)
    volume, after = np.stack([IMAGE] * 4, axis=1), np.stack([AFTER] * 4, axis=1)
    picture = pydcrf.compare(volume, before, after, spacing=spacing)
    assert texts[0][0] == "Image, slice 2 of axis 1"
    assert np.array_equal(first_panel(picture), IMAGE)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (BEFORE, AFTER[1:], r"after has the shape \(47, 64\), which does not fit"),
        ([BEFORE == 1], [AFTER == 1, AFTER == 2], r"before has the shape \(1, 48, 64\)"),
    ],
)
def test_results_that_do_not_fit_are_named(before, after, message):
    with pytest.raises(ValueError, match=message):
        pydcrf.compare(IMAGE, before, after)
