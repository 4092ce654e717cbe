"""From a command's paths to the files that it works on."""

from collections.abc import Sequence
from pathlib import Path

import click

from pydcrf.cli.messages import say
from pydcrf.io import Match, Options, match_files, survey
from pydcrf.io.formats import split_suffix
from pydcrf.io.reading import spell
from pydcrf.tuning.files import Samples


def is_folder(path: Path) -> bool:
    """Whether it is a folder of files, rather than one Zarr array."""
    return path.is_dir() and not any((path / name).is_file() for name in ("zarr.json", ".zarray"))


def find_matches(
    paths: Sequence[Path], options: Options, skip: Sequence[Path] = ()
) -> tuple[list[Match], list[str]]:
    """The files to work on, from files or from folders, and the problems, which it prints.

    A folder of masks is paired too, as the last of each match's paths.
    """
    if options.mask is not None and is_folder(Path(options.mask)):
        paths = [*paths, Path(options.mask)]
    if not any(map(is_folder, paths)):
        return [Match(split_suffix(paths[1].name)[0], tuple(map(str, paths)))], []
    if not all(map(is_folder, paths)):
        raise click.UsageError(f"give files or folders, not both: {', '.join(map(str, paths))}")
    if paths[0].samefile(paths[1]):
        raise click.UsageError(
            f"images and predictions need a folder each, but both are {paths[0]}"
        )
    matches, problems = match_files(*paths, skip=skip)
    if not matches:
        reason = problems[0] if problems else "they hold no picture, TIFF, scan or NumPy file"
        raise ValueError(f"no files of {' and '.join(map(str, paths))} pair by name: {reason}")
    for problem in problems:
        say(f"Failed: {problem}", problem=True)
    return matches, problems


def load_samples(
    images: Path, predictions: Path, truth: Path, options: Options
) -> tuple[Samples, list[str]]:
    """The samples of three files or folders, and the problems with pairing them."""
    if options.kind in ("masks", "instances"):
        raise click.UsageError(f"--kind {options.kind} is for `pydcrf refine`; this scores classes")
    matches, problems = find_matches([images, predictions, truth], options)
    reading = survey(matches, options)
    samples = Samples(matches, reading)
    samples[0]  # If no file can be read, its error says more than a reading would.
    void = "no label" if samples.void is None else spell(samples.void)
    say(f"Reading the predictions as {reading}.", problem=True)
    say(f"Reading the truth with {void} as void.", problem=True)
    return samples, problems
