from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data_dir():
    """The research data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def peer():
    """pydensecrf's `densecrf` module."""
    return pytest.importorskip("pydensecrf.densecrf", reason="needs `pip install pydensecrf2`")
