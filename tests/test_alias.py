"""`install_as_pydensecrf` reaches the workers of a script."""

import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, sys

def which(_):
    from pydensecrf.densecrf import DenseCRF2D
    from pydensecrf.utils import unary_from_labels
    return DenseCRF2D.__module__, unary_from_labels.__module__

if __name__ == "__main__":
    import pydcrf
    pydcrf.install_as_pydensecrf()
    if sys.argv[1] == "joblib":
        import joblib
        found = joblib.Parallel(2)(joblib.delayed(which)(n) for n in range(2))
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            found = pool.map(which, [0])
    print(*found[0])
"""


@pytest.mark.parametrize(
    "workers", ["spawn", "joblib", *["forkserver"] * (sys.platform != "win32")]
)
def test_workers_get_pydcrf(tmp_path, workers):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py", workers], text=True)
    assert printed.split() == ["pydcrf.densecrf", "pydcrf.utils"]
