import numpy as np
import pytest
from scipy.special import softmax
from synthetic import make_scene

from pydcrf import Params, Refiner, refine

IMAGE, TRUTH, LOGITS = make_scene()
PROBS = softmax(LOGITS, axis=0)
LAST = np.moveaxis(LOGITS, 0, -1)


def spoiled(array, place, value=np.nan):
    copy = array.astype(float)
    copy[place] = value
    return copy


def scores(**arguments):
    return {"logits": LOGITS, **arguments}


def hard(**arguments):
    return {"labels": TRUTH, **arguments}


CASES = {
    r"exactly one.*not none": {},
    r"exactly one.*not probs and logits": scores(probs=PROBS),
    r"image holds nan at index \(2, 3, 1\)": scores(image=spoiled(IMAGE, (2, 3, 1))),
    r"image holds inf at index \(2, 3, 0\)": scores(
        image=spoiled(IMAGE, (2, 3), np.inf), value_range=(0, 9)
    ),
    r"image holds nan at index \(5, 0, 0\)": scores(
        image=spoiled(IMAGE, np.s_[:6]), mask=np.indices((24, 36))[0] > 4
    ),
    r"logits holds nan at index \(1, 2, 3\)": {"logits": spoiled(LOGITS, (1, 2, 3))},
    r"logits holds nan at index \(2, 3, 1\)": {"logits": spoiled(LAST, (2, 3, 1)), "class_axis": 2},
    r"logits holds nan at index \(0, 1, 1\)": {"logits": spoiled(LOGITS[:, :6, :9], (0, 1, 1))},
    r"logits holds inf at index \(1, 2, 3\)": {"logits": spoiled(LOGITS, (1, 2, 3), np.inf)},
    r"probs holds nan at index \(2, 3\)": {"probs": spoiled(PROBS[0], (2, 3))},
    r"labels holds nan at index \(2, 3\)": {"labels": spoiled(TRUTH, (2, 3))},
    r"mask holds nan at index \(2, 3\)": scores(mask=spoiled(TRUTH, (2, 3))),
    r"every label impossible at point \(2, 3\)": {
        "logits": spoiled(LOGITS, np.s_[:, 2, 3], -np.inf)
    },
    r"holds 0.5 at index \(2, 3\).*probs=": {"labels": spoiled(TRUTH, (2, 3), 0.5)},
    r"image must be an array of real numbers, not 'photo.png'": scores(image="photo.png"),
    r"logits must be.*complex": {"logits": LOGITS * 1j},
    r"image has the shape \(0, 36, 3\)": scores(image=IMAGE[:0]),
    r"logits has the shape \(0, 24, 36\)": {"logits": LOGITS[:0]},
    r"\(36,\).*2 or 3 spatial axes": scores(image=IMAGE[0, :, 0]),
    r"\(2, 5, 24, 36\).*\(24, 36\).*one prediction": {"logits": np.stack([LOGITS] * 2)},
    r"\(36, 24\).*\(24, 36\).*width and height look swapped": {"labels": TRUTH.T},
    r"logits.*\(36, 24\).*width and height look swapped": {"logits": LOGITS.transpose(0, 2, 1)},
    r"labels has the shape \(12, 36\).*\(24, 36\).*letterbox": {"labels": TRUTH[::2]},
    r"labels has the shape \(24, 36, 3\).*colour axis": {"labels": IMAGE},
    r"mask has the shape \(24, 35\)": scores(mask=TRUTH[:, 1:]),
    r"\(24, 36, 5\).*looks last.*class_axis=-1": {"logits": LAST},
    r"\(5, 8, 5\).*class_axis=-1": {"logits": LAST[::5, ::5]},
    r"\(16, 16, 5\).*class_axis=-1": {"logits": LAST[:16, :16]},
    r"\(48, 72, 5\).*class_axis=-1": {"logits": LAST.repeat(2, 0).repeat(2, 1)},
    r"class_axis must be from -3 to 2, not 3": scores(class_axis=3),
    r"channel_axis must be from -3 to 2, not 3": scores(channel_axis=3),
    r"\(3, 24, 36\).*channels first": {"image": IMAGE.transpose(2, 0, 1), "logits": LOGITS[:3]},
    r"confidence is for hard labels": scores(confidence=0.7),
    r"extent must be one of 'image', 'pad'": hard(extent="square"),
    r"extent is .*does not cover the image, \(24, 36\)": scores(extent=((0, 24), (4, 36))),
    r"extent is .*does not cover": scores(extent=((0, 36),) * 3),
    r"extent must be.*not \(0, 36\)": scores(extent=(0, 36)),
    r"extent must be a finite": scores(extent=((0, np.inf), (0, 36))),
    r"near zero on \d+% .*background channel": {"probs": np.stack([TRUTH == 1, TRUTH == 2])},
    r"probs spans.*logits.*wrong scale": {"probs": LOGITS},
    r"probs spans 0 to 255.*wrong scale": {"probs": 255.0 * (TRUTH == 1)},
    r"are probabilities.*probs=": {"logits": PROBS},
    r"sum to 1.*probs=": {"logits": np.moveaxis(PROBS, 0, -1).astype("f2"), "class_axis": -1},
    r"labels are all 0, which is unknown": {"labels": 0 * TRUTH, "ignore": 0},
    r"within mask are all 1": hard(ignore=1, mask=TRUTH == 1),
    r"confidence must be above 0.2.*not 0.2": hard(confidence=0.2),
    r"confidence.*at most 1, not 70": hard(confidence=70),
    r"confidence.*not nan": hard(confidence=np.nan),
    r"id 4.*0 to 3": hard(num_labels=4),
    r"id -1.*ignore=-1": {"labels": TRUTH.astype(int) - 1, "num_labels": 5},
    r"ignore must be a whole number": hard(ignore="black"),
    r"ignore is for hard labels": scores(ignore=255),
    r"num_labels is 4.*give 5": scores(num_labels=4),
    r"learned for 3 labels.*has 5": scores(params=Params(0, gaussian_compatibility=[1, 2, 3])),
    r"'deeplab', 'pydensecrf'.*not 'deep'": scores(params="deep"),
    r"params must be a Params": scores(params={"iterations": 3}),
    r"output must be one of 'labels', 'probs'": scores(output="logits"),
    r"gaussian_sxy.*limit": scores(params=Params(gaussian_sxy=1e-9)),
    r"bilateral_srgb.*limit": scores(params=Params(bilateral_srgb=1e-9)),
    r"bilateral_srgb must be one number or 3": scores(params=Params(bilateral_srgb=(1, 2))),
    r"value_range.*not \(9, 9\)": scores(value_range=(9, 9)),
    r"spacing.*not \(1, 0\)": scores(spacing=(1, 0)),
    r"spacing must be one number or 2": scores(spacing=(1, 1, 1)),
    r"threads must be from 1": scores(threads=0),
    r"points are more than.*refine_tiled": scores(image=np.broadcast_to(0.5, (50_000, 50_000))),
    r"labels are more than 65,535": {"logits": np.broadcast_to(0.0, (70_000, 24, 36))},
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input_is_explained(message):
    with pytest.raises((TypeError, ValueError), match=message):
        refine(**{"image": IMAGE, **CASES[message]})


@pytest.mark.parametrize("shape", [(6, 9, 9), (4, 6, 9), (21, 1, 1)])
def test_class_first_scores_that_resemble_class_last_pass(shape):
    assert refine(IMAGE, logits=np.zeros(shape), output="probs").shape == (shape[0], 24, 36)


def test_logits_that_only_partly_resemble_probabilities_pass():
    logits = spoiled(PROBS, (0, 9, 9), -1)
    assert np.array_equal(refine(IMAGE, logits=logits, params=Params(0)), logits.argmax(0))


def test_unknown_arguments_list_the_valid_ones():
    with pytest.raises(TypeError, match=r"probs, logits, labels.*not 'mask'"):
        Refiner(IMAGE).refine(logits=LOGITS, mask=TRUTH)
