"""The work of `pydcrf refine`: a file, a folder or a tiled image, and the summary."""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from pydcrf._base.atomic import clearing_leftovers
from pydcrf.batch import refine_many
from pydcrf.cli.messages import USER_ERRORS, describe, say
from pydcrf.cli.samples import find_matches
from pydcrf.io import (
    Match,
    Options,
    Outcome,
    Reading,
    match_files,
    output_path,
    refine_file,
    survey,
)
from pydcrf.io.formats import READABLE, suffix_of
from pydcrf.io.reading import spell
from pydcrf.io.refining import check_outputs, refuse_overwriting
from pydcrf.params import Params


@dataclass
class _Tally:
    done: int = 0
    skipped: int = 0
    failed: int = 0
    points: int = 0
    changed: int = 0
    unknown: int = 0
    start: float = field(default_factory=time.monotonic)

    def add(self, outcome: Outcome) -> None:
        self.done += 1
        self.points += outcome.points
        self.changed += outcome.changed
        self.unknown += outcome.unknown

    def __str__(self) -> str:
        skipped = f", {self.skipped:,} skipped" if self.skipped else ""
        changed = f"; {self.changed / self.points:.2%} of pixels changed" if self.points else ""
        return (
            f"{self.done:,} file{'s' * (self.done != 1)} done{skipped}, {self.failed:,} failed"
            f"{changed} ({time.monotonic() - self.start:.1f} s)."
        )


