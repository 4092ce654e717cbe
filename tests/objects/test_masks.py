"""`refine_masks`: independent foregrounds in one image."""

import io
import sys
from unittest import mock

import cv2
import numpy as np
import pytest
import tqdm
from PIL import Image
from scipy.special import expit
from spies import solved_cells
from synthetic import disc_sample, make_scene
from targets import missed

import pydcrf
from pydcrf.objects.nearby import worthwhile
from pydcrf.refinement import lattices
from pydcrf.refinement.boxes import Box

IMAGE, TRUTH, LOGITS = make_scene((40, 56), labels=4)
LOGITS = LOGITS - 1


def alone(image, name, stack, **arguments):
    return np.stack([pydcrf.refine(image, **{name: one}, **arguments) for one in stack])


def iou(masks, truth):
    axes = tuple(range(1, masks.ndim))
    return (masks & truth).sum(axes) / (masks | truth).sum(axes)


def kernels():
    """Watches the lattices that are built."""
    return mock.patch.object(lattices, "Kernel", wraps=lattices.Kernel)


@pytest.fixture(scope="module")
def wide():
    """Two discs in a corner of a large image, their coarse logits, and their true masks."""
    sample = disc_sample(0)
    image = np.pad(sample["image"], ((160, 168), (288, 16), (0, 0)), "edge")
    logits = np.pad(2 * sample["logits"][1:] - 3, ((0, 0), (20, 21), (36, 2)), constant_values=-6)
    return image, logits, np.pad(sample["truth"], ((160, 168), (288, 16))) == [[[1]], [[2]]]


@pytest.mark.parametrize("output", ["labels", "probs"])
@pytest.mark.parametrize(
    ("name", "stack", "arguments"),
    [
        ("logits", LOGITS, {}),
        ("logits", LOGITS[:, ::4, ::4], {"iterations": 2, "align_corners": True}),
        ("logits", LOGITS[:, :8, :8], {"extent": ((0, 56), (0, 56))}),
        ("logits", LOGITS[:1], {"params": "irn"}),
        ("probs", expit(LOGITS), {"mask": TRUTH > 0}),
    ],
)
def test_each_mask_equals_refine_on_its_map(name, stack, arguments, output):
    found = pydcrf.refine_masks(IMAGE, **{name: stack}, output=output, **arguments)
    assert found.dtype == (bool if output == "labels" else np.float32)
    np.testing.assert_array_equal(found, alone(IMAGE, name, stack, output=output, **arguments))


def test_other_forms_of_the_stack_mean_the_same():
    expected = pydcrf.refine_masks(IMAGE, logits=LOGITS)
    for image, arguments in [
        (IMAGE, {"logits": LOGITS[:, None]}),
        (IMAGE, {"logits": list(LOGITS), "threads": 1}),
        (IMAGE, {"logits": np.moveaxis(LOGITS, 0, -1), "class_axis": -1}),
        (IMAGE.transpose(2, 0, 1), {"logits": LOGITS}),
    ]:
        np.testing.assert_array_equal(pydcrf.refine_masks(image, **arguments), expected)


def test_hard_masks_may_overlap_or_be_empty_or_full():
    masks = np.stack([TRUTH == 1, TRUTH > 0, TRUTH < 0, TRUTH >= 0])
    found = pydcrf.refine_masks(IMAGE, masks=masks * np.uint8(255))
    np.testing.assert_array_equal(found, alone(IMAGE, "labels", masks))
    assert (found[0] & found[1]).sum() > 0.9 * masks[0].sum()
    probs = pydcrf.refine_masks(IMAGE, masks=masks, output="probs")
    np.testing.assert_array_equal(probs > 0.5, found)


@pytest.mark.parametrize("order", [1, -1])
def test_a_faint_byte_map_is_on_the_scale_of_its_stack(order):
    maps = np.uint8([255 * (TRUTH == 1), TRUTH == 2])
    bright, faint = pydcrf.refine_masks(IMAGE, probs=maps[::order])[::order]
    assert bright.any()
    assert not faint.any()


@pytest.mark.parametrize("shape", [(0, 8, 8), (0, 1, 8, 8)])
def test_no_masks(shape):
    assert pydcrf.refine_masks(IMAGE, logits=np.zeros(shape)).shape == (0, 40, 56)


def test_nested_regions_of_a_volume():
    image, truth, logits = make_scene((10, 20, 24), labels=3, channels=1)
    regions = np.stack([logits[1:].max(0) - logits[0], logits[2] - logits[:2].max(0)])
    found = pydcrf.refine_masks(image[..., 0], probs=expit(regions), spacing=(2, 1, 1))
    expected = np.stack([truth > 0, truth > 1])
    assert np.all(iou(found, expected) > iou(regions > 0, expected) + 0.1)


