"""`pydcrf refine` on folders."""

import itertools
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import file_scenes
import numpy as np
import pytest
from file_scenes import load, rough_classes, run, save, true_classes

import pydcrf
from pydcrf._base.recipes import LOG_NAME

COMMAND = ["refine", "images", "masks", "-o", "out", "--preset", file_scenes.PRESET]


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add(name, prediction=None, image_suffix=".png"):
    save(Path("images", name).with_suffix(image_suffix), file_scenes.photograph())
    return save(Path("masks", name), rough_classes() if prediction is None else prediction)


def outputs(folder="out"):
    found = Path(folder).rglob("*")
    return {path.relative_to(folder).as_posix() for path in found if path.is_file()} - {LOG_NAME}


def test_files_pair_by_name_in_any_spelling_and_clutter_is_passed_over():
    names = {"a.PNG", "with space.v2.png", "straße/日本語.tif", "straße/deeper/a.bmp"}
    for name in names:
        add(name, image_suffix=".BMP")
    save(Path("images/cafe\u0301.png"), file_scenes.photograph())
    save(Path("masks/caf\u00e9.png"), rough_classes())
    for clutter in (".DS_Store", "Thumbs.db", "._a.PNG", "classes.txt", "straße/desktop.ini"):
        Path("masks", clutter).write_bytes(b"\0")
    Path("masks/straße/loop").symlink_to(Path("masks").absolute())
    result = run(*COMMAND)
    share = np.mean(rough_classes() != true_classes())
    assert f"5 files done, 0 failed; {share:.2%} of pixels changed" in result.stdout
    assert not result.stderr
    assert outputs() == {*names, "caf\u00e9.png"}
    assert all(np.array_equal(load(Path("out", name)), true_classes()) for name in outputs())


def test_bad_files_are_named_and_the_others_are_done():
    for name in ("a.png", "cut.png", "twice.png", "twice.bmp", "lonely.png", "unused.png", "z.png"):
        add(name)
    add("small.png", rough_classes()[::2])
    add("loop.png").unlink()
    Path("masks/loop.png").symlink_to("loop.png")
    Path("masks/cut.png").write_bytes(Path("masks/a.png").read_bytes()[:60])
    Path("images/lonely.png").unlink()
    Path("masks/unused.png").unlink()
    result = run(*COMMAND, status=1)
    assert outputs() == {"a.png", "z.png"}
    assert "2 files done, 6 failed" in result.stdout
    assert len(result.stderr.splitlines()) == 6
    for name in ("cut", "twice", "lonely", "unused", "small", "loop"):
        assert f"{name}.png" in result.stderr


ODD_FILES = {
    "class ids": rough_classes(),
    "a 0/1 mask": (rough_classes() == 1).astype(np.uint8),
    "a 0/255 mask": (rough_classes() == 1) * np.uint8(255),
    "a soft mask": file_scenes.soft_mask(),
    "nested ids": np.digitize(np.hypot(*np.ogrid[-24:24, -32:32]), [20, 8]).astype(np.uint8),
    "a binary array": (rough_classes() == 1).astype(int),
    "colours": np.array([[0, 0, 0], [255, 0, 0], [9, 99, 0]], np.uint8)[rough_classes()],
    "probabilities": file_scenes.probabilities(),
    "class-last logits": np.moveaxis(file_scenes.logits()[:, ::2, ::4], 0, -1),
    "foreground logits": file_scenes.logits()[1],
    "ids in an array": rough_classes().astype(int),
}


@pytest.fixture(scope="module")
def alone():
    """The bytes that each kind of file gives by itself, by the output's suffix."""
    return {}


@pytest.mark.parametrize(("usual", "odd"), [*itertools.permutations(ODD_FILES, 2)])
def test_each_file_is_read_as_it_would_be_alone(usual, odd, alone):
    for name, kind in zip("abc", (odd, usual, usual), strict=True):
        add(name + (".png" if ODD_FILES[kind].dtype == np.uint8 else ".npy"), ODD_FILES[kind])
    run(*COMMAND)
    for name, kind in ("a", odd), ("b", usual):
        (given,), (out,) = Path("masks").glob(f"{name}.*"), Path("out").glob(f"{name}.*")
        if (kind, out.suffix) not in alone:
            own = Path(f"alone{out.suffix}")
            run("refine", f"images/{name}.png", given, "-o", own, "--output=labels", *COMMAND[-2:])
            alone[kind, out.suffix] = own.read_bytes()
        assert out.read_bytes() == alone[kind, out.suffix]


