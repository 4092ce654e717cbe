"""Writing outputs so that an interrupted run leaves no partial one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden name beside `path` to write to, which becomes `path` if the block succeeds.

    It ends in the end of `path`'s name, so writers that go by the suffix work. Missing folders
    are made, and a symbolic link is written through.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}-{Path(path).name[-50:]}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)