def test_a_presets_lattices_are_built_once():
    with kernels() as for_one:
        pydcrf.refine(IMAGE, logits=LOGITS[0], params="irn")
    with kernels() as for_all:
        pydcrf.refine_masks(IMAGE, logits=LOGITS, threads=4, params="irn")
    assert for_all.call_count == for_one.call_count > 0


@pytest.mark.parametrize("form", ["logits", "probs", "masks", "padded", "masked"])
@pytest.mark.parametrize(
    "params", [None, pydcrf.Params(bilateral_sxy=6, bilateral_srgb=10)], ids=["default", "fixed"]
)
def test_small_masks_take_only_their_neighbourhood(wide, form, params):
    image, logits, truth = wide
    name, stack, arguments = {
        "logits": ("logits", logits, {}),
        "probs": ("probs", expit(logits), {}),
        "masks": ("masks", np.roll(truth, 2, axis=1), {}),
        "padded": ("logits", np.pad(logits, 2, "edge")[2:-2], {"extent": ((-16, 416), (-16, 416))}),
        "masked": ("logits", logits, {"mask": np.indices(truth.shape[1:])[0] < 196}),
    }[form]
    arguments["params"] = params
    with kernels() as built, solved_cells() as work:
        found = pydcrf.refine_masks(image, **{name: stack}, **arguments)
    assert max(work + [call.args[0].size for call in built.call_args_list]) < truth[0].size / 2
    expected = alone(image, "labels" if name == "masks" else name, stack, **arguments)
    assert iou(found, expected.astype(bool)).min() > 0.995
    assert iou(found, truth).min() > 0.8


def test_a_mask_may_grow_beyond_its_neighbourhood():
    image, logits = np.zeros((256, 400), np.uint8), np.full((1, 256, 400), -9.0)
    # Each patch is won over by the larger one before it.
    for columns, half in (slice(10, 40), 15), (slice(44, 50), 3), (slice(54, 56), 1):
        image[125 - half : 125 + half, columns] = 255
    logits[:, image > 0], logits[:, 110:140, 10:40] = -1.5, 9
    params = pydcrf.Params(10, 1, 0, 6, 5, 20, normalization="after")
    found = pydcrf.refine_masks(image, logits=logits, params=params)
    np.testing.assert_array_equal(found[0], image > 0)


def test_many_large_masks_share_a_presets_lattices(wide):
    logits = np.pad(np.full((8, 30, 30), 5), ((0, 0), (10, 10), (10, 10)), constant_values=-5)
    with kernels() as built:
        pydcrf.refine_masks(wide[0], logits=logits, params=pydcrf.Params())
    assert len({call.args[0] for call in built.call_args_list}) == 1


@pytest.mark.parametrize("params", [None, "irn"])
def test_a_map_without_foreground_takes_no_work(wide, params):
    with kernels() as built, solved_cells() as work:
        assert not pydcrf.refine_masks(
            wide[0], logits=np.full((3, 50, 50), -5), params=params
        ).any()
    assert not built.called
    assert not any(work)


@pytest.mark.parametrize("side", [4, 8, 20])
def test_small_objects_survive(side):
    image = np.random.default_rng(0).normal(100, 5, (300, 400, 3))
    truth = np.zeros((1, 300, 400), bool)
    truth[0, 100 : 100 + side, 200 : 200 + side] = True
    image[truth[0]] += 30
    for given in {"logits": 6 * truth[:, ::2, ::2] - 3}, {"masks": truth}:
        assert iou(pydcrf.refine_masks(image.astype(np.uint8), **given), truth) > 0.85


@pytest.mark.parametrize("gain", [0.002, missed(0.005)])
def test_sams_masks_improve(data_dir, gain):
    before, after = [], []
    for path in sorted((data_dir / "clothing" / "sam").iterdir())[:4]:
        image, labels = (
            np.asarray(Image.open(next((data_dir / "clothing" / folder).glob(f"{path.stem}.*"))))
            for folder in ("images", "labels")
        )
        stored, extent = np.load(path), ((0, max(image.shape)),) * 2
        for scores, strength in (before, 0), (after, 1):
            found = pydcrf.refine_masks(
                image, logits=stored["logits"], extent=extent, strength=strength
            )
            scores.extend(iou(found, labels == stored["ids"][:, None, None]))
        assert iou(found, alone(image, "logits", stored["logits"], extent=extent) > 0).min() > 0.999
    assert np.mean(after) > np.mean(before) + gain


