"""Every Python block, and every `$ pydcrf` line, of the manual runs as written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import file_scenes
import numpy as np
import pytest
import tifffile
from scipy.special import expit

import pydcrf

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXTRAS = ("torch", "keras", "tensorflow", "jax", "dask", "distributed", "zarr", "nibabel")
# A process for each command would spend most of its time on imports.
PRELUDE = """
def _run(line):
    import shlex
    from pydcrf.cli import main
    assert not main(shlex.split(line, True)[1:], standalone_mode=False)
"""


def script_of(page):
    parts = []
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            parts.append(code)
            continue
        for line in re.findall(r"^\$ (pydcrf .*)", code.replace("\\\n", " "), re.MULTILINE):
            parts.append(f"_run({line!r})")
    return "\n".join(parts)


def marked(page):
    """Keras and its back end take many seconds to start."""
    marks = [pytest.mark.slow] * ("import keras" in script_of(page))
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if script_of(page)])
def test_the_code_runs(page, tmp_path):
    command = [sys.executable, "-c", PRELUDE + script_of(page)]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    missing = re.search(r"No module named '(\w+)|pip install '?(\w+)", run.stderr)
    if run.returncode and missing and (missing[1] or missing[2]) in EXTRAS:
        pytest.skip(f"the rest of the page needs {missing[1] or missing[2]}")
    assert run.returncode == 0, run.stderr[-3000:]


@pytest.mark.parametrize("kind", ["classes", "regions"])
def test_the_commands_for_nnunet_mend_a_ball_and_its_core(tmp_path, monkeypatch, kind):
    nibabel = pytest.importorskip("nibabel", reason="needs the nifti extra")
    monkeypatch.chdir(tmp_path)
    radius = np.linalg.norm(np.indices((16, 40, 48)).T - (8, 20, 24), axis=-1).T
    truth = np.array([radius < 7, radius < 4])
    scan = np.random.default_rng(0).normal(100.0 * truth.sum(axis=0), 10)
    whole, core = expit(3 * (7.3 - radius)), expit(3 * (4.3 - radius))
    Path("imagesTs").mkdir()
    nibabel.save(nibabel.Nifti1Image(scan.T, np.eye(4)), "imagesTs/case_0000.nii.gz")
    manual = "\n".join(page.read_text("utf-8") for page in PAGES)
    lines = re.findall(r"^pydcrf (refine imagesTs\S* (\S+) -o (\S+).*)", manual, re.MULTILINE)
    line, scores, out = next(x for x in lines if ("--kind masks" in x[0]) == (kind == "regions"))
    Path(scores).mkdir()
    planes = [whole, core] if kind == "regions" else [1 - whole, whole - core, core]
    np.savez(Path(scores, "case.npz"), probabilities=planes)
    file_scenes.run(*shlex.split(line, True))
    found = nibabel.load(Path(out, "case.nii.gz")).get_fdata().T
    assert np.mean(found == (truth if kind == "regions" else truth.sum(axis=0))) > 0.998


def test_a_geotiffs_no_data_acts_as_the_mask_of_the_recipe(tmp_path):
    bands, logits = file_scenes.photograph().astype(np.uint16) * 40 + 1, file_scenes.logits()
    bands[:, :12] = 0
    scene, cover = tmp_path / "scene.tif", tmp_path / "cover.tif"
    tifffile.imwrite(scene, bands, extratags=[(42113, "s", 0, "0")])  # GDAL's no-data tag
    file_scenes.run("refine", scene, file_scenes.save(tmp_path / "scores.npy", logits), "-o", cover)
    has_data = bands.any(axis=-1)
    expected = np.where(has_data, pydcrf.refine(bands, logits=logits, mask=has_data), 255)
    assert np.array_equal(tifffile.imread(cover), expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
