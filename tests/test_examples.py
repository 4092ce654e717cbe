"""Every script in examples/ runs as a user would run it, and shows what it claims."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

# What must hold of the percentages that a script prints.
CLAIMS = {
    "deeplab_postprocessing": lambda before, after, changed: after > 20 and 1 < changed < 20,
    "label_image": lambda agreement, changed: agreement >= 99.5 and 1 < changed < 20,
    "sam_masks": lambda *changed: len(changed) == 3 and all(0 < x < 25 for x in changed),
    "volume": lambda before, after: before < 90 and after > 99,
    "frame_labels": lambda before, after: before < 80 and after > 98,
}


def marked(script):
    """An example that downloads a model runs only on request."""
    is_left_out = script.stem == "sam_masks" and not os.environ.get("PYDCRF_TEST_MODELS")
    mark = pytest.mark.skipif(is_left_out, reason="downloads a model; set PYDCRF_TEST_MODELS=1")
    return pytest.param(script, id=script.stem, marks=mark)


@pytest.mark.parametrize("script", [marked(path) for path in sorted(EXAMPLES.glob("*.py"))])
def test_example(script, tmp_path):
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    percentages = map(float, re.findall(r"([\d.]+)%", done.stdout))
    assert CLAIMS[script.stem](*percentages), done.stdout
