"""Every Python block, and every `$ pydcrf` line, of the manual runs as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXTRAS = ("torch", "keras", "tensorflow", "jax", "dask", "distributed", "zarr", "nibabel")


def script_of(page):
    parts = []
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            parts.append(code)
            continue
        for line in re.findall(r"^\$ (pydcrf .*)", code.replace("\\\n", " "), re.MULTILINE):
            parts.append(
                "import shlex as _shlex, subprocess as _subprocess, sys as _sys\n"
                f"_subprocess.check_call([_sys.executable, '-m', *_shlex.split({line!r}, True)])"
            )
    return "\n".join(parts)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path):
    command = [sys.executable, "-c", script_of(page)]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    missing = re.search(r"No module named '(\w+)|pip install '?(\w+)", run.stderr)
    if run.returncode and missing and (missing[1] or missing[2]) in EXTRAS:
        pytest.skip(f"the rest of the page needs {missing[1] or missing[2]}")
    assert run.returncode == 0, run.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
