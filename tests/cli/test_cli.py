"""The command line: single files, the demo, help and mistakes."""

import subprocess
import sys
from dataclasses import fields, replace
from unittest import mock

import file_scenes
import numpy as np
import pytest
from file_scenes import load, run, save
from skimage.data import astronaut

import pydcrf
from pydcrf.cli import refine_job
from pydcrf.cli.samples import load_samples
from pydcrf.io import Options


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "photo.png", file_scenes.photograph())
    save(tmp_path / "mask.png", file_scenes.rough_classes())
    save(tmp_path / "logits.npy", file_scenes.logits()[:, ::4, ::4])


def test_help_lists_every_command_and_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "pydcrf", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for name in ("demo", "refine", "evaluate", "tune", "fit", "bench"):
        assert f"\n  {name} " in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"cv2", "PIL", "scipy", "skimage", "tifffile", "tqdm", "dask", "nibabel"}


def test_every_number_of_params_has_a_flag():
    text = run("refine", "--help").output
    for field in fields(pydcrf.Params):
        if isinstance(field.default, int | float) and not isinstance(field.default, bool):
            assert f"--{field.name.replace('_', '-')} " in text


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("", {}),
        ("--preset deeplab", {"params": "deeplab"}),
        ("--params p.json", {"params": pydcrf.Params(iterations=1)}),
        ("--bilateral-sxy 30,5", {"bilateral_sxy": (30, 5)}),
        ("--bilateral-contrast 0.5 --cell-size 2", {"bilateral_contrast": 0.5, "cell_size": 2}),
        (
            "--preset irn --bilateral-weight 0",
            {"params": replace(pydcrf.PRESETS["irn"], bilateral_weight=0)},
        ),
        ("--align-corners --jobs 1", {"align_corners": True}),
        ("--value-range -9000 9000", {"value_range": (-9000, 9000)}),
    ],
)
def test_flags_mean_what_refines_arguments_mean(flags, arguments):
    pydcrf.Params(iterations=1).save("p.json")
    run("refine", "photo.png", "logits.npy", "-o", "new/out.npy", *flags.split())
    logits = np.load("logits.npy")
    expected = pydcrf.refine(file_scenes.photograph(), logits=logits, output="probs", **arguments)
    assert np.array_equal(np.load("new/out.npy"), expected)


def test_confidence_reaches_the_crf():
    run("refine", "photo.png", "mask.png", "-o", "out.png", "--confidence", "0.99999999")
    assert np.array_equal(load("out.png"), file_scenes.rough_classes())


def test_it_says_its_reading_and_the_share_changed():
    text = run("refine", "photo.png", "mask.png", "-o", "out.png", "--preset", "irn").stdout
    share = np.mean(file_scenes.rough_classes() != file_scenes.true_classes())
    assert "as hard labels" in text
    assert f"1 file done, 0 failed; {share:.2%} of pixels changed" in text


def test_an_ignore_that_matches_nothing_is_pointed_out():
    result = run("refine", "photo.png", "mask.png", "-o", "out.png", "--ignore", "green")
    assert "no pixel is #008000" in result.stderr
    assert not run("refine", "photo.png", "mask.png", "-o", "out.png", "--ignore", 2).stderr


def test_only_the_first_ten_classes_that_vanish_are_named(tmp_path):
    specks = file_scenes.true_classes()
    specks[2, 4:56:4] = range(10, 23)
    save(tmp_path / "mask.png", specks)
    text = run("refine", "photo.png", "mask.png", "-o", "o.png", "--preset", "irn").stdout
    assert text.count("Vanished: ") == 11 and "Vanished: 3 more." in text


def test_two_files_may_go_into_a_folder():
    run("refine", "photo.png", "logits.npy", "-o", "results/")
    assert load("results/logits.png").shape == file_scenes.SHAPE


def test_tiles_give_the_whole_images_labels():
    pytest.importorskip("distributed", reason="needs the dask extra")
    command = "refine", "photo.png", "logits.npy", "--bilateral-sxy", 12
    run(*command, "-o", "whole.png")
    assert "as logits" in run(*command, "-o", "tiled.tif", "--tile", 32).stdout
    assert np.array_equal(load("tiled.tif"), load("whole.png"))


