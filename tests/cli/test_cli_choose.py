import json

import numpy as np
import pytest
from click.testing import CliRunner
from labelled_scenes import COLOURS, scenes
from PIL import Image

import pydcrf
from pydcrf.cli import main

FOLDERS = ["images", "predictions", "truth"]


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Three labelled scenes, which are also saved in the current folder."""
    monkeypatch.chdir(tmp_path)
    for folder in FOLDERS:
        (tmp_path / folder).mkdir()
    samples = scenes(3, noise=12)
    samples[0]["truth"][:5] = 255
    for name, sample in zip("abc", samples, strict=True):
        Image.fromarray(sample["image"]).save(f"images/{name}.png")
        np.save(f"predictions/{name}.npy", sample["logits"])
        Image.fromarray(sample["truth"]).save(f"truth/{name}.png")
    return samples


def run(command, *flags, status=0):
    result = CliRunner().invoke(main, [command, *FOLDERS, *flags], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_evaluate_prints_the_librarys_figures(samples):
    assert run("evaluate").stdout.rstrip() == str(pydcrf.evaluate(samples))
    document = json.loads(run("evaluate", "--json", "--preset", "irn").stdout)
    assert document == pydcrf.evaluate(samples, "irn").to_dict()


def test_evaluate_names_colour_classes_by_their_colour(samples, tmp_path):
    for name, sample in zip("abc", scenes(3), strict=True):
        colours = COLOURS[sample["truth"]].astype(np.uint8)
        (tmp_path / "predictions" / f"{name}.npy").unlink()
        Image.fromarray(np.roll(colours, 1, axis=0)).save(f"predictions/{name}.png")
        Image.fromarray(colours).save(f"truth/{name}.png")
    document = json.loads(run("evaluate", "--json").stdout)
    assert set(document["after"]["per_class"]) == {"#285a3c", "#c83c32", "#4650d2"}


def test_evaluate_scores_the_foreground_of_0_255_masks(samples):
    for name, sample in zip("abc", scenes(3), strict=True):
        np.save(f"predictions/{name}.npy", sample["logits"][:2])
        Image.fromarray((sample["truth"] == 1) * np.uint8(255)).save(f"truth/{name}.png")
    assert set(json.loads(run("evaluate", "--json").stdout)["after"]["per_class"]) == {"0", "1"}


def test_a_missing_partner_fails_after_the_rest_is_scored(samples, tmp_path):
    (tmp_path / "truth" / "c.png").unlink()
    assert run("evaluate", status=1).stdout.rstrip() == str(pydcrf.evaluate(samples[:2]))


def test_a_faulty_sample_is_called_by_its_name(samples):
    Image.fromarray(samples[1]["truth"].T).save("truth/b.png")
    assert "Error: b: truth has the shape (96, 72)" in run("evaluate", status=1).stderr


def test_tune_writes_the_librarys_result(samples):
    result = run("tune", "-o", "new/tuned.json", "--trials", "10", "--seed", "3")
    assert "never saw" in result.stdout
    assert pydcrf.Params.load("new/tuned.json") == pydcrf.tune(samples, trials=10, seed=3)


def test_fit_writes_the_librarys_result(samples):
    run("fit", "-o", "fitted.json", "--compat", "diagonal", "--passes", "3", "--iterations", "2")
    expected = pydcrf.fit(samples, "diagonal", params=pydcrf.Params(iterations=2), passes=3)
    assert pydcrf.Params.load("fitted.json") == expected
    assert "mIoU" in run("evaluate", "--params", "fitted.json").stdout


def test_fit_takes_a_balance(samples):
    run("fit", "-o", "fitted.json", "--loss", "likelihood", "--balance", "0", "--passes", "3")
    expected = pydcrf.fit(samples, loss="likelihood", balance=0, passes=3)
    assert pydcrf.Params.load("fitted.json") == expected


@pytest.mark.parametrize("command", ["tune", "fit"])
def test_an_input_is_never_replaced(samples, command):
    assert "truth/a.png" in run(command, "-o", "truth/a.png", status=2).stderr
    assert np.array_equal(Image.open("truth/a.png"), samples[0]["truth"])
