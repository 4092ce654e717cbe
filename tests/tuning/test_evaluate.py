import json
import pickle

import numpy as np
import pytest
from labelled_scenes import scene, scenes
from scipy import ndimage

import pydcrf
from pydcrf.tuning.metrics import Truth


def obvious_metrics(pairs, void=255):
    """mIoU, accuracy and boundary accuracy of (labels, truth) pairs, straight from the words."""
    labels, truth, boundary = (
        np.concatenate(parts)
        for parts in zip(
            *(
                (
                    found[ids != void],
                    ids[ids != void],
                    (ndimage.maximum_filter(ids, 11) != ndimage.minimum_filter(ids, 11))[
                        ids != void
                    ],
                )
                for found, ids in pairs
            ),
            strict=True,
        )
    )
    ious = [
        np.sum((labels == c) & (truth == c)) / np.sum((labels == c) | (truth == c))
        for c in np.unique(truth)
    ]
    return np.mean(ious), np.mean(labels == truth), np.mean((labels == truth)[boundary])


def overall(metrics):
    return metrics.miou, metrics.accuracy, metrics.boundary_accuracy


@pytest.mark.parametrize("shape", [(60, 75), (1, 90), (30, 45, 30)])
@pytest.mark.parametrize("ids", [[0, 1, 2, 255], [-7, 3, 255, 2**31 - 1]])
def test_metrics_match_their_definition(shape, ids):
    rng = np.random.default_rng(0)
    blocks = rng.choice(ids, [-(-n // 15) for n in shape])
    truth = np.kron(blocks, np.ones([15] * len(shape), int))[tuple(map(slice, shape))]
    labels = np.where(rng.random(shape) < 0.2, rng.choice([*ids, 9], shape), truth)
    found = Truth(truth, truth != 255).count(labels).metrics()
    assert overall(found) == pytest.approx(obvious_metrics([(labels, truth)]), abs=1e-12)


@pytest.mark.parametrize("params", [None, "deeplab"])
def test_before_and_after_pool_all_images(params):
    samples = scenes(3)
    samples[0]["truth"][:9] = 255
    report = pydcrf.evaluate(iter(samples), params)
    for found, setting in (report.before, pydcrf.Params(iterations=0)), (report.after, params):
        pairs = [
            (pydcrf.refine(s["image"], logits=s["logits"], params=setting), s["truth"])
            for s in samples
        ]
        assert overall(found) == pytest.approx(obvious_metrics(pairs), abs=1e-12)
    assert report.num_samples == 3
    assert pickle.loads(pickle.dumps(report)).after.miou == report.after.miou


def test_per_class_figures_of_a_known_scene():
    truth = np.repeat([[4] * 20 + [9] * 20], 3, axis=0)
    labels = np.repeat([[4] * 22 + [9] * 18], 3, axis=0)
    report = pydcrf.evaluate([{"image": np.zeros((3, 40)), "labels": labels, "truth": truth}])
    found = {label: tuple(vars(row).values()) for label, row in report.before.per_class.items()}
    assert found == {4: (20 / 22, 1, 1, 60), 9: (18 / 20, 18 / 20, 3 / 5, 60)}


def test_the_verdict_is_plain():
    helpful = pydcrf.evaluate(scenes(2))
    assert helpful.worse == []
    assert "raises mIoU" in str(helpful)
    harmful = pydcrf.evaluate(scenes(2), pydcrf.Params(10, 60, 100, bilateral_weight=0))
    assert harmful.worse == ["miou", "accuracy", "boundary_accuracy"]
    assert "WORSE: it lowers mIoU" in str(harmful)
    assert pydcrf.evaluate(scenes(1), pydcrf.Params(iterations=0)).verdict == "No figure changes."


def test_an_undefined_figure_is_null_in_json():
    sample = {**scene(0), "truth": np.zeros((72, 96), bool)}
    document = json.loads(json.dumps(pydcrf.evaluate([sample]).to_dict(), allow_nan=False))
    assert document["after"]["boundary_accuracy"] is None
    assert document["after"]["per_class"]["0"]["points"] == 72 * 96


@pytest.mark.parametrize("void", [-100, 7])
def test_void_may_be_another_id(void):
    usual = scene(0)
    usual["truth"][:20] = 255
    other = {**usual, "truth": np.where(usual["truth"] == 255, void, usual["truth"].astype(float))}
    expected = overall(pydcrf.evaluate([usual]).after)
    assert overall(pydcrf.evaluate([other], void=void).after) == expected
    assert overall(pydcrf.evaluate([{**other, "void": void}]).after) == expected


def test_the_foreground_of_a_0_255_mask_is_never_taken_for_void():
    sample = scene(0)
    logits = sample.pop("logits")
    sample.update(logits=logits[1:].max(axis=0) - logits[0], truth=sample["truth"] > 0)
    mask = {**sample, "truth": sample["truth"] * np.uint8(255)}
    with pytest.raises(ValueError, match="void=None"):
        pydcrf.evaluate([mask])
    assert pydcrf.evaluate([mask], void=None) == pydcrf.evaluate([sample])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": None}, "sample 1: .*'truth'"),
        ({"truth": np.zeros((96, 72))}, r"\(96, 72\).*\(72, 96\).*swapped"),
        ({"truth": np.full((72, 96), 3)}, "holds 3 .* classes 0 to 2"),
        ({"truth": np.full((72, 96), 0.5)}, "holds 0.5"),
        ({"truth": np.full((72, 96), np.nan)}, "holds nan"),
        ({"logit": 0}, "'logits'.*not 'logit'"),
    ],
)
def test_a_bad_sample_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        pydcrf.evaluate([scene(0), {**scene(1), **change}])


def test_there_must_be_something_to_score():
    with pytest.raises(ValueError, match="empty"):
        pydcrf.evaluate([])
    with pytest.raises(TypeError, match=r"\[sample\]"):
        pydcrf.evaluate(scene(0))
    with pytest.raises(ValueError, match="every point of the truth is void"):
        pydcrf.evaluate([{**scene(0), "truth": np.full((72, 96), 255)}])
