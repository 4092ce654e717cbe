"""What an output was made from, so that finished work is skipped and stale work is not."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydcrf._base.atomic import FilePath, atomic_path
from pydcrf._version import __version__

LOG_NAME = ".pydcrf-made"


def recipe(inputs: Iterable[FilePath], *settings: object) -> str:
    """A digest of this release, of these files as they are now, and of each setting's `repr`."""
    made_from = [(os.path.realpath(path), _state(path)) for path in inputs]
    return hashlib.sha256(repr((__version__, made_from, settings)).encode()).hexdigest()[:24]


def _state(path: FilePath) -> list[tuple[int, ...]]:
    """Sizes and times, which take no reading. The time of a change cannot be set back."""
    with suppress(OSError):
        files = sorted(Path(path).rglob("*")) if Path(path).is_dir() else [Path(path)]
        return [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
    return []


class Log:
    """The recipes of a folder's outputs, in a hidden file there that grows by a line for each.

    It only saves work, so failing to keep it never fails a run.
    """

    def __init__(self, folder: FilePath) -> None:
        self._path = Path(folder, LOG_NAME)
        self._recipes: dict[str, str] = {}
        with suppress(OSError):
            if self._path.exists() and not os.access(self._path, os.R_OK | os.W_OK):
                user = os.getuid() if hasattr(os, "getuid") else os.getlogin()
                self._path = Path(folder, f"{LOG_NAME}-{user}")
            self._load()

    def _load(self) -> None:
        lines = self._path.read_bytes().splitlines()
        for line in lines:
            with suppress(ValueError, TypeError):  # A kill may have cut it short.
                name, made = json.loads(line)
                self._recipes[name] = made
        if len(lines) > 2 * len(self._recipes) + 100:
            with atomic_path(self._path) as path:
                path.write_text("".join(f"\n{json.dumps(e)}" for e in self._recipes.items()))

    def _entry(self, out: FilePath, made_by: str) -> tuple[str, str]:
        # An output that was edited or replaced since is no longer the result.
        sizes_and_times = [state[:2] for state in _state(out)]
        return os.path.relpath(out, self._path.parent), recipe([], made_by, sizes_and_times)

    def holds(self, out: FilePath, made_by: str) -> bool:
        name, made = self._entry(out, made_by)
        return self._recipes.get(name) == made

    def add(self, outputs: Iterable[FilePath], made_by: str) -> None:
        with suppress(OSError), self._path.open("a") as stream:
            stream.writelines(f"\n{json.dumps(self._entry(out, made_by))}" for out in outputs)
