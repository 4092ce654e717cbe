"""Every script in examples/ runs as a user would run it, and shows what it claims."""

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
    "volume": lambda before, after: before < 90 and after > 99,
    "frame_labels": lambda before, after: before < 80 and after > 98,
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(script, tmp_path):
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    percentages = map(float, re.findall(r"([\d.]+)%", done.stdout))
    assert CLAIMS[script.stem](*percentages), done.stdout
