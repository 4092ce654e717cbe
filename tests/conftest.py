import re
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# The reasons for a skip that installing something would cure.
MISSING = re.compile(r"extra|pip install|shared|could not import|page needs")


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


@pytest.fixture
def traced_arrays(monkeypatch):
    """Has NumPy make every array, since tracemalloc does not see the core's pool."""
    monkeypatch.setattr("pydcrf._engine.grid._MOST_POOLED", 0)


def pytest_addoption(parser):
    parser.addoption(
        "--complete",
        action="store_true",
        help="fail if a test skips for want of an extra, pydensecrf or the data sets",
    )


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("complete") and reporter:
        reasons = {report.longrepr[2] for report in reporter.stats.get("skipped", [])}
        if wanting := sorted(filter(MISSING.search, reasons)):
            reporter.write_line(f"\nThe run is not complete: {'; '.join(wanting)}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