def test_an_odd_reading_is_named():
    add("a.png"), add("b.png"), add("odd.png", file_scenes.soft_mask())
    lines = run(*COMMAND).stdout.splitlines()
    assert lines[0] == f"Read {Path('masks/a.png')} and 1 more as hard labels."
    assert lines[1].startswith(f"Read {Path('masks/odd.png')} as a soft mask")


@pytest.mark.parametrize("peak", [2, 5, 30, 80])
def test_the_folder_settles_a_nearly_empty_soft_mask(peak):
    for index in range(7):
        add(f"{index}.png", file_scenes.soft_mask(peak))
    add("z.png", file_scenes.soft_mask())
    run(*COMMAND)
    assert not load("out/0.png").any()
    assert np.array_equal(load("out/z.png"), (true_classes() == 1) * 255)


def test_a_percent_mask_among_soft_masks_is_named():
    add("a.png", file_scenes.soft_mask()), add("b.png", file_scenes.soft_mask(100))
    assert "b.png: its values, 0 to 100" in run(*COMMAND, status=1).stderr


def test_an_empty_coarse_map_among_others_is_empty():
    add("a.png", file_scenes.soft_mask()[::2, ::2]), add("b.png", np.zeros((24, 32), np.uint8))
    run(*COMMAND)
    assert np.array_equal(load("out/b.png"), np.zeros(file_scenes.SHAPE))


def test_resume_draws_a_stale_preview_again():
    add("a.png")
    run(*COMMAND, "--preview", "v"), run(*COMMAND, "--iterations", 0)
    assert "1 file done" in run(*COMMAND, "--iterations", 0, "--resume", "--preview", "v").stdout


def test_a_folder_of_masks_pairs_by_name():
    for name, half in ("a.png", np.s_[:24]), ("b.png", np.s_[24:]):
        add(name)
        mask = np.zeros(file_scenes.SHAPE, bool)
        mask[half] = True
        save(Path("regions", name), mask)
    run(*COMMAND, "--mask", "regions")
    for name, inside, outside in ("a", np.s_[:20], np.s_[24:]), ("b", np.s_[26:], np.s_[:24]):
        assert np.array_equal(load(f"out/{name}.png")[inside], true_classes()[inside])
        assert np.array_equal(load(f"out/{name}.png")[outside], rough_classes()[outside])


def test_crisp_faint_and_empty_masks_among_soft_ones_are_soft():
    add("crisp.jpg", (rough_classes() == 1) * np.uint8(255))
    add("empty.png", np.zeros(file_scenes.SHAPE, np.uint8))
    add("faint.png", file_scenes.soft_mask(30))
    add("soft.png", file_scenes.soft_mask())
    assert "soft mask" in run(*COMMAND).stdout
    assert outputs() == {"crisp.png", "empty.png", "faint.png", "soft.png"}
    assert not load("out/faint.png").any()
    assert np.array_equal(load("out/soft.png"), (true_classes() == 1) * 255)


def test_faint_logits_among_others_are_logits():
    faint = file_scenes.logits() / 10
    for index in range(9):
        add(f"{index}.npy", np.moveaxis(faint, 0, -1))
    add("z.npy", np.moveaxis(file_scenes.logits(), 0, -1))
    assert "logits, with the class axis last" in run(*COMMAND, "--iterations", 1).stdout
    params = pydcrf.Params(1, 3, 3, 50, 5, 10)
    expected = pydcrf.refine(file_scenes.photograph(), logits=faint, params=params)
    assert np.array_equal(load("out/0.png"), expected)


def test_a_grey_file_among_colour_labels_has_no_void():
    greys = np.array([[0] * 3, [100] * 3, [255] * 3], np.uint8)
    add("grey.png", greys[rough_classes()])
    add("red.png", (greys * np.uint8([1, 0, 0]))[rough_classes()])
    run(*COMMAND)
    assert np.array_equal(load("out/grey.png"), greys[true_classes()])


