import itertools
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from labelled_scenes import scene, scenes

import pydcrf
from pydcrf.refinement import image
from pydcrf.tuning import random_search, search


@pytest.fixture(scope="module")
def noisy():
    """Scenes whose noise is far above the default's colour width."""
    return scenes(4, noise=25)


def test_tuning_beats_the_default_on_new_images(noisy, capsys):
    params = pydcrf.tune(iter(noisy), trials=40)
    unseen = [scene(seed, noise=25) for seed in (10, 11)]
    assert isinstance(params, pydcrf.Params)
    assert pydcrf.evaluate(unseen, params).after.miou > pydcrf.evaluate(unseen).after.miou + 0.02
    report = capsys.readouterr().out
    assert all(words in report for words in ("never saw", "no CRF", "default", repr(params)))


def test_a_seed_gives_one_result(noisy):
    first, again, other = (search(noisy, trials=15, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first.params != other.params


def test_the_report_is_of_images_that_the_search_never_saw(noisy):
    found = search(noisy, trials=15, held_out=0.5)
    assert sorted(found.searched + found.held_out) == [0, 1, 2, 3]
    unseen = [noisy[index] for index in found.held_out]
    report = pydcrf.evaluate(unseen, found.params)
    default = pydcrf.evaluate(unseen).after
    assert found.figures == {"no CRF": report.before, "default": default, "tuned": report.after}
    changed = [scene(9, noise=25) if i in found.held_out else s for i, s in enumerate(noisy)]
    assert search(changed, trials=15, held_out=0.5).params == found.params


@pytest.mark.parametrize("metric", ["miou", "accuracy", "boundary_accuracy"])
def test_the_default_is_kept_when_the_best_setting_fails_elsewhere(noisy, metric):
    samples = noisy[:2]
    (unseen,) = search(samples, trials=1).held_out
    # On this larger image, only the default gives exactly the truth.
    large = {
        "image": np.tile(samples[unseen]["image"], (3, 3, 1)),
        "logits": np.tile(samples[unseen]["logits"], (3, 3)),
    }
    large["truth"] = pydcrf.refine(large["image"], logits=large["logits"])
    samples[unseen] = large
    found = search(samples, trials=15, metric=metric)
    assert found.is_default
    assert "default" in str(found).splitlines()[-2]
    assert pydcrf.evaluate(samples, found.params) == pydcrf.evaluate(samples)


def test_the_adaptive_default_is_kept_when_no_one_setting_matches_it(tmp_path):
    samples = [scene(0), scene(1, zoom=4)]
    for sample in samples:
        sample["truth"] = pydcrf.refine(sample["image"], logits=sample["logits"])
    found = search(samples, trials=5)
    found.params.save(tmp_path / "tuned.json")
    params = pydcrf.Params.load(tmp_path / "tuned.json")
    assert found.is_default
    assert params == found.params == pickle.loads(pickle.dumps(params))
    assert pydcrf.evaluate(samples, params).after.accuracy == 1
    assert pydcrf.evaluate(samples, replace(params)).after.accuracy < 1


def test_one_sample_is_tuned_on_with_a_caveat(noisy):
    found = search(noisy[:1], trials=5)
    assert found.held_out == ()
    assert "optimistic" in str(found)


def test_settings_share_lattices(noisy, monkeypatch):
    built = []
    build = image._build_kernel
    monkeypatch.setattr(image, "_build_kernel", lambda *args: built.append(1) or build(*args))
    found = search(noisy[:1], trials=30)
    assert len(built) <= found.trials / 2


def test_the_time_budget_ends_the_search(noisy, monkeypatch):
    clock = itertools.count()  # Each reading takes a second.
    monkeypatch.setattr(random_search, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert 5 < search(noisy, trials=10**6, time_budget=100).trials < 100
    assert next(clock) <= 102
    assert search(noisy, time_budget=1e-9).is_default


@pytest.mark.parametrize(
    "argument",
    [{"metric": "dice"}, {"trials": 0}, {"time_budget": 0}, {"held_out": 1}, {"seed": -1}],
)
def test_bad_arguments_are_named(noisy, argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        pydcrf.tune(noisy, **argument)
