"""The work of `pydcrf refine`: a file or a folder, whole or in blocks, and the summary."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import click

from pydcrf import cluster
from pydcrf._base.atomic import clearing_leftovers, refuse_overwriting, refuse_read_only
from pydcrf._base.progress import progress_bar
from pydcrf._base.recipes import Log, recipe
from pydcrf.batch import refine_many
from pydcrf.cli.messages import USER_ERRORS, describe, say
from pydcrf.cli.samples import find_matches, is_folder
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
from pydcrf.io.names import read_names
from pydcrf.io.reading import spell
from pydcrf.io.refining import check_outputs, input_files
from pydcrf.params import Params
from pydcrf.refinement.solve import Output

Task = dict[str, Any]  # A sample of files, for `refine_many`.
_MOST_VANISHED = 10


@dataclass
class _Tally:
    done: int = 0
    skipped: int = 0
    failed: int = 0
    points: int = 0
    changed: int = 0
    unknown: int = 0
    vanished: dict[str, list[str]] = field(default_factory=dict)  # the files, by class
    start: float = field(default_factory=time.monotonic)

    def add(self, outcome: Outcome, path: str) -> None:
        for name in outcome.vanished:
            self.vanished.setdefault(name, []).append(path)
        self.done += 1
        self.points += outcome.points
        self.changed += outcome.changed
        self.unknown += outcome.unknown

    def tell(self, ignore: object) -> None:
        """Print the summary, after what the user may not expect."""
        if self.points and not self.unknown and isinstance(ignore, int | tuple):
            say(f"Warning: no pixel is {spell(ignore)}, so --ignore had no effect.", problem=True)
        for name, (first, *others) in list(self.vanished.items())[:_MOST_VANISHED]:
            more = f" and {len(others):,} more" * bool(others)
            say(f"Vanished: {name}, from {first}{more}.")
        if (untold := len(self.vanished) - _MOST_VANISHED) > 0:
            say(f"Vanished: {untold:,} more.")
        say(str(self))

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
    output: Output | None
    params: Params
    options: Options
    preview: Path | None
    classes: Path | None
    resume: bool
    jobs: int | None
    scheduler: str | None
    tile: int | None
    tally: _Tally = field(default_factory=_Tally)

    def run(self) -> bool:
        """Do the work and print its summary. Returns whether every file succeeded."""
        names_zarr = suffix_of(self.out) == ".zarr"
        self._check_tiling(names_zarr)
        to_folder = not names_zarr and (self.out.endswith(("/", os.sep)) or Path(self.out).is_dir())
        if to_folder or is_folder(self.image) or is_folder(self.prediction):
            self._run_folder()
        else:
            self._run_file()
        self.tally.tell(self.options.ignore)
        return not self.tally.failed

    def _check_tiling(self, writes_zarr: bool) -> None:
        reads_zarr = any(path.is_dir() != is_folder(path) for path in (self.image, self.prediction))
        if self.tile is None and (writes_zarr or reads_zarr):
            raise click.UsageError("a Zarr array is refined tile by tile; add --tile 1024")
        if self.tile is not None and self.preview is not None:
            raise click.UsageError("--preview needs the whole image in memory; drop it or --tile")

    def _cluster(self) -> AbstractContextManager[Executor | None]:
        return nullcontext() if self.scheduler is None else cluster.connect(self.scheduler)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return () if self.classes is None else tuple(read_names(self.classes))

    def _task(self, paths: tuple[Any, ...], out: Any, preview: Any, usual: Reading | None) -> Task:
        image, prediction, mask = (*paths, self.options.mask)[:3]
        options = replace(self.options, mask=mask and str(mask))
        return {
            "image": image,
            "prediction": prediction,
            "out": str(out),
            "preview": preview and str(preview),
            **({"classes": self._names} if self._names else {}),
            "options": options if usual is None else replace(usual, options=options),
        }

    def _recipe(self, task: Task) -> str:
        settings = astuple(self.params), task["options"], self.output, self.tile
        return recipe(_inputs(task), *settings, *self._names)

    def _is_finished(self, task: Task, log: Log, made_by: str) -> bool:
        return self.resume and all(log.holds(path, made_by) for path in _outputs(task))

    def _run_file(self) -> None:
        (match,), _ = find_matches([self.image, self.prediction], self.options)
        task, log = (
            self._task(match.paths, self.out, self.preview, None),
            Log(Path(self.out).parent),
        )
        if self._is_finished(task, log, made_by := self._recipe(task)):
            self.tally.skipped = 1
            return
        inputs = input_files(self.image, self.prediction, self.options)
        check_outputs(self.out, self.output, self.preview, inputs)
        with (
            clearing_leftovers(filter(None, (self.out, self.preview))),
            self._cluster() as executor,
        ):
            if self.tile is not None:
                outcome = self._in_blocks(task, self.output)
            elif executor is None:  # On this thread, where the engine serves Ctrl-C.
                outcome = refine_file(
                    **task, params=self.params, output=self.output, threads=self.jobs
                )
            else:
                (outcome,) = refine_many([task], self.params, executor, output=self.output)
        log.add(_outputs(task), made_by)
        say(f"Read {self.prediction} as {outcome.reading}.")
        self.tally.add(outcome, task["prediction"])

    def _run_folder(self) -> None:
        matches = self._find_matches()
        with self._cluster() as executor:
            jobs = self.jobs or cluster.capacity()
            # Workers would read whole files that are meant to be read in blocks, one each.
            surveyor: Task = {"jobs": 1} if self.tile else {"executor": executor, "jobs": jobs}
            usual = survey(matches, self.options, progress=True, **surveyor)
            tasks = [self._folder_task(match, usual, match is matches[0]) for match in matches]
            outputs = [path for task in tasks for path in _outputs(task)]
            refuse_overwriting(outputs, chain.from_iterable(map(_inputs, tasks)))
            Path(self.out).mkdir(parents=True, exist_ok=True)
            todo = self._unfinished(tasks, log := Log(self.out))
            try:
                with clearing_leftovers(outputs):
                    self._collect(todo, self._results([task for task, _ in todo], executor), log)
            except BaseException:
                say(f"{self.tally} Add --resume to go on from here.")
                raise

    def _unfinished(self, tasks: list[Task], log: Log) -> list[tuple[Task, str]]:
        """The tasks that are left to do, each with its recipe."""
        work = zip(tasks, map(self._recipe, tasks), strict=True)
        todo = [(task, by) for task, by in work if not self._is_finished(task, log, by)]
        self.tally.skipped = len(tasks) - len(todo)
        for folder in {Path(path).parent for task, _ in todo for path in _outputs(task)}:
            refuse_read_only(folder / "any output")  # Once, rather than for each file.
        return todo

    def _results(
        self, tasks: list[Task], executor: Executor | None
    ) -> Iterator[Outcome | Exception]:
        output = self.output or "labels"  # Also for a file of scores among `.npy` labels.
        if self.tile is None:
            yield from refine_many(
                tasks, self.params, executor, output=output, jobs=self.jobs, errors="return"
            )
            return
        for task in tasks:
            try:
                yield self._in_blocks(task, output)
            except USER_ERRORS as error:
                if cluster.is_disconnection(error):
                    raise
                yield error

    def _find_matches(self) -> list[Match]:
        inputs, out = [self.image, self.prediction], Path(self.out)
        written = [out, *([self.preview] if self._previews_all and self.preview else [])]
        if is_folder(self.image) == is_folder(self.prediction):
            _check_folders(written, inputs)
        matches, problems = find_matches(inputs, self.options, skip=written)
        self.tally.failed = len(problems)
        return matches

    @property
    def _previews_all(self) -> bool:
        return self.preview is not None and suffix_of(self.preview) not in READABLE

    def _folder_task(self, match: Match, usual: Reading, is_first: bool) -> Task:
        preview = self.preview if is_first else None
        if self.preview is not None and self._previews_all:
            preview = self.preview / f"{match.name}.png"
        return self._task(
            match.paths, output_path(self.out, match, usual, self.output), preview, usual
        )

    def _collect(self, todo: list[tuple[Task, str]], results: Any, log: Log) -> None:
        readings: Counter[str] = Counter()
        examples: dict[str, str] = {}
        bar = progress_bar(results, "file", True, total=len(todo), delay=0)
        with closing(results), bar:
            for (task, made_by), result in zip(todo, bar, strict=True):
                if isinstance(result, Outcome):
                    log.add(_outputs(task), made_by)
                    self.tally.add(result, task["prediction"])
                    readings[str(result.reading)] += 1
                    examples.setdefault(str(result.reading), task["prediction"])
                    continue
                self.tally.failed += 1
                with bar.external_write_mode(sys.stderr):
                    say(f"Failed: {task['prediction']}: {describe(result)}", problem=True)
        for reading, count in readings.most_common():
            more = f" and {count - 1:,} more" * (count > 1)
            say(f"Read {examples[reading]}{more} as {reading}.")

    def _in_blocks(self, task: Task, output: Output | None) -> Outcome:
        """Its changes go uncounted, since that would take another pass over the files."""
        from pydcrf.tiled import refine_files

        paths = task["image"], task["prediction"], task["out"]
        settings: Task = {"tile": self.tile, "params": self.params, "threads": self.jobs}
        reading = refine_files(
            *paths, reading=task["options"], output=output, resume=self.resume, **settings
        )
        return Outcome(0, 0, 0, reading)


def _inputs(task: Task) -> list[Any]:
    return input_files(task["image"], task["prediction"], task["options"])


def _outputs(task: Task) -> list[str]:
    return [task[key] for key in ("out", "preview") if task[key]]


def _check_folders(written: list[Path], inputs: list[Path]) -> None:
    """Refuse output folders that would mix results with inputs, or with each other."""
    if len({folder.resolve() for folder in written}) < len(written):
        raise click.UsageError(f"the previews and the outputs both go to {written[0]}; part them")
    refuse_overwriting(written, inputs)
    for folder in written:
        if folder.is_file() or (suffix_of(folder) in READABLE and not folder.exists()):
            raise click.UsageError(f"{folder} names a file, but folders need an output folder")
        if _holds_inputs(folder, inputs):
            raise click.UsageError(f"the output folder {folder} holds inputs; choose another")


def _holds_inputs(folder: Path, inputs: list[Path]) -> bool:
    """A folder among the inputs is fine if all that it holds is an earlier run's results."""
    folder = folder.resolve()
    if not (folder.exists() and any(folder.is_relative_to(path.resolve()) for path in inputs)):
        return False
    paired = (path for match in match_files(*inputs)[0] for path in match.paths)
    return any(Path(path).resolve().is_relative_to(folder) for path in paired)
