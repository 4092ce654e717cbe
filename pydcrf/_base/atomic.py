"""Writing outputs so that an interrupted run leaves no partial one."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

FilePath = str | os.PathLike[str]

_KEPT_CHARACTERS = 50
_LOCK = "lock"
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


def refuse_read_only(path: FilePath) -> None:
    """Refuse an output that is write-protected, which a rename would ignore, or whose folder is."""
    out = Path(os.path.realpath(path))
    folder = next(parent for parent in out.parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "the folder is read-only", str(folder))
    if out.exists() and not (os.access(out, os.W_OK) and out.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "it is read-only", os.fspath(path))


@contextmanager
def atomic_path(path: FilePath, sidecars: Sequence[str] = ()) -> Iterator[Path]:
    """A name to write to, which becomes `path`, or its link's target, if the block succeeds.

    Missing folders are made, and a file that is replaced keeps its permissions. For each of the
    endings in `sidecars`, `path` gets the file that the block wrote with it, or loses its own.
    """
    refuse_read_only(path)
    scratch, target = scratch_name(path, os.urandom(6).hex()), os.path.realpath(path)
    scratch.parent.mkdir(parents=True, exist_ok=True)
    try:
        with naming_output(path, scratch):
            yield scratch
            with scratch.open("rb+") as written:  # Some disks refuse data only when it is flushed.
                os.fsync(written)
            with suppress(OSError):  # There may be none, and some file systems have no modes.
                shutil.copymode(path, scratch)
            for ending in sidecars:
                _delete(Path(target + ending))
                _delete(Path(f"{path}{ending}"))
                if (made := Path(f"{scratch}{ending}")).exists():
                    made.replace(f"{path}{ending}")
            scratch.replace(target)
    finally:
        for ending in "", *sidecars:
            _delete(Path(f"{scratch}{ending}"))


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Keep other runs out of a scratch folder, or raise `BlockingIOError` if one is in it.

    The system drops the claim if the process dies. A folder that is left empty is removed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("ab") as lock:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Any other error means that the file system has no locks.
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise BlockingIOError(errno.EAGAIN, "another run is making it", folder) from None
        try:
            yield
        finally:
            with suppress(OSError):
                if [entry.name for entry in folder.iterdir()] == [_LOCK]:
                    lock.close()
                    shutil.rmtree(folder)


def clear_claimed(folder: Path) -> None:
    """Empty a folder, and keep the claim on it."""
    for entry in folder.glob("*"):
        if entry.name != _LOCK:
            _delete(entry)


@contextmanager
def clearing_leftovers(outputs: Iterable[FilePath]) -> Iterator[None]:
    """Once the block has succeeded, delete what killed runs left of these outputs.

    What appeared meanwhile, and a folder that a live run claims, is another's work in progress.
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
            if entry.is_dir():
                with claiming(entry):
                    clear_claimed(entry)
            else:
                entry.unlink()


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
    if os.path.isdir(path):  # noqa: PTH112 (a sidecar's name may be too long to exist)
        shutil.rmtree(path)
    elif os.path.lexists(path):  # On a read-only disk, deleting nothing is an error too.
        path.unlink()
