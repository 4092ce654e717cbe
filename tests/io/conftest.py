from importlib.util import find_spec
from pathlib import Path

import pytest
from file_scenes import PRESET, photograph, run, save


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in a new folder, which holds the scene as `photo.png`."""
    monkeypatch.chdir(tmp_path)
    save(Path("photo.png"), photograph())


@pytest.fixture(params=["whole", "in blocks"])
def refine(request, folder):
    """The command. Returns the output's name, or with `status` the error."""
    if request.param == "in blocks" and not find_spec("distributed"):
        pytest.skip("needs the dask extra")

    def refine(image, prediction, *flags, out="out.tif", status=0):
        flags = "--preset", PRESET, *["--tile", 48] * (request.param == "in blocks"), *flags
        result = run("refine", image, prediction, "-o", out, *flags, status=status)
        assert status == 0 or (len(result.stderr.splitlines()) == 1 and not Path(out).exists())
        return result.stderr if status else out

    return refine
