"""From a command's paths to the files that it works on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pydcrf.cli.messages import say
from pydcrf.io import Match, Options, Pair, Reading, match_files, survey
from pydcrf.io.colours import Colour
from pydcrf.io.formats import read_raster, split_suffix
from pydcrf.io.labels import LabelMap
from pydcrf.io.reading import spell


def find_matches(paths: Sequence[Path], skip: Sequence[Path] = ()) -> tuple[list[Match], list[str]]:
    """The files to work on, from files or from folders, and the problems, which it prints."""
    if not any(path.is_dir() for path in paths):
        return [Match(split_suffix(paths[1].name)[0], tuple(map(str, paths)))], []
    if not all(path.is_dir() for path in paths):
        raise click.UsageError(f"give files or folders, not both: {', '.join(map(str, paths))}")
    if paths[0].samefile(paths[1]):
        raise click.UsageError(
            f"images and predictions need a folder each, but both are {paths[0]}"
        )
    matches, problems = match_files(*paths, skip=skip)
    if not matches:
        reason = problems[0] if problems else "they hold no image or array"
        raise ValueError(f"no files of {' and '.join(map(str, paths))} pair by name: {reason}")
    for problem in problems:
        say(f"Failed: {problem}", problem=True)
    return matches, problems


class Samples(Sequence[dict[str, Any]]):
    """Labelled samples, which are read from disk each time that they are asked for."""

    def __init__(self, matches: list[Match], reading: Reading, void: int | Colour | None) -> None:
        self._matches = matches
        self._reading = reading
        self._void = void
        self.names = [match.name for match in matches]

    def __len__(self) -> int:
        return len(self._matches)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Samples(self._matches[index], self._reading, self._void)
        image, prediction, truth = self._matches[index].paths
        try:
            pair = Pair(image, prediction, self._reading)
            return {**pair.sample, **self._truth(truth, pair)}
        except ValueError as error:
            raise ValueError(f"{self.names[index]}: {error}") from error

    def _truth(self, path: str, pair: Pair) -> dict[str, Any]:
        raster = read_raster(path, "truth")
        if raster.lossy:
            raise ValueError(f"{path} is a JPEG, which blurs labels; save the truth as PNG")
        is_packed = pair.labels is not None and pair.labels.packed
        truth = LabelMap(raster, self._void, is_packed)
        if truth.packed != is_packed:
            raise ValueError(
                f"of {path} and its prediction, one has colours and the other class ids; save both "
                "in one form"
            )
        ids = truth.ids.squeeze() if truth.ids.ndim > len(pair.layout.image_shape) else truth.ids
        return {"truth": ids, "void": truth.unknown}

    def class_name(self, class_id: int) -> str:
        """An id as users know it: for colour labels, `#rrggbb`."""
        return f"#{class_id & 0xFFFFFF:06x}" if self._reading.coloured else str(class_id)


def load_samples(
    images: Path, predictions: Path, truth: Path, options: Options
) -> tuple[Samples, list[str]]:
    """The samples of three files or folders, and the problems with pairing them."""
    matches, problems = find_matches([images, predictions, truth])
    reading = survey(matches, options)
    say(f"Reading the predictions as {reading}.", problem=True)
    as_truth = [Match(name, (image, truth)) for name, (image, _, truth) in matches]
    void = survey(as_truth, replace(options, kind="labels")).ignore
    say(
        f"Reading the truth with {spell(void) if void is not None else 'no label'} as void.",
        problem=True,
    )
    return Samples(matches, reading, void), problems
