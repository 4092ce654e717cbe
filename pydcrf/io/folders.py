"""Folders: pairing their files by name, and taking one reading for them all."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from pydcrf._base.ordered import map_in_order
from pydcrf.io.evidence import Evidence, examine
from pydcrf.io.formats import JPEG, NIFTI, READABLE, FilePath, read_raster, split_suffix, suffix_of
from pydcrf.io.pair import Pair
from pydcrf.io.reading import Options, Reading, decide

# So many files settle the class axis, and the kind of scores if each of them is beyond doubt.
_ENOUGH_FILES = 6


class Match(NamedTuple):
    """Files of one name, one from each folder."""

    name: str  # the path within the folders, without a suffix
    paths: tuple[str, ...]


def match_files(*folders: FilePath, skip: Sequence[FilePath] = ()) -> tuple[list[Match], list[str]]:
    """Pair the files of two or more folders by name, in subfolders too.

    Hidden files, files of other formats and the folders in `skip` are passed over.

    Returns
    -------
    matches
        In order of name.
    problems
        A line for each name that some folder lacks or has twice.
    """
    apart = {os.path.realpath(folder) for folder in (*folders, *skip)}
    listings = [_list_files(os.fspath(folder), apart) for folder in folders]
    matches, problems = [], []
    for name in sorted(set().union(*listings)):
        found = [listing.get(name, []) for listing in listings]
        if twins := next((paths for paths in found if len(paths) > 1), None):
            problems.append(f"{' and '.join(twins)} have the same name; keep one")
        elif [] in found:
            lonely = next(paths[0] for paths in found if paths)
            problems.append(f"{lonely} has no partner in {folders[found.index([])]}")
        else:
            matches.append(Match(name, tuple(paths[0] for paths in found)))
    return matches, problems


def _list_files(folder: str, apart: set[str]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for path in _walk(folder, apart):
        stem, suffix = split_suffix(os.path.relpath(path, folder))
        if suffix in READABLE:
            # macOS stores an accent as a character of its own.
            files[unicodedata.normalize("NFC", stem)].append(path)
    return files


def _walk(folder: str, apart: set[str]) -> Iterator[str]:
    """The visible files below `folder`. Links are followed, unless they lead back up."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield entry.path
        elif (place := os.path.realpath(entry)) not in apart:
            yield from _walk(entry.path, apart | {place})


def survey(
    matches: Sequence[Match],
    options: Options | None = None,
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Reading:
    """One reading for all the predictions of `matches`, whose paths are (image, prediction).

    Label files are all read, since any one may show that 255 is void or that the masks are soft.
    Files that cannot be read have no say; refining them raises their error. With `progress`, a
    terminal gets a bar once this has taken a second.
    """
    disable = None if progress else True
    with tqdm(matches, "Surveying", unit="file", leave=False, disable=disable, delay=1) as bar:
        reading = decide(_gather(bar, executor, jobs), options or Options())
    if reading.kind == "labels":
        return reading
    first = map_in_order(partial(_laid_out, reading), matches[:_ENOUGH_FILES], executor, jobs)
    votes = Counter(found for future in first if (found := future.result()))
    return votes.most_common(1)[0][0] if votes else reading


def _gather(
    matches: Iterable[Match], executor: Executor | None, jobs: int | None
) -> Iterator[Evidence]:
    seen: Counter[object] = Counter()
    with closing(map_in_order(_evidence, matches, executor, jobs)) as futures:
        for future in futures:
            if found := future.result():
                yield found
                are_scores = found.kinds in (("logits",), ("probs",)) and not found.picture
                seen[found.kinds if are_scores else None] += 1
                if are_scores and seen == {found.kinds: _ENOUGH_FILES}:
                    return


def _evidence(match: Match, threads: int) -> Evidence | None:
    with suppress(ValueError, OSError, MemoryError):
        return examine(read_raster(match.paths[1], "prediction"))
    return None


def _laid_out(reading: Reading, match: Match, threads: int) -> Reading | None:
    with suppress(ValueError, OSError, MemoryError):
        return Pair(match.paths[0], match.paths[1], reading).reading
    return None


def output_path(folder: FilePath, match: Match, reading: Reading) -> Path:
    """Where a match's result goes: under the prediction's name, and in its format if that suits."""
    image, prediction = match.paths[:2]
    stem, suffix = split_suffix(Path(prediction).name)
    keeps_format = (reading.kind == "labels" or reading.soft_mask) and suffix not in JPEG
    if keeps_format or suffix in NIFTI:
        suffix = prediction[len(prediction) - len(suffix) :]
    elif suffix_of(image) in NIFTI:
        suffix = suffix_of(image)
    else:
        suffix = ".tif" if reading.volume else ".png"
    return Path(folder, Path(match.name).parent, stem + suffix)
