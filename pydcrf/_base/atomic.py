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


def scratch_name(path: FilePath, token: str) -> Path:
    """A hidden name beside `path`, from twelve hexadecimal digits of `token`.

    It ends in the end of `path`'s name, so writers that go by the suffix work.
    """
    folder, name = _place(path)
    return folder / f".partial-{token[:12]}-{name}"


@contextmanager
def naming_output(path: FilePath, scratch: Path) -> Iterator[None]:
    """Call a failed write by the output's name. Its error names `scratch`, or no file."""
    try:
        yield
    except OSError as error:
        is_ours = str(error.filename).startswith(str(scratch))
        if is_ours or (
            error.filename is None and error.errno and not isinstance(error, ConnectionError)
        ):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A name to write to, which becomes `path`, or its link's target, if the block succeeds.

    Missing folders are made, and a file that is replaced keeps its permissions.
    """
    scratch = scratch_name(path, os.urandom(6).hex())
    scratch.parent.mkdir(parents=True, exist_ok=True)
    try:
        with naming_output(path, scratch):
            yield scratch
            with suppress(OSError):  # There may be none, and some file systems have no modes.
                shutil.copymode(path, scratch)
            scratch.replace(os.path.realpath(path))
    finally:
        _delete(scratch)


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


def refuse_overwriting(outputs: Iterable[FilePath], inputs: Iterable[FilePath]) -> None:
    """Refuse an output that is one of the inputs, under any name or link."""
    existing = {_identity(path): path for path in outputs if Path(path).exists()}
    for path in inputs if existing else ():
        if Path(path).exists() and _identity(path) in existing:
            raise ValueError(
                f"the output {existing[_identity(path)]} is also an input; write to another place"
            )


def _identity(path: FilePath) -> object:
    status = Path(path).stat()
    # Some network file systems number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else Path(path).resolve()


def _place(path: FilePath) -> tuple[Path, str]:
    return Path(os.path.realpath(path)).parent, Path(path).name[-_KEPT_CHARACTERS:]


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():  # On a read-only disk, deleting what is not there is an error too.
        path.unlink()
