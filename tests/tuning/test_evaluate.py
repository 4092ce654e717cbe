import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from synthetic import disc_sample, disc_samples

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
    samples = disc_samples(3)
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
    # The bands are 5 wide on each side of an edge, and the two edges are 2 apart.
    assert found[4] == pytest.approx((20 / 22, 1, 1, 60, 40 / 42, 3 / 7))
    assert found[9] == pytest.approx((18 / 20, 18 / 20, 3 / 5, 60, 36 / 38, 3 / 7))
    assert report.before.dice == pytest.approx((40 / 42 + 36 / 38) / 2)


@pytest.mark.parametrize("shape", [(60, 75), (30, 45, 30)])
def test_boundary_iou_matches_its_definition(shape):
    rng = np.random.default_rng(0)
    truth = ndimage.zoom(rng.choice([0, 1, 2, 255], [n // 15 for n in shape]), 15, order=0)
    labels = np.roll(np.where(truth == 255, 1, truth), 3, axis=1)

    def band(ids, label):
        inside = (ids == label) & (truth != 255)
        return inside & ~ndimage.minimum_filter(inside, 11)

    found = Truth(truth, truth != 255).count(labels, rims=True).metrics()
    bands = [(band(truth, label), band(labels, label)) for label in range(3)]
    expected = [np.sum(true & given) / np.sum(true | given) for true, given in bands]
    assert [row.boundary_iou for row in found.per_class.values()] == pytest.approx(expected)
    assert found.boundary_iou == pytest.approx(np.mean(expected))


def test_a_result_without_boundaries_has_a_boundary_iou_of_zero():
    sample = disc_sample(0)
    sample["logits"][0] = 99
    assert pydcrf.evaluate([sample]).after.boundary_iou == 0


def test_the_verdict_is_plain():
    helpful = pydcrf.evaluate(disc_samples(2))
    assert helpful.worse == []
    assert "raises mIoU" in str(helpful)
    harmful = pydcrf.evaluate(disc_samples(2), pydcrf.Params(10, 60, 100, bilateral_weight=0))
    assert harmful.worse == ["miou", "accuracy", "boundary_accuracy"]
    assert harmful.verdict.startswith("The CRF lowers mIoU")
    assert (
        pydcrf.evaluate(disc_samples(1), pydcrf.Params(iterations=0)).verdict
        == "No figure changes."
    )


def test_a_trade_off_is_called_one():
    truth = np.repeat([[0] * 90 + [1] * 10], 4, axis=0)
    logits = np.repeat([[-9] * 82 + [-1] * 15 + [9] * 3], 4, axis=0).astype(float)
    sample = {"image": np.zeros((4, 100)), "logits": logits, "truth": truth}
    report = pydcrf.evaluate([sample], pydcrf.Params(0, bias=(0, 2)))
    assert report.worse == ["accuracy"]
    # The IoUs go from 90 / 97 and 3 / 10 to 82 / 90 and 10 / 18.
    assert report.verdict.startswith("It is a trade-off: the CRF raises mIoU by 11.9 points")
    assert report.verdict.endswith("and lowers accuracy by 1 points.")


def test_a_keyword_changes_one_value():
    sample = disc_sample(0)
    default = pydcrf.default_params(sample["image"], logits=sample["logits"])
    changed = pydcrf.evaluate([sample], bilateral_weight=1)
    assert changed == pydcrf.evaluate(
        [sample], replace(default, bilateral_weight=1 / default.temperature)
    )
    assert changed != pydcrf.evaluate([sample])


@pytest.fixture(scope="module")
def mixed():
    """Three scenes that the CRF helps, and one whose truth is its prediction."""
    samples = disc_samples(4)
    last = samples[3]
    truth = pydcrf.refine(last["image"], logits=last["logits"], iterations=0)
    return [*samples[:3], {**last, "truth": truth, "name": "odd one"}]


def test_the_interval_is_that_of_drawing_images_again(mixed):
    pair = mixed[2:]
    report = pydcrf.evaluate(pair)
    # A quarter of the draws hold only one of the two images, so their gains are the ends.
    for metric, ends in report.intervals.items():
        alone = sorted(pydcrf.evaluate([sample]).gain(metric) for sample in pair)
        assert ends == pytest.approx(alone)
    assert "The change in mIoU, accuracy and boundary accuracy could be chance" in report.verdict
    assert "95% intervals" in str(report)
    void = {**pair[0], "truth": np.full((72, 96), 255)}
    assert pydcrf.evaluate([*pair, void]).intervals == report.intervals
    assert pydcrf.evaluate(pair[:1]).intervals == {}


def test_more_images_narrow_the_interval(mixed):
    few, many = (pydcrf.evaluate(mixed * n) for n in (1, 9))
    assert np.ptp(many.intervals["miou"]) < np.ptp(few.intervals["miou"]) / 2
    assert many.intervals["miou"][0] < many.gain("miou") < many.intervals["miou"][1]
    assert "chance" not in pydcrf.evaluate(mixed[:3]).verdict


def test_the_images_that_gained_and_lost_most_are_named(mixed):
    report = pydcrf.evaluate(mixed)
    names = ["sample 0", "sample 1", "sample 2", "odd one"]
    gains = [pydcrf.evaluate([sample]).gain("miou") for sample in mixed]
    assert list(report.images) == sorted(zip(names, gains, strict=True), key=lambda x: -x[1])
    gained, lost = str(report).splitlines()[-2:]
    assert gained.startswith(f"Gained most mIoU: {report.images[0][0]} (+")
    assert lost == f"Lost most mIoU: odd one ({gains[3]:+.1f})."


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (["wall", "disc", "disc"], ["wall", "disc (1)", "disc (2)"]),
        (np.array(["wall", "red"]), ["wall", "red", "2"]),
        ({2: "blue"}, ["0", "1", "blue"]),
    ],
)
def test_class_names(given, shown):
    report = pydcrf.evaluate(disc_samples(1))
    assert list(report.to_dict(given)["after"]["per_class"]) == shown
    assert [line.split("  ")[0] for line in report.table(given).splitlines()[2:5]] == shown
    with pytest.raises(TypeError, match="list or a dict"):
        report.table("classes.txt")


def test_show_gets_each_samples_labels():
    sample, seen = disc_sample(0), []
    pydcrf.evaluate([sample], show=lambda *arguments: seen.append(arguments))
    ((opened, before, after),) = seen
    assert opened.given is sample
    assert np.array_equal(opened.truth, sample["truth"])
    for labels, iterations in (before, {"iterations": 0}), (after, {}):
        expected = pydcrf.refine(sample["image"], logits=sample["logits"], **iterations)
        assert np.array_equal(labels, expected)


def test_an_undefined_figure_is_null_in_json():
    sample = {**disc_sample(0), "truth": np.zeros((72, 96), bool)}
    document = json.loads(json.dumps(pydcrf.evaluate([sample]).to_dict(), allow_nan=False))
    assert document["after"]["boundary_accuracy"] is None
    assert document["after"]["per_class"]["0"]["points"] == 72 * 96


@pytest.mark.parametrize("void", [-100, 7])
def test_void_may_be_another_id(void):
    usual = disc_sample(0)
    usual["truth"][:20] = 255
    other = {**usual, "truth": np.where(usual["truth"] == 255, void, usual["truth"].astype(float))}
    expected = overall(pydcrf.evaluate([usual]).after)
    assert overall(pydcrf.evaluate([other], void=void).after) == expected
    assert overall(pydcrf.evaluate([{**other, "void": void}]).after) == expected


def test_the_foreground_of_a_0_255_mask_is_never_taken_for_void():
    sample = disc_sample(0)
    logits = sample.pop("logits")
    sample.update(logits=logits[1:].max(axis=0) - logits[0], truth=sample["truth"] > 0)
    mask = {**sample, "truth": sample["truth"] * np.uint8(255)}
    with pytest.raises(ValueError, match="void=None"):
        pydcrf.evaluate([mask])
    assert pydcrf.evaluate([mask], void=None) == pydcrf.evaluate([sample])


def test_255_beside_another_class_is_not_taken_for_the_foreground():
    sample = disc_sample(0)
    sample.update(logits=sample["logits"][:2], truth=np.uint8([0, 1, 255])[sample["truth"]])
    with pytest.raises(ValueError, match="truth holds 255"):
        pydcrf.evaluate([sample], void=None)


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
        pydcrf.evaluate([disc_sample(0), {**disc_sample(1), **change}])


def striped(truth_ids, given_ids, kind="labels"):
    """A sample of upright stripes with these ids, whose prediction is two points off."""
    truth, labels = (np.repeat([ids], 20, 1).repeat(16, 0) for ids in (truth_ids, given_ids))
    labels = np.roll(labels, 2, 1).astype(np.uint8)
    given = labels if kind == "labels" else 4 * np.eye(6)[labels].transpose(2, 0, 1)
    return {"image": truth % 7 * 40.0, kind: given, "truth": truth.astype(np.uint8)}


@pytest.mark.parametrize("kind", ["labels", "logits"])
@pytest.mark.parametrize(
    ("truth", "given", "fix"),
    [
        ([1, 2, 3, 4], [0, 1, 2, 3], "subtract 1"),
        ([1, 2, 1, 2], [0, 1, 0, 1], "subtract 1"),
        ([1, 3, 5, 255], [0, 2, 5, 1], "subtract 1"),
        ([0, 0, 0, 0, 1, 2, 3], [0, 1, 2, 2, 0, 1, 2], "subtract 1"),
        ([0, 1, 2, 3], [1, 2, 3, 4], "add 1"),
    ],
)
def test_ids_that_are_shifted_by_one_are_refused(truth, given, fix, kind):
    with pytest.raises(ValueError, match=f"from 0 and the other from 1; {fix}"):
        pydcrf.evaluate([striped(truth, given, kind)])


@pytest.mark.slow
def test_the_command_gives_no_verdict_on_shifted_ids(tmp_path):
    for name, array in striped([1, 2, 3], [0, 1, 2]).items():
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", array)
    folders = [tmp_path / name for name in ("image", "labels", "truth")]
    command = [sys.executable, "-m", "pydcrf", "evaluate", *folders]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "mIoU" not in done.stdout
    assert done.stderr.splitlines()[-1].startswith("Error: the truth's id is 1 above")


@pytest.mark.parametrize("entry", ["tune", "fit"])
def test_nothing_is_learned_from_shifted_ids(entry):
    with pytest.raises(ValueError, match="from 0 and the other from 1"):
        getattr(pydcrf, entry)([striped([1, 2, 3], [0, 1, 2], "logits")] * 2)


@pytest.mark.parametrize(
    ("truth", "given"),
    [
        ([1, 2, 3, 4], [1, 2, 3, 4]),
        ([0, 1, 1, 1], [1, 0, 0, 0]),
        ([1, 1, 1, 2], [0, 0, 0, 0]),
        ([0, 0, 0, 1, 2], [0, 0, 0, 0, 1]),
        ([1, 2, 3, 4, 5], [0, 1, 5, 0, 2]),
    ],
)
def test_a_poor_prediction_is_not_taken_for_a_shift(truth, given):
    sample = striped(truth, given)
    assert pydcrf.evaluate([sample]).before.accuracy == np.mean(sample["labels"] == sample["truth"])


def test_reports_with_undefined_figures_are_equal():
    report = pydcrf.evaluate([{**disc_sample(0), "truth": np.zeros((72, 96), bool)}])
    copy = pickle.loads(pickle.dumps(report))  # Its NaNs are other objects.
    assert np.isnan(copy.after.boundary_accuracy)
    assert copy == report
    assert len({copy.after.per_class[0], report.after.per_class[0]}) == 1
    assert replace(copy.after, boundary_accuracy=0.0) != report.after


def test_there_must_be_something_to_score():
    with pytest.raises(ValueError, match="empty"):
        pydcrf.evaluate([])
    with pytest.raises(TypeError, match=r"\[sample\]"):
        pydcrf.evaluate(disc_sample(0))
    with pytest.raises(ValueError, match="every pixel of the truth is void"):
        pydcrf.evaluate([{**disc_sample(0), "truth": np.full((72, 96), 255)}])
