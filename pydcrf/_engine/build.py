"""What this process runs on."""

from typing import TypedDict

from pydcrf._engine import native
from pydcrf._engine.threads import thread_count
from pydcrf._version import __version__


class BuildInfo(TypedDict):
    version: str
    isa: str
    threads: int


def build_info() -> BuildInfo:
    """The package's version, the instruction set in use and the default thread count.

    Returns
    -------
    dict
        With the keys "version", "isa" ("baseline", "avx2" or "avx512") and "threads".

    Examples
    --------
    >>> sorted(pydcrf.build_info())
    ['isa', 'threads', 'version']
    """
    return {"version": __version__, "isa": native.ISA, "threads": thread_count()}