CHANGES = {
    "the prediction": lambda: add("a.png", rough_classes()[::-1]) and [],
    "the image": lambda: save(Path("images/a.png"), 255 - file_scenes.photograph()) and [],
    "the output": lambda: save(Path("out/a.png"), rough_classes()) and [],
    "no output": lambda: Path("out/a.png").unlink() or [],
    "a parameter": lambda: ["--iterations", "0"],
    "a reading": lambda: ["--ignore", "2"],
}


@pytest.mark.parametrize("change", CHANGES)
def test_resume_skips_only_what_the_same_inputs_and_settings_made(change):
    add("a.png"), add("b.png")
    run(*COMMAND)
    assert "0 files done, 2 skipped" in run(*COMMAND, "--resume").stdout
    flags = CHANGES[change]()
    said = run(*COMMAND, *flags, "--resume").stdout
    assert ("2 files done, 0 failed" if flags else "1 file done, 1 skipped") in said
    run(*COMMAND, *flags, "-o", "fresh")
    assert np.array_equal(load("out/a.png"), load("fresh/a.png"))


def test_resume_of_one_file():
    command = "refine", "images/a.png", add("a.png"), "-o", "a.png", "--resume"
    assert "1 file done" in run(*command).stdout
    assert "1 skipped" in run(*command).stdout
    assert "1 file done" in run(*command, "--preset", "irn").stdout


@pytest.mark.parametrize("out", ["masks", "images", "./masks/../masks", "masks/sub", "out.png"])
def test_an_output_folder_that_holds_inputs_is_refused(out):
    add("a.png"), add("sub/a.png")
    before = outputs(".")
    status = 2 if out in ("masks/sub", "out.png") else 1
    assert len(run("refine", "images", "masks", "-o", out, status=status).stderr.splitlines()) == 1
    assert outputs(".") == before
    assert np.array_equal(load("masks/sub/a.png"), rough_classes())


def test_an_output_that_would_land_on_an_input_is_refused():
    add("a.png"), add("masks/a.png")
    assert "also an input" in run("refine", "images", "masks", "-o", ".", status=1).stderr
    assert not Path("a.png").exists()


def test_an_output_folder_among_the_inputs_is_not_read_back():
    add("a.png")
    for _ in range(2):
        assert "1 file done, 0 failed" in run("refine", "images", "masks", "-o", "masks/out").stdout


def test_previews_do_not_go_among_the_outputs():
    add("a.png")
    assert "both go to out" in run(*COMMAND, "--preview", "out", status=2).stderr


def test_folders_without_a_pair_say_why():
    Path("images").mkdir(), Path("masks").mkdir()
    assert "hold no picture" in run(*COMMAND, status=1).stderr
    add("a.png").rename("masks/b.png")
    assert re.search(r"pair by name: .*[ab]\.png", run(*COMMAND, status=1).stderr)


def test_previews_of_the_first_pair_or_of_all():
    add("a.png"), add("sub/b.png")
    run(*COMMAND, "--preview", "first.png")
    run(*COMMAND, "--preview", "previews")
    assert outputs("previews") == {"a.png", "sub/b.png"}
    assert np.array_equal(load("first.png"), load("previews/a.png"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    import termios

    add("a.png")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([sys.executable, "-m", "pydcrf", *COMMAND], stderr=theirs, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert b"0/1" in terminal.read(4096)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_run_leaves_whole_files_and_resumes(name):
    for index in range(60):
        add(f"{index:02}.png")
    with subprocess.Popen(
        [sys.executable, "-m", "pydcrf", *COMMAND, "--iterations", "2000", "--jobs", "1"],
        stderr=subprocess.PIPE,
        text=True,
        # A job that a shell runs in the background inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not Path("out/02.png").exists():
            time.sleep(0.002)
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (-9 if name == "SIGKILL" else 130)
    written = [Path("out", name) for name in outputs() if not name.startswith(".")]
    assert 0 < len(written) < 60
    assert all(np.array_equal(load(path), true_classes()) for path in written)
    for index in range(len(written) + 1, 60):  # They are slow.
        Path(f"images/{index:02}.png").unlink(), Path(f"masks/{index:02}.png").unlink()
    said = run(*COMMAND, "--iterations", "2000", "--resume").stdout
    assert int(re.search(r"(\d+) skipped, 0 failed", said)[1]) >= len(written) - 2 > 0
