"""The work of `pydcrf refine`: a file, a folder or a tiled image, and the summary."""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from pydcrf.batch import refine_many
from pydcrf.cli.messages import describe, say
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
        if self.tile is not None:
            self._run_tiled(self.tile)
        elif any(suffix_of(path) == ".zarr" for path in inputs):
            raise click.UsageError("a Zarr array is refined block by block; add --tile 1024")
        elif to_folder or any(path.is_dir() for path in inputs):
            self._run_folder()
        else:
            self._run_file()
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
            reading = survey(
                matches, self.options, executor=executor, jobs=self.jobs, progress=True
            )
            reading.check_label_options()
            outputs = (path for match in matches for path in self._outputs(match, reading) if path)
            refuse_overwriting(outputs, (path for match in matches for path in match.paths))
            say(f"Reading the predictions as {reading}.")
            todo = [m for m in matches if not self._is_finished(self._outputs(m, reading)[0])]
            self.tally.skipped = len(matches) - len(todo)
            Path(self.out).mkdir(parents=True, exist_ok=True)
            samples = self._samples(todo, reading)
            results = refine_many(samples, self.params, executor, jobs=self.jobs, errors="return")
            try:
                self._collect(todo, results)
            except KeyboardInterrupt:
                say(f"{self.tally} Add --resume to go on from here.")
                raise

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

    def _run_tiled(self, tile: int) -> None:
        from pydcrf.tiled import refine_files
        from pydcrf.tiled.sources import is_zarr

        if self.preview is not None:
            raise click.UsageError("--preview needs the whole image in memory; drop it or --tile")
        for path in (self.image, self.prediction):
            if path.is_dir() and not is_zarr(path):
                raise click.UsageError(f"--tile takes one image at a time, not the folder {path}")
        if self._is_finished(self.out):
            self.tally.skipped = 1
            return
        paths = self.image, self.prediction, self.out
        with self._cluster():
            reading = refine_files(
                *paths, tile=tile, params=self.params, threads=self.jobs, **asdict(self.options)
            )
        say(f"Read {self.prediction} as {reading}.")
        self.tally.done = 1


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
