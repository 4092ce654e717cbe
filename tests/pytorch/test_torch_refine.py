"""`pydcrf.torch.refine` and `refine_masks`: batches of tensors."""

import numpy as np
import pytest
from PIL import Image
from synthetic import make_scene

import pydcrf

torch = pytest.importorskip("torch", reason="needs the `torch` extra")
import pydcrf.torch  # noqa: E402

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def batch(shape=(24, 36), count=4, channels=3):
    """Images (B, C, ...), their labels, and logits (B, 5, ...) at half the resolution."""
    scenes = [make_scene(shape, channels=channels, seed=seed) for seed in range(count)]
    images, truth, logits = (torch.tensor(np.stack(part)) for part in zip(*scenes, strict=True))
    return images.movedim(-1, 1), truth, logits[..., ::2, ::2]


IMAGES, TRUTH, LOGITS = batch()


def looped(function, images, shared=None, **each):
    return np.stack(
        [
            function(image.movedim(0, -1), **{k: v[n] for k, v in each.items()}, **shared or {})
            for n, image in enumerate(images)
        ]
    )


@pytest.mark.parametrize("output", ["labels", "probs"])
@pytest.mark.parametrize(
    ("name", "each", "shared"),
    [
        ("refine", {"logits": LOGITS}, {}),
        ("refine", {"probs": LOGITS.softmax(1)}, {"params": "irn", "iterations": 2}),
        ("refine", {"logits": LOGITS[:, :1]}, {}),
        ("refine", {"logits": LOGITS[:, 0]}, {}),
        ("refine", {"labels": TRUTH}, {"num_labels": 5}),
        ("refine", {"logits": LOGITS, "mask": TRUTH > 0}, {"extent": ((0, 36), (0, 40))}),
        ("refine", {"logits": LOGITS, "extent": [((-n, 24), (0, 36)) for n in range(4)]}, {}),
        ("refine_masks", {"logits": LOGITS}, {}),
        ("refine_masks", {"logits": LOGITS[:, :, None]}, {"mask": TRUTH[0] > 0}),
        ("refine_masks", {"logits": LOGITS[:, :0]}, {}),
        (
            "refine_masks",
            {"logits": LOGITS[:, :1], "boxes": [[(n, 2, 30, 20)] for n in range(4)]},
            {},
        ),
        ("refine_masks", {"masks": torch.stack([TRUTH == 1, TRUTH > 0], 1)}, {}),
    ],
)
def test_a_batch_equals_the_loop(name, each, shared, output):
    shared = {**shared, "output": output}
    found = getattr(pydcrf.torch, name)(IMAGES, **each, **shared)
    hard = torch.int64 if name == "refine" else torch.bool
    assert found.dtype == (hard if output == "labels" else torch.float32)
    np.testing.assert_array_equal(found, looped(getattr(pydcrf, name), IMAGES, shared, **each))


@pytest.mark.parametrize("name", ["refine", "refine_masks"])
def test_batches_of_one_and_none_and_no_batch(name):
    function = getattr(pydcrf.torch, name)
    expected = function(IMAGES, logits=LOGITS)
    for index in 0, slice(1), slice(0):
        assert torch.equal(function(IMAGES[index], logits=LOGITS[index]), expected[index])


def test_one_image_with_one_map_or_labels():
    for given in {"logits": LOGITS[0, 0]}, {"logits": LOGITS[0, :1]}, {"labels": TRUTH[0]}:
        found = pydcrf.torch.refine(IMAGES[0], **given)
        np.testing.assert_array_equal(found, pydcrf.refine(IMAGES[0], **given))


def test_grey_batches_and_volumes():
    images, truth, logits = batch(channels=1)
    for given in {"logits": logits}, {"labels": truth}:
        expected = looped(pydcrf.refine, images, **given)
        for grey in images, images[:, 0]:
            np.testing.assert_array_equal(pydcrf.torch.refine(grey, **given), expected)
    images, _, logits = batch((8, 12, 16), 2, channels=2)
    expected = looped(pydcrf.refine, images, {"spacing": (2, 1, 1)}, logits=logits)
    found = pydcrf.torch.refine(images, logits=logits, spacing=(2, 1, 1))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_normalised_images_of_any_dtype(device, dtype):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    images = ((IMAGES / 255 - MEAN) / DEVIATION).to(device, dtype)
    logits = (LOGITS - 1).to(device, dtype).requires_grad_()
    for function in pydcrf.torch.refine, pydcrf.torch.refine_masks:
        found = function(images, logits=logits)
        assert found.device == logits.device
        assert (found == function(IMAGES, logits=logits)).float().mean() >= 0.99
        assert not function(images, logits=logits, output="probs").requires_grad