@pytest.mark.parametrize(("is_terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_only_a_terminal_gets_progress(monkeypatch, is_terminal, progress):
    screen, bar = io.StringIO(), tqdm.tqdm
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(tqdm, "tqdm", lambda steps, **style: bar(steps, **style | {"delay": 0}))
    pydcrf.refine_masks(IMAGE, logits=LOGITS, progress=progress)
    assert ("0/4" in screen.getvalue()) == (is_terminal and progress)


def test_refine_sends_a_stack_of_sigmoids_here():
    with pytest.raises(ValueError, match=r"use pydcrf\.refine_masks"):
        pydcrf.refine(IMAGE, probs=0.01 + 0.9 * np.stack([TRUTH == 1, TRUTH == 2]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of logits=, probs= and masks="),
        ({"logits": LOGITS, "masks": LOGITS}, "exactly one"),
        ({"logits": LOGITS[0]}, r"\(40, 56\).*for one mask, use refine"),
        ({"logits": np.stack([LOGITS] * 3)}, r"\(3, 4, 40, 56\)"),
        ({"logits": np.moveaxis(LOGITS, 0, -1)}, "last axis.*class_axis=-1"),
        ({"masks": np.moveaxis(LOGITS > 0, 0, -1)}, "last axis.*class_axis=-1"),
        ({"logits": LOGITS, "class_axis": 3}, "class_axis"),
        ({"probs": 4 * LOGITS}, "mask 0: .*pass logits="),
        ({"masks": LOGITS[:, ::2] > 0}, "each of masks.*extent='letterbox'"),
        ({"masks": expit(LOGITS)}, "pass probs="),
        ({"masks": np.where(LOGITS > 0, 1, np.nan)}, "nan"),
        ({"logits": LOGITS, "extent": ((0, 9), (0, 9))}, "does not cover"),
        ({"logits": LOGITS, "boxes": [[0, 0, 9, 9]] * 4, "extent": "pad"}, "keep one"),
        (
            {"logits": LOGITS, "boxes": [[0.1, 0.2, 0.9, 1]] * 4},
            "within 0..1.*in the image's pixels",
        ),
        ({"logits": LOGITS, "output": "masks"}, "output"),
        ({"logits": LOGITS, "labels": TRUTH}, "give hard masks as masks="),
        ({"logits": LOGITS, "iteration": 1}, "iteration"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pydcrf.refine_masks(IMAGE, **arguments)


def test_boxes_are_not_for_volumes():
    with pytest.raises(ValueError, match="boxes are for 2-D images"):
        pydcrf.refine_masks(np.zeros((6, 8, 9)), probs=np.ones((2, 6, 8, 9)), boxes=np.ones((2, 4)))


def test_a_map_is_resized_into_its_box_as_by_opencv():
    probs = np.random.default_rng(0).uniform(0.1, 0.9, (1, 5, 7)).astype("f4")
    found = pydcrf.refine_masks(
        IMAGE, probs=probs, boxes=[[9, 4, 40, 21]], strength=0, output="probs"
    )
    expected = np.pad(cv2.resize(probs[0], (31, 17)), ((4, 19), (9, 16)))
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


@pytest.mark.parametrize("params", [None, "irn"])
def test_nan_far_from_a_mask_is_found(wide, params):
    image, logits = wide[0], wide[1].copy()
    logits[1, 2, 3] = np.nan
    with pytest.raises(ValueError, match=r"mask 1: logits holds nan at index \(2, 3\)"):
        pydcrf.refine_masks(image, logits=logits, params=params)


@pytest.mark.parametrize("arguments", [{"iterations": 1, "output": "probs"}, {"iterations": 0}])
def test_small_masks_take_no_box_for_probabilities_or_without_a_crf(wide, arguments):
    image, logits, arguments = wide[0], wide[1][:1], {"params": pydcrf.Params(), **arguments}
    found = pydcrf.refine_masks(image, logits=logits, **arguments)
    np.testing.assert_array_equal(found, alone(image, "logits", logits, **arguments))


def test_a_small_mask_keeps_its_box_while_large_ones_share_lattices():
    small, large = Box((0, 0), (10, 10)), Box((0, 0), (90, 90))
    assert worthwhile([small, large], 100**2) == [small, large]
    assert worthwhile([small, large, large], 100**2) == [small, None, None]


def test_a_bias_may_raise_a_foreground_far_from_any_mask(wide):
    params = pydcrf.Params(1, bias=(0, 20))
    assert pydcrf.refine_masks(wide[0], logits=wide[1][:1], params=params).all()


def test_a_batch_of_one_stack_is_that_stack():
    image, _, logits = make_scene()
    found = pydcrf.refine_masks(image, logits=logits[None])
    np.testing.assert_array_equal(found, pydcrf.refine_masks(image, logits=logits))
