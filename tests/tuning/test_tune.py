import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from synthetic import disc_samples

import pydcrf
from pydcrf.tuning import search, study
from pydcrf.tuning.metrics import Metrics

GOALS = ["both", "miou", "accuracy", "boundary_accuracy"]


def overall(metrics):
    return metrics.miou, metrics.accuracy, metrics.boundary_accuracy


@pytest.fixture(scope="module")
def noisy():
    """Scenes whose scores lie further off than their slope or the image lets on."""
    samples = disc_samples(4, noise=60)
    return [{**s, "logits": 4 * np.roll(s["logits"], 1, axis=2)} for s in samples]


def test_tuning_beats_the_default_on_new_images(noisy, capsys):
    params, unseen = pydcrf.tune(iter(noisy[:2]), trials=30), noisy[2:]
    assert pydcrf.evaluate(unseen, params).after.miou > pydcrf.evaluate(unseen).after.miou + 0.02
    report = capsys.readouterr().out
    assert all(words in report for words in ("no CRF", "bias alone", "default", repr(params)))


def test_a_seed_gives_one_result(noisy):
    first, again, other = (search(noisy, trials=15, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first.held_out != other.held_out


def test_the_report_is_of_the_held_out_images(noisy):
    found = search(noisy, trials=15, held_out=0.5)
    assert sorted(found.searched + found.held_out) == [0, 1, 2, 3]
    assert found.trials == 15
    unseen = [noisy[index] for index in found.held_out]
    report = pydcrf.evaluate(unseen, found.params)
    expected = {
        "no CRF": report.before,
        "default": pydcrf.evaluate(unseen).after,
        "tuned": report.after,
    }
    assert all(overall(found.figures[row]) == overall(expected[row]) for row in expected)


def test_bias_alone_shows_what_needs_no_crf():
    samples = disc_samples(4)
    for sample in samples:
        sample["logits"][0] += 1.2
    found = search(samples, trials=1)
    assert list(found.figures) == ["no CRF", "bias alone", "default", "tuned"]
    assert found.figures["bias alone"].miou > found.figures["no CRF"].miou + 0.02


def test_rare_classes_get_a_bias_where_they_need_one(noisy):
    timid = [{**s, "logits": s["logits"] + np.reshape([6, 0, 0], (3, 1, 1))} for s in noisy[:2]]
    background, *discs = search(timid, trials=30).params.bias
    assert min(discs) > background


def test_the_search_starts_from_the_default(noisy):
    found = search(noisy, trials=1, time_budget=0)
    assert found.is_default
    assert found.params == pydcrf.DEFAULT


def test_the_default_metric_counts_both():
    def gain(miou, edges):
        base, found = Metrics(0.5, 0, 0.5, {}, 0, 0), Metrics(0.5 + miou, 0, 0.5 + edges, {}, 0, 0)
        return study.gain(found, base, "both")

    assert (gain(0.01, 0), gain(0, 0.04), gain(0.01, -0.01)) == pytest.approx((1, 1, -1))


def exact_under_the_default(sample):
    return {**sample, "truth": pydcrf.refine(sample["image"], logits=sample["logits"])}


@pytest.mark.parametrize("metric", GOALS)
def test_the_default_is_kept_when_the_best_settings_fail_elsewhere(noisy, metric):
    samples = noisy[:2]
    found = search(samples, trials=8, metric=metric)
    assert not found.is_default
    samples[found.held_out[0]] = exact_under_the_default(samples[found.held_out[0]])
    found = search(samples, trials=8, metric=metric)
    assert found.is_default
    assert "so that is kept" in str(found)
    assert pydcrf.evaluate(samples, found.params) == pydcrf.evaluate(samples)


@pytest.mark.parametrize("method", [pydcrf.tune, pydcrf.fit])
def test_one_result_serves_any_size_and_scale(method, tmp_path):
    lean = np.reshape([2.5, 0, 0], (3, 1, 1))
    samples = [{**s, "logits": s["logits"] + lean} for s in disc_samples(4, noise=60)]
    params = method(samples, progress=False)
    params.save(tmp_path / "p.json")
    assert pickle.loads(pickle.dumps(params)) == pydcrf.Params.load(tmp_path / "p.json") == params
    enlarged = [
        {"logits": s["logits"] / 100}
        | {key: s[key].repeat(3, 0).repeat(3, 1) for key in ("image", "truth")}
        for s in samples
    ]
    tuned, usual = (pydcrf.evaluate(enlarged, each).after for each in (params, None))
    assert tuned.miou > usual.miou + 0.02


@pytest.mark.parametrize("method", [pydcrf.tune, pydcrf.fit])
def test_the_result_is_never_worse_than_no_crf(method, capsys):
    samples = [
        {**s, "truth": pydcrf.refine(s["image"], logits=s["logits"], strength=0)}
        for s in disc_samples(3)
    ]
    assert pydcrf.evaluate(samples).gain("miou") < -5
    assert pydcrf.evaluate(samples, method(samples, time_budget=2)).gain("miou") == 0
    assert "better to use no CRF" in capsys.readouterr().out


@pytest.mark.parametrize("void", [0, 1])
def test_a_split_with_nothing_to_score_on_one_side_is_given_up(noisy, void):
    samples = noisy[:2]
    samples[void] = {**samples[void], "truth": np.full((72, 96), 255)}
    assert search(samples, trials=2).searched == (0, 1)


def test_hard_labels_are_tuned(noisy):
    # These outlines are further off than the default expects.
    ids = [1000 * sample["truth"].astype(int) for sample in noisy]
    samples = [
        {"image": sample["image"], "labels": np.roll(truth, 8, axis=0), "truth": truth}
        for sample, truth in zip(noisy, ids, strict=True)
    ]
    params = search(samples, trials=15).params
    assert pydcrf.evaluate(samples, params).after.miou > pydcrf.evaluate(samples).after.miou


def test_a_metric_needs_something_to_measure(noisy):
    flat = [{**sample, "truth": np.ones((72, 96), int)} for sample in noisy[:2]]
    with pytest.raises(ValueError, match="no boundaries"):
        search(flat, metric="boundary_accuracy", trials=2)


def test_one_sample_is_left_to_learn_from_however_many_are_held_out(noisy):
    found = search(noisy, trials=1, held_out=0.99)
    assert (len(found.searched), len(found.held_out)) == (1, 3)


def test_one_sample_is_tuned_on_with_a_caveat(noisy):
    found = search(noisy[:1], trials=5)
    assert found.held_out == ()
    assert "optimistic" in str(found)


def test_the_time_budget_ends_the_search(noisy, monkeypatch):
    clock = itertools.count(10**6)  # Each reading takes a second.
    monkeypatch.setattr(study, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert 5 < search(noisy, trials=10**6, time_budget=12).trials < 12


@pytest.mark.parametrize(
    "argument",
    [{"metric": "dice"}, {"trials": 0}, {"time_budget": -1}, {"held_out": 1}, {"seed": -1}],
)
def test_bad_arguments_are_named(noisy, argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        pydcrf.tune(noisy, **argument)