@pytest.mark.parametrize("name", ["voc", "camvid", "clothing"])
def test_normalised_photographs(data_dir, name):
    for path in sorted((data_dir / name / "images").iterdir())[:2]:
        image = torch.tensor(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)
        logits = torch.tensor(np.load(data_dir / name / "logits" / f"{path.stem}.npy"))
        found = pydcrf.torch.refine((image / 255 - MEAN) / DEVIATION, logits=logits)
        assert (found == pydcrf.torch.refine(image, logits=logits)).float().mean() >= 0.99


def test_refine_never_takes_a_batch_for_a_volume():
    for images in IMAGES, IMAGES.movedim(1, -1):
        with pytest.raises(ValueError, match=r"looks like a batch; use pydcrf\.torch\.refine"):
            pydcrf.refine(images, logits=LOGITS)


@pytest.mark.parametrize(
    ("images", "arguments", "message"),
    [
        (IMAGES, {}, "exactly one of logits=, probs= and labels="),
        (IMAGES.numpy(), {"logits": LOGITS}, "images must be a tensor"),
        (IMAGES, {"logits": LOGITS.numpy()}, "logits must be a tensor"),
        (IMAGES, {"logits": LOGITS[:3]}, "one prediction for each image"),
        (IMAGES, {"logits": LOGITS[0, 0]}, "one prediction for each image"),
        (IMAGES, {"logits": LOGITS[0, 0, 0, 0]}, "one prediction for each image"),
        (IMAGES.movedim(1, -1), {"logits": LOGITS}, r"needs \(B, C, H, W\)"),
        (IMAGES, {"logits": LOGITS, "mask": TRUTH[:2]}, "mask is for 2 images"),
        (IMAGES, {"logits": LOGITS, "channel_axis": 1}, "channel_axis"),
        (IMAGES, {"logits": LOGITS, "class_axis": 1}, "class_axis"),
        (IMAGES, {"labels": TRUTH, "output": "probs"}, "num_labels"),
        (IMAGES[:0], {"logits": LOGITS[:0], "output": "logits"}, "output"),
        (IMAGES, {"logits": LOGITS.index_fill(0, torch.tensor(2), np.nan)}, "image 2: .*nan"),
    ],
)
def test_bad_input_is_explained(images, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pydcrf.torch.refine(images, **arguments)


@pytest.mark.parametrize("step", [1, 2])
def test_class_last_scores_are_refused(step):
    for function in pydcrf.torch.refine, pydcrf.torch.refine_masks:
        with pytest.raises(ValueError, match="the class axis looks last"):
            function(IMAGES, logits=LOGITS[..., ::step, ::step].movedim(1, -1))


def test_maps_with_a_place_of_their_own_may_have_any_shape():
    maps = LOGITS.movedim(1, -1)  # Taken as 12 maps of 18 x 5.
    for place in {"boxes": [(0, 0, 10, 24)] * 12}, {"extent": ((0, 130), (0, 36))}:
        assert pydcrf.torch.refine_masks(IMAGES, logits=maps, **place).shape == (4, 12, 24, 36)


def test_a_mask_may_have_a_channel_axis_and_a_volume_needs_no_spacing():
    images, truth, logits = batch((8, 12, 16), 2)
    found = pydcrf.torch.refine(images, logits=logits, mask=truth[:, None] > 0)
    assert torch.equal(found, pydcrf.torch.refine(images, logits=logits, mask=truth > 0, spacing=1))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_sams_masks_for_one_image_are_no_batch(count):
    masks = LOGITS[0, :count] - 1
    found = pydcrf.torch.refine_masks(IMAGES[0], logits=masks[:, None])
    assert torch.equal(found, pydcrf.torch.refine_masks(IMAGES[0], logits=masks))