def test_the_preview_shows_the_image_before_after_and_the_changes():
    run("refine", "photo.png", "mask.png", "-o", "o.png", "--preset", "irn", "--preview", "p.png")
    # The middle of each of the scene's pixels, which are drawn 8 times as large.
    photo, before, after, changes = (
        load("p.png")[44 + 4 : 44 + 384 : 8, left + 4 : left + 512 : 8]
        for left in range(16, 4 * 528, 528)
    )
    changed = file_scenes.rough_classes() != file_scenes.true_classes()
    assert np.array_equal(photo, file_scenes.photograph())
    assert np.array_equal((before != after).any(axis=-1), changed)
    assert np.array_equal(np.ptp(changes, axis=-1) > 0, changed)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("refine photo.png missing.png -o out.png", "missing.png"),
        ("refine photo.png mask.png", "--out"),
        ("refine photo.png mask.png -o out.jpg", "JPEG"),
        ("refine photo.png mask.png -o out", ".png"),
        ("refine photo.png mask.png -o mask.png", "also an input"),
        ("refine photo.png mask.png -o mask.png/out.png", "mask.png"),
        ("refine photo.png mask.png -o out.png --preview out.png", "different names"),
        ("refine photo.png . -o out.png", "files or folders"),
        ("refine . . -o out", "a folder each"),
        ("refine photo.png mask.png -o out.png --preset deeplap", "deeplab"),
        ("refine photo.png mask.png -o out.png --params mask.png", "not JSON"),
        ("refine photo.png mask.png -o out.png --params mask.png --preset irn", "keep one"),
        ("refine photo.png mask.png -o out.png --gaussian-sxy 0", "above 0"),
        ("refine photo.png mask.png -o out.png --gaussian-sxy wide", "wide"),
        ("refine photo.png mask.png -o out.png --iterations -1", "iterations"),
        ("refine photo.png mask.png -o out.png --ignore blak", "#ff8000"),
        ("refine photo.png mask.png -o out.png --confidence 0.2", "chance"),
        ("refine photo.png mask.png -o out.png --channel-axis last", "--channel-axis"),
        ("refine photo.png logits.npy -o out.png --ignore 0", "for hard labels"),
        ("refine photo.png logits.npy -o out.png --kind probs", "--kind logits"),
        ("refine photo.png logits.npy -o out.png --class-axis 7", "--class-axis"),
        ("refine photo.png small.png -o out.png", "--extent image"),
        ("refine notes.txt mask.png -o out.png", "not supported"),
        ("refine photo.png mask.png -o out.png --extent 0:48,0", "START:STOP for each axis"),
        ("refine photo.png mask.png -o out.png --image-list notes.txt", "of COCO results"),
        ("refine photo.png mask.png -o out.zarr", "add --tile"),
        ("refine photo.png mask.png -o out.tif --tile 32 --preview p.png", "whole image"),
        *(
            (
                f"refine . coco.json -o out.json {flags}",
                f"{flags.split()[0]} does not apply to a COCO",
            )
            for flags in ("--resume", "--tile 32", "--preview p.png", "--output probs")
        ),
        ("evaluate photo.png mask.png mask.png --kind instances", "is for `pydcrf refine`"),
        ("bench photo.png", "both IMAGE and PREDICTION"),
        ("bench deep.npy logits.npy", "needs an 8-bit"),
        ("demo photo.png", "is a file"),
        ("polish", "polish"),
        ("--polish", "polish"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(tmp_path, line, words):
    save(tmp_path / "small.png", file_scenes.rough_classes()[::2])
    (tmp_path / "notes.txt").write_text("no picture")
    (tmp_path / "coco.json").write_text("{}")
    save(tmp_path / "deep.npy", file_scenes.photograph() * np.uint16(50))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = file_scenes.CliRunner().invoke(file_scenes.main, line.split(), catch_exceptions=False)
    assert result.exit_code != 0
    assert len(result.stderr.splitlines()) == 1
    assert words in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_demo_and_the_command_that_it_suggests(tmp_path):
    text = run("demo").stdout
    folder = tmp_path / "pydcrf-demo"
    names = {path.name for path in folder.iterdir()}
    assert names == {"photo.png", "logits.npy", "labels.png", "preview.png"}
    assert f"{pydcrf.build_info()['isa']} on {pydcrf.build_info()['threads']} thread" in text
    assert np.array_equal(load(folder / "photo.png"), astronaut())
    labels = load(folder / "labels.png")
    assert (labels[120, 220], labels[20, 330]) == (15, 0)  # Her face, and the wall.
    (folder / "labels.png").unlink()
    run(*text.splitlines()[-1].split()[1:])
    assert np.array_equal(load(folder / "labels.png"), labels)


def test_truth_is_read_in_the_predictions_ids(tmp_path):
    colours = np.array([[0, 0, 0], [255, 128, 0], [10, 200, 250]], np.uint8)
    paths = [tmp_path / name for name in ("photo.png", "guess.png", "truth.png")]
    save(paths[1], colours[file_scenes.true_classes()])
    save(paths[2], colours[file_scenes.true_classes()])
    samples, problems = load_samples(*paths, Options(ignore="black"))
    (sample,) = samples
    assert not problems
    scored = sample["truth"] != sample["void"]
    assert np.array_equal(sample["truth"][scored], sample["labels"][scored])
    assert np.array_equal(sample["truth"] == sample["void"], file_scenes.true_classes() == 0)
    assert samples.class_name(sample["truth"][10, 10]) == "#ff8000"
    with pytest.raises(ValueError, match="one has colours"):
        load_samples(paths[0], tmp_path / "logits.npy", paths[2], Options())


def test_an_unwritable_output_is_called_by_its_own_name(monkeypatch):
    def refuse(path, *arguments):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    said = run("refine", "photo.png", "mask.png", "-o", "out.png", status=1).stderr
    assert said == "Error: out.png: Permission denied\n"


@pytest.mark.parametrize("suffix", [".png", ".npy"])
def test_tiles_read_a_folder_as_without_them(tmp_path, suffix):
    pytest.importorskip("distributed", reason="needs the dask extra")
    void = np.where(file_scenes.rough_classes() == 2, 255, file_scenes.rough_classes()).astype(
        np.uint8
    )
    contents = [void, void * (void == 255)] if suffix == ".png" else [file_scenes.logits()] * 2
    for name, content in zip(("a", "sub/b"), contents, strict=True):
        save(tmp_path / f"images/{name}.png", file_scenes.photograph())
        save(tmp_path / f"masks/{name}{suffix}", content)
    (tmp_path / "images/0.png").write_bytes(b"cut short")
    save(tmp_path / f"masks/0{suffix}", contents[0])
    whole = run("refine", "images", "masks", "-o", "whole", status=1)
    tiled = run("refine", "images", "masks", "-o", "tiled", "--tile", 32, status=1)
    assert tiled.stdout.splitlines()[0] == whole.stdout.splitlines()[0]
    assert "2 files done, 1 failed" in tiled.stdout
    for name in ("a.png", "sub/b.png"):
        assert np.mean(load(f"tiled/{name}") == load(f"whole/{name}")) >= 0.999


def test_a_folder_that_needs_tiles_is_surveyed_one_file_at_a_time():
    pytest.importorskip("distributed", reason="needs the dask extra")
    with mock.patch.object(refine_job, "survey", wraps=refine_job.survey) as survey:
        for flags in ["--tile", 99], []:
            run("refine", "photo.png", "mask.png", "-o", "out/", "--jobs", 3, *flags)
    assert [call.kwargs["jobs"] for call in survey.call_args_list] == [1, 3]


@pytest.mark.parametrize("out", ["out/mask.png", "out/"])
def test_a_later_run_clears_what_a_kill_left(tmp_path, out):
    script = (
        "import os, sys; from pydcrf._base.atomic import atomic_path\n"
        "with atomic_path('out/mask.png') as ours, atomic_path('out/other.png') as others:\n"
        "    ours.touch(), others.touch(), os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    run("refine", "photo.png", "mask.png", "-o", out)
    names = sorted(path.name.rpartition("-")[2] for path in (tmp_path / "out").glob("*.png"))
    assert names == ["mask.png", "other.png"]
