"""Writing outputs so that an interrupted run leaves no partial one."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FilePath = str | os.PathLike[str]

_KEPT_CHARACTERS = 50
_PARTIAL = re.compile(r"\.partial-[0-9a-f]{12}-(.+)")


@contextmanager
def scratch_path(path: FilePath) -> Iterator[Path]:
    """A hidden name beside `path`. Whatever has that name after the block is deleted.

    It ends in the end of `path`'s name, so writers that go by the suffix work. Missing folders
    are made.
    """
    folder, name = _place(path)
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f".partial-{os.urandom(6).hex()}-{name}"
    try:
        yield scratch
    except OSError as error:
        if str(error.filename) == str(scratch):  # Nobody knows it by that name.
            error.filename = os.fspath(path)
        raise
    finally:
        _delete(scratch)


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A name to write to, which becomes `path`, or its link's target, if the block succeeds."""
    with scratch_path(path) as scratch:
        yield scratch
        scratch.replace(os.path.realpath(path))


@contextmanager
def clearing_leftovers(outputs: Iterable[FilePath]) -> Iterator[None]:
    """Once the block has succeeded, delete what killed runs left of these outputs.

    Only what was there before the block goes, so another run's work in progress is safe.
    """
    places = set(map(_place, outputs))
    leftovers = [
        entry
        for folder in {folder for folder, _ in places}
        for entry in folder.glob(".partial-*")
        if (found := _PARTIAL.fullmatch(entry.name)) and (folder, found[1]) in places
    ]
    yield
    for entry in leftovers:
        with suppress(OSError):  # It may be another user's.
            _delete(entry)


def _place(path: FilePath) -> tuple[Path, str]:
    return Path(os.path.realpath(path)).parent, Path(path).name[-_KEPT_CHARACTERS:]


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():  # On a read-only disk, deleting what is not there is an error too.
        path.unlink()