@dataclass
class RefineJob:
    """The command's arguments, and the ways of carrying them out."""

    image: Path
    prediction: Path
    out: str  # as typed, since a trailing slash means a folder
    params: Params | None
    options: Options
    preview: Path | None
    resume: bool
    jobs: int | None
    scheduler: str | None
    tile: int | None
    tally: _Tally = field(default_factory=_Tally)

    def run(self) -> bool:
        """Do the work and print its summary. Returns whether every file succeeded."""
        inputs = self.image, self.prediction
        to_folder = self.out.endswith(("/", os.sep)) or Path(self.out).is_dir()
        has_zarr = any(map(_is_array_folder, inputs))
        if self.tile is None and has_zarr:
            raise click.UsageError("a Zarr array is refined block by block; add --tile 1024")
        if self.tile is not None and self.preview is not None:
            raise click.UsageError("--preview needs the whole image in memory; drop it or --tile")
        names_zarr = has_zarr or (self.tile is not None and suffix_of(Path(self.out)) == ".zarr")
        if not names_zarr and (to_folder or any(path.is_dir() for path in inputs)):
            self._run_folder()
        else:
            with clearing_leftovers(filter(None, (self.out, self.preview))):
                if self.tile is None:
                    self._run_file()
                else:
                    self._run_tiled()
        ignore = self.options.ignore
        if self.tally.points and not self.tally.unknown and isinstance(ignore, int | tuple):
            say(f"Warning: no pixel is {spell(ignore)}, so --ignore had no effect.", problem=True)
        say(str(self.tally))
        return not self.tally.failed

    def _cluster(self) -> AbstractContextManager[Executor | None]:
        if self.scheduler is None:
            return nullcontext()
        from pydcrf.cluster import connect

        return connect(self.scheduler)

    def _is_finished(self, out: Path | str) -> bool:
        return self.resume and Path(out).exists()

    def _run_file(self) -> None:
        check_outputs(self.out, self.preview, [self.image, self.prediction])
        if self._is_finished(self.out):
            self.tally.skipped = 1
            return
        sample = self._sample(self.image, self.prediction, self.out, self.options, self.preview)
        with self._cluster() as executor:
            if executor is None:  # On this thread, where the engine serves Ctrl-C.
                outcome = refine_file(**sample, params=self.params, threads=self.jobs)
            else:
                (outcome,) = refine_many([sample], self.params, executor)
        say(f"Read {self.prediction} as {outcome.reading}.")
        self.tally.add(outcome)

    def _sample(
        self, image: Any, prediction: Any, out: Any, options: Options | Reading, preview: Any
    ) -> dict[str, Any]:
        paths = {"image": image, "prediction": prediction, "out": out, "preview": preview}
        return {"options": options, **{key: self._for_workers(p) for key, p in paths.items() if p}}

    def _for_workers(self, path: str | Path) -> str:
        """A cluster's workers have another working directory."""
        return str(Path(path).absolute() if self.scheduler else path)

    def _run_folder(self) -> None:
        matches = self._find_matches()
        with self._cluster() as executor:
            reading = self._survey(matches, executor)
            reading.check_label_options()
            outputs = [str(path) for m in matches for path in self._outputs(m, reading) if path]
            refuse_overwriting(outputs, (path for match in matches for path in match.paths))
            say(f"Reading the predictions as {reading}.")
            todo = [m for m in matches if not self._is_finished(self._outputs(m, reading)[0])]
            self.tally.skipped = len(matches) - len(todo)
            Path(self.out).mkdir(parents=True, exist_ok=True)
            try:
                with clearing_leftovers(outputs):
                    self._collect(todo, self._results(todo, reading, executor))
            except (KeyboardInterrupt, CancelledError):
                say(f"{self.tally} Add --resume to go on from here.")
                raise

    def _survey(self, matches: list[Match], executor: Executor | None) -> Reading:
        if self.tile is None:
            return survey(matches, self.options, executor=executor, jobs=self.jobs, progress=True)
        from pydcrf.tiled import survey_blocks

        return survey_blocks(matches, self.options)

    def _results(
        self, matches: list[Match], reading: Reading, executor: Executor | None
    ) -> Iterator[Outcome | Exception]:
        samples = self._samples(matches, reading)
        if self.tile is None:
            yield from refine_many(samples, self.params, executor, jobs=self.jobs, errors="return")
            return
        for sample in samples:
            try:
                yield self._in_tiles(
                    sample["image"], sample["prediction"], sample["out"], reading=reading
                )
            except USER_ERRORS as error:
                yield error

    def _find_matches(self) -> list[Match]:
        inputs, out = [self.image, self.prediction], Path(self.out)
        written = [out, *([self.preview] if self._previews_all and self.preview else [])]
        if self.image.is_dir() == self.prediction.is_dir():
            _check_folders(written, inputs)
        matches, problems = find_matches(inputs, skip=written)
        self.tally.failed = len(problems)
        return [Match(name, tuple(map(self._for_workers, paths))) for name, paths in matches]

    @property
    def _previews_all(self) -> bool:
        return self.preview is not None and suffix_of(self.preview) not in READABLE

    def _outputs(self, match: Match, reading: Reading) -> tuple[Path, Path | None]:
        preview = self.preview
        if preview is not None and self._previews_all:
            preview = preview / f"{match.name}.png"
        return output_path(self.out, match, reading), preview

    def _samples(self, matches: list[Match], reading: Reading) -> Iterator[dict[str, Any]]:
        for index, match in enumerate(matches):
            out, preview = self._outputs(match, reading)
            preview = preview if index == 0 or self._previews_all else None
            yield self._sample(match.paths[0], match.paths[1], out, reading, preview)

    def _collect(self, matches: list[Match], results: Any) -> None:
        # `disable=None` shows the bar on a terminal only.
        bar = tqdm(results, total=len(matches), unit="file", disable=None, leave=False)
        with closing(results), bar:
            for match, result in zip(matches, bar, strict=True):
                if isinstance(result, Outcome):
                    self.tally.add(result)
                    continue
                self.tally.failed += 1
                with bar.external_write_mode(sys.stderr):
                    say(f"Failed: {match.paths[1]}: {describe(result)}", problem=True)

    def _run_tiled(self) -> None:
        if self._is_finished(self.out):
            self.tally.skipped = 1
            return
        with self._cluster():
            outcome = self._in_tiles(self.image, self.prediction, self.out, **asdict(self.options))
        say(f"Read {self.prediction} as {outcome.reading}.")
        self.tally.add(outcome)

    def _in_tiles(self, *paths: Any, **known: Any) -> Outcome:
        """Its changes go uncounted, since that would take another pass over the files."""
        from pydcrf.tiled import refine_files

        settings = {"tile": self.tile, "params": self.params, "threads": self.jobs, **known}
        return Outcome(0, 0, 0, refine_files(*paths, **settings))


def _is_array_folder(path: Path) -> bool:
    is_marked = any((path / name).is_file() for name in ("zarr.json", ".zarray"))
    return is_marked or suffix_of(path) == ".zarr"


def _check_folders(written: list[Path], inputs: list[Path]) -> None:
    """Refuse output folders that would mix results with inputs, or with each other."""
    if len({folder.resolve() for folder in written}) < len(written):
        raise click.UsageError(f"the previews and the outputs both go to {written[0]}; part them")
    refuse_overwriting(written, inputs)
    for folder in written:
        if folder.is_file() or (suffix_of(folder) in READABLE and not folder.exists()):
            raise click.UsageError(f"{folder} names a file, but folders need an output folder")
        is_nested = any(folder.resolve().is_relative_to(path.resolve()) for path in inputs)
        if is_nested and folder.exists():  # Fine if all that it holds is an earlier run's results.
            paired = (path for match in match_files(*inputs)[0] for path in match.paths)
            if any(Path(path).resolve().is_relative_to(folder.resolve()) for path in paired):
                raise click.UsageError(f"the output folder {folder} holds inputs; choose another")
