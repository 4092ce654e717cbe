import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
@pytest.mark.slow
def test_keras_layer(backend):
    """Keras fixes its back end at import, so each gets a process."""
    if not (find_spec("keras") and find_spec(backend)):
        pytest.skip(f"needs the `keras` extra and {backend}")
    checks = Path(__file__).with_name("crfrnn_keras_checks.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks],
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
