import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image
from skimage.segmentation import find_boundaries
from synthetic import COLOURS, disc_samples

import pydcrf
from pydcrf.cli import main

FOLDERS = ["images", "predictions", "truth"]


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Three labelled scenes, which are also saved in the current folder."""
    monkeypatch.chdir(tmp_path)
    for folder in FOLDERS:
        (tmp_path / folder).mkdir()
    samples = disc_samples(3, noise=12)
    samples[0]["truth"][:5] = 255
    for name, sample in zip("abc", samples, strict=True):
        Image.fromarray(sample["image"]).save(f"images/{name}.png")
        np.save(f"predictions/{name}.npy", sample["logits"])
        Image.fromarray(sample["truth"]).save(f"truth/{name}.png")
    return samples


def named(samples):
    return [{**sample, "name": name} for name, sample in zip("abc", samples, strict=False)]


def run(command, *flags, status=0):
    result = CliRunner().invoke(main, [command, *FOLDERS, *flags], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_evaluate_prints_the_librarys_figures(samples):
    assert run("evaluate").stdout.rstrip() == str(pydcrf.evaluate(named(samples)))
    document = json.loads(run("evaluate", "--json", "--preset", "irn").stdout)
    assert document == pydcrf.evaluate(named(samples), "irn").to_dict()


def test_evaluate_writes_its_report_in_each_format(samples):
    report = pydcrf.evaluate(named(samples))
    for name in "report.md", "report.CSV", "new/report.json":
        run("evaluate", "-o", name)
    assert Path("report.md").read_text("utf-8") == report.to_markdown()
    assert Path("report.CSV").read_text("utf-8") == report.to_csv()
    assert json.loads(Path("new/report.json").read_text("utf-8")) == report.to_dict()
    assert "end it in .md" in run("evaluate", "-o", "report.txt", status=2).stderr
    pydcrf.Params().save("p.json")
    assert "also an input" in run("evaluate", "--params", "p.json", "-o", "p.json", status=1).stderr


@pytest.mark.parametrize("command", ["evaluate", "tune", "fit"])
def test_a_read_only_output_is_refused_before_the_work(samples, command):
    Path("kept.json").touch(0o444)
    result = run(command, "-o", "kept.json", status=1)
    assert "kept.json: it is read-only" in result.stderr and not result.stdout


def test_a_folder_of_masks_says_where_the_crf_acts(samples):
    Path("regions").mkdir()
    for name, sample, stop in zip("abc", samples, (30, 50, 70), strict=True):
        sample["mask"] = np.indices((72, 96))[1] < stop
        Image.fromarray(sample["mask"]).save(f"regions/{name}.png")
    found = json.loads(run("evaluate", "--json", "--mask", "regions").stdout)
    assert found == pydcrf.evaluate(named(samples)).to_dict()


@pytest.mark.parametrize(
    "text", ["wall\nred disc\nred disc", "\ufeffwall \r\nred\xa0disc\r\n\tred disc\r\n\r\n"]
)
def test_classes_get_the_names_in_a_file(samples, text):
    Path("classes.txt").write_bytes(text.encode())
    assert list(_figures("--classes", "classes.txt")["per_class"]) == [
        "wall",
        "red disc (1)",
        "red disc (2)",
    ]
    assert "\nred disc (2) " in run("evaluate", "--classes", "classes.txt").stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1 of classes.txt is empty"),
        (b"a\n\nb", "line 2 of classes.txt is empty"),
        (b"a\nb\nc\0", "line 3 of classes.txt holds a control character"),
        ("a\nb\nc".encode("utf-16"), "save it as UTF-8"),
        (b"name\na\nb\nc", "has 4 names, but the scores have 3 classes"),
    ],
)
def test_a_bad_file_of_names_is_refused(samples, content, message):
    Path("classes.txt").write_bytes(content)
    assert message in run("evaluate", "--classes", "classes.txt", status=1).stderr


def test_hard_labels_without_a_name_keep_their_id(samples):
    _save_labels("predictions", lambda ids: ids)
    Path("classes.txt").write_text("wall\nrose\u0301", "utf-8")
    assert list(_figures("--classes", "classes.txt")["per_class"]) == ["wall", "rosé", "2"]


def test_previews_show_the_truth(samples):
    def previews(folder):
        run("evaluate", "--preview", folder)
        assert sorted(path.name for path in Path(folder).iterdir()) == ["a.png", "b.png", "c.png"]
        return [np.asarray(Image.open(f"{folder}/{name}.png")) for name in "ab"]

    first = previews("new/first")
    Image.fromarray(samples[1]["truth"][::-1]).save("truth/b.png")
    second = previews("second")
    assert np.array_equal(first[0], second[0])
    # Of the five panels, the fourth is the truth.
    changed = np.flatnonzero((first[1] != second[1]).any(axis=(0, 2)))
    assert set(changed * 5 // first[1].shape[1]) == {3}


def test_previews_never_replace_an_input(samples):
    assert "a.png" in run("evaluate", "--preview", "truth", status=1).stderr
    assert np.array_equal(Image.open("truth/a.png"), samples[0]["truth"])


def test_evaluate_names_colour_classes_by_their_colour(samples, tmp_path):
    for name, sample in zip("abc", disc_samples(3), strict=True):
        colours = COLOURS[sample["truth"]].astype(np.uint8)
        (tmp_path / "predictions" / f"{name}.npy").unlink()
        Image.fromarray(np.roll(colours, 1, axis=0)).save(f"predictions/{name}.png")
        Image.fromarray(colours).save(f"truth/{name}.png")
    document = json.loads(run("evaluate", "--json").stdout)
    assert set(document["after"]["per_class"]) == {"#285a3c", "#c83c32", "#4650d2"}
    run("evaluate", "--preview", "previews")
    assert np.all(np.asarray(Image.open("previews/a.png")) == COLOURS[1], axis=-1).any()
    Path("classes.txt").write_text("a\nb\nc")
    assert "matched by colour" in run("evaluate", "--classes", "classes.txt", status=1).stderr


def test_evaluate_scores_the_foreground_of_0_255_masks(samples):
    for name, sample in zip("abc", disc_samples(3), strict=True):
        np.save(f"predictions/{name}.npy", sample["logits"][:2])
        Image.fromarray((sample["truth"] == 1) * np.uint8(255)).save(f"truth/{name}.png")
    assert set(json.loads(run("evaluate", "--json").stdout)["after"]["per_class"]) == {"0", "1"}


def _figures(*flags):
    return json.loads(run("evaluate", "--json", *flags).stdout)["before"]


def _save_labels(folder, make, palettes=(None,) * 3):
    for name, sample, palette in zip("abc", disc_samples(3), palettes, strict=True):
        for old in Path(folder).glob(f"{name}.*"):
            old.unlink()
        picture = Image.fromarray(make(sample["truth"]).astype(np.uint8))
        if palette is not None:
            picture.putpalette(palette.astype(np.uint8).tobytes())
        picture.save(f"{folder}/{name}.png")


@pytest.mark.parametrize("truth", ["reversed palette", "colours", "other colours"])
def test_the_truth_is_matched_however_it_shows_its_classes(samples, truth):
    _save_labels("predictions", lambda ids: ids, [COLOURS] * 3)
    if truth == "reversed palette":
        _save_labels("truth", lambda ids: 2 - ids, [COLOURS[::-1]] * 3)
    elif truth == "colours":
        _save_labels("truth", lambda ids: COLOURS[ids])
    else:
        _save_labels("truth", lambda ids: ids, [255 - COLOURS] * 3)
    figures = _figures()
    assert (figures["miou"], len(figures["per_class"])) == (1, 3)


def test_colours_that_the_truth_never_has_are_refused(samples):
    _save_labels("predictions", lambda ids: COLOURS[ids])
    _save_labels("truth", lambda ids: 255 - COLOURS[ids])
    assert "share no colour" in run("evaluate", status=1).stderr


def test_an_unknown_colour_among_palette_labels_is_filled_in(samples):
    _save_labels("truth", lambda ids: COLOURS[ids])
    palette = np.vstack([COLOURS, [255, 255, 255]])
    _save_labels("predictions", lambda ids: np.where(np.arange(96) < 5, 3, ids), [palette] * 3)
    assert _figures("--ignore", "white")["miou"] == 1


def test_an_outline_of_255_is_void_though_the_predictions_have_that_class(samples):
    _save_labels("predictions", np.array([0, 2, 255]).take)
    _save_labels("truth", lambda ids: np.where(find_boundaries(ids), 255, 2 * (ids > 0)))
    assert set(_figures()["per_class"]) == {"0", "2"}


def test_a_damaged_truth_is_named(samples):
    Path("truth/b.png").write_bytes(b"cut short")
    assert "b.png" in run("evaluate", status=1).stderr.splitlines()[-1]


def test_255_is_scored_where_the_predictions_have_it_as_a_class(samples):
    for folder in "predictions", "truth":
        _save_labels(folder, np.array([0, 100, 255]).take)
    assert set(_figures()["per_class"]) == {"0", "100", "255"}
    assert set(_figures("--ignore", "255")["per_class"]) == {"0", "100"}


def test_a_stray_255_in_a_prediction_leaves_the_void_void(samples):
    _save_labels(
        "predictions", lambda ids: np.where(np.arange(ids.size).reshape(ids.shape), ids, 255)
    )
    assert set(_figures()["per_class"]) == {"0", "1", "2"}


def test_one_odd_truth_does_not_void_the_foreground_of_the_others(samples):
    for name, sample in zip("abc", disc_samples(3), strict=True):
        np.save(f"predictions/{name}.npy", sample["logits"][:2])
    _save_labels("truth", lambda ids: 255 * (ids == 1))
    clean = _figures()
    Image.fromarray((disc_samples(3)[0]["truth"] == 1).astype(np.uint8)).save("truth/a.png")
    assert _figures() == clean


@pytest.mark.parametrize("where", ["images", "truth"])
def test_no_data_is_not_scored(samples, where):
    key = where.removesuffix("s")
    blank = samples[1][key].astype(np.int16)
    blank[-9:] = -9999
    Path(f"{where}/b.png").unlink()
    options = {"photometric": "rgb"} if where == "images" else {}
    tifffile.imwrite(f"{where}/b.tif", blank, extratags=[(42113, "s", 0, "-9999", True)], **options)
    points = sum(row["points"] for row in _figures()["per_class"].values())
    assert points == (3 * 72 - 5 - 9) * 96
    for command in ["tune", "--trials", "2"], ["fit", "--passes", "2"]:
        run(*command, "-o", "params.json")


def test_a_missing_partner_fails_after_the_rest_is_scored(samples, tmp_path):
    (tmp_path / "truth" / "c.png").unlink()
    assert run("evaluate", status=1).stdout.rstrip() == str(pydcrf.evaluate(named(samples[:2])))


def test_a_faulty_sample_is_called_by_its_name(samples):
    Image.fromarray(samples[1]["truth"].T).save("truth/b.png")
    assert "Error: b: truth/b.png: its grid is (96, 72)" in run("evaluate", status=1).stderr


def test_tune_writes_the_librarys_result(samples):
    result = run("tune", "-o", "new/tuned.json", "--trials", "10", "--seed", "3")
    assert "bias alone" in result.stdout
    assert pydcrf.Params.load("new/tuned.json") == pydcrf.tune(samples, trials=10, seed=3)


def test_fit_writes_the_librarys_result(samples):
    flags = "--compat", "diagonal", "--passes", "3", "--preset", "irn", "--iterations", "2"
    said = run("fit", "-o", "fitted.json", *flags).stdout
    assert "bias alone" in said and said.endswith("Wrote fitted.json.\n")
    start = replace(pydcrf.PRESETS["irn"], iterations=2)
    expected = pydcrf.fit(samples, "diagonal", params=start, passes=3)
    assert pydcrf.Params.load("fitted.json") == expected
    assert "mIoU" in run("evaluate", "--params", "fitted.json").stdout


def test_fit_keeps_a_width_or_iterations_that_a_flag_gives(samples):
    run("fit", "-o", "fitted.json", "--passes", "3", "--iterations", "2", "--bilateral-sxy", "5")
    fitted = pydcrf.Params.load("fitted.json")
    assert (fitted.iterations, fitted.bilateral_sxy) == (2, 5)
    assert "bilateral_sxy" not in fitted.relative


def test_fit_takes_a_balance(samples):
    run("fit", "-o", "fitted.json", "--loss", "likelihood", "--balance", "0", "--passes", "3")
    expected = pydcrf.fit(samples, loss="likelihood", balance=0, passes=3)
    assert pydcrf.Params.load("fitted.json") == expected


@pytest.mark.parametrize("command", ["tune", "fit"])
def test_an_input_is_never_replaced(samples, command):
    assert "truth/a.png" in run(command, "-o", "truth/a.png", status=2).stderr
    assert np.array_equal(Image.open("truth/a.png"), samples[0]["truth"])
