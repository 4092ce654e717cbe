"""Folders: pairing their files by name, and finding how most of them are read."""

import os
import re
import unicodedata
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydcrf._base.errors import UNREADABLE
from pydcrf._base.progress import progress_bar
from pydcrf._engine.ordered import map_in_order
from pydcrf.io import formats
from pydcrf.io.formats import FilePath, family_of, split_suffix, suffix_of
from pydcrf.io.formats.raster import NNUNET_KEYS
from pydcrf.io.pair import Pair
from pydcrf.io.reading import Options, Reading
from pydcrf.refinement.solve import Output

# So many files that can be read in one way only stand for their folder.
_ENOUGH_FILES = 5
_NNUNET_PICTURES = (".png", ".bmp", ".tif", ".tiff")
_ENDING = re.compile(r"[-_. ](?=[^\W\d_][^/\\]*$)")


class Match(NamedTuple):
    """Files of one name, one from each folder. An image of several files is a tuple of them."""

    name: str  # the path within the folders, without a suffix
    paths: tuple[Any, ...]


def match_files(*folders: FilePath, skip: Sequence[FilePath] = ()) -> tuple[list[Match], list[str]]:
    """Pair the files of two or more folders by name, in subfolders too. The first holds images.

    Hidden files, files of other formats and the folders in `skip` are left out. As in nnU-Net,
    `case_0000`, `case_0001` and so on are the bands of the image for `case`. A name may add an
    ending to its image's, as `a_mask.png` does to `a.jpg`, if no other file does so too.

    Parameters
    ----------
    *folders : str or path
        The folders.
    skip : sequence of str or path, optional
        Subfolders to leave out, such as the one for results.

    Returns
    -------
    matches
        In order of name.
    problems
        A line for each name that some folder lacks or has twice, and for each closed subfolder.

    Examples
    --------
    >>> from pathlib import Path
    >>> for folder in "images", "masks":
    ...     Path(folder).mkdir(exist_ok=True)
    ...     np.save(f"{folder}/a.npy", np.eye(8, dtype=np.uint8))
    >>> matches, problems = pydcrf.io.match_files("images", "masks")
    >>> len(matches), problems
    (1, [])
    """
    apart = {os.path.realpath(folder) for folder in (*folders, *skip)}
    matches: list[Match] = []
    problems: list[str] = []
    listings = [_list_files(os.fspath(folder), apart, problems) for folder in folders]
    _join_bands(listings[0], listings[1])
    for listing in listings[1:]:
        _drop_endings(listing, listings[0])
    for name in sorted(set().union(*listings)):
        found = [listing.get(name, []) for listing in listings]
        if len(found[1]) > 1:
            found[1] = list(filter(_holds_nnunet_scores, found[1])) or found[1]
        if twins := next((paths for paths in found if len(paths) > 1), None):
            problems.append(f"{' and '.join(map(str, twins))} have the same name; keep one")
        elif [] in found:
            lonely = next(paths[0] for paths in found if paths)
            problems.append(f"{lonely} has no partner in {folders[found.index([])]}")
        else:
            matches.append(Match(name, tuple(paths[0] for paths in found)))
    return matches, problems


def _list_files(folder: str, apart: set[str], problems: list[str]) -> dict[str, list[Any]]:
    files = defaultdict(list)
    for path in _walk(folder, apart, problems):
        stem, suffix = split_suffix(os.path.relpath(path, folder))
        if suffix in formats.READABLE:
            # macOS stores an accent as a character of its own.
            files[unicodedata.normalize("NFC", stem)].append(path)
    return files


def _walk(folder: str, apart: set[str], problems: list[str]) -> Iterator[str]:
    """The visible files below `folder`. Links are followed, unless they lead back up."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not os.path.isdir(entry):  # noqa: PTH112 (the entry's own test raises on a looping link)
            yield entry.path
        elif not os.access(entry, os.R_OK | os.X_OK):
            problems.append(f"{entry.path}: Permission denied")
        elif (place := os.path.realpath(entry)) not in apart:
            yield from _walk(entry.path, apart | {place}, problems)


def _join_bands(images: dict[str, list[Any]], predictions: dict[str, list[Any]]) -> None:
    for case in {name[:-5] for name in images if re.fullmatch(r".+_0000", name)}:
        if case in predictions and case not in images and f"{case}_0000" not in predictions:
            bands: list[str] = []
            while len(images.get(f"{case}_{len(bands):04}", [])) == 1:
                bands += images.pop(f"{case}_{len(bands):04}")
            images[case] = [tuple(bands) if len(bands) > 1 else bands[0]] if bands else []


def _drop_endings(files: dict[str, list[Any]], images: dict[str, list[Any]]) -> None:
    """List `a_mask` as `a`, if that image has no other partner. A bare number is no ending."""
    claims = defaultdict(list)
    for name in files.keys() - images.keys():
        stems = [name[: found.start()] for found in _ENDING.finditer(name)]
        if owners := [stem for stem in stems if stem in images]:
            claims[owners[-1]].append(name)
    for stem, (name, *rivals) in claims.items():
        if not rivals and stem not in files:
            files[stem] = files.pop(name)


def _holds_nnunet_scores(path: str) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(f"{key}.npy" in archive.namelist() for key in NNUNET_KEYS)
    return suffix_of(path) == ".npz"  # It is damaged, and reading it will say so.


def survey(
    matches: Sequence[Match],
    options: Options | None = None,
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Reading:
    """How most predictions of `matches`, whose paths are (image, prediction), are read alone.

    Give it to `Pair` or `refine_file` as `options`. Each file is still read as it would be alone;
    this settles only what it leaves open, as a nearly empty soft mask does. With `progress`, a
    terminal gets a bar once the survey has taken a second.

    Parameters
    ----------
    matches : sequence of Match
        From `match_files`.
    options : Options, optional
        What is known about the files.
    executor, jobs
        As for `pydcrf.refine_many`.
    progress : bool, default False
        Whether to show the bar.

    Examples
    --------
    >>> from pathlib import Path
    >>> for folder in "images", "masks":
    ...     Path(folder).mkdir(exist_ok=True)
    ...     np.save(f"{folder}/a.npy", np.eye(8, dtype=np.uint8))
    >>> matches, problems = pydcrf.io.match_files("images", "masks")
    >>> pydcrf.io.survey(matches).kind
    'labels'
    """
    options = options or Options()
    sure: Counter[Reading] = Counter()
    others: Counter[Reading] = Counter()
    if executor is not None:
        matches = [Match(name, absolute(paths)) for name, paths in matches]
    with (
        progress_bar(matches, "file", progress, desc="Surveying") as bar,
        closing(map_in_order(partial(_alone, options), bar, executor, jobs)) as futures,
    ):
        for seen, reading in enumerate((future.result() for future in futures), 1):
            if reading is not None:
                (others if reading.could_be_soft or reading.is_binary else sure)[reading] += 1
            binary = sum(count for other, count in others.items() if other.is_binary)
            if sure.total() >= _ENOUGH_FILES or binary == seen == 8 * _ENOUGH_FILES:
                break
    # Nearly empty and binary files may outnumber soft masks, but nothing else is outvoted by few.
    votes = sure if any(reading.soft_mask for reading in sure) else sure + others
    usual = max(
        votes, key=votes.__getitem__, default=Reading(options, options.value_kind or "labels")
    )
    return replace(usual, options=options)


def absolute(value: Any) -> Any:
    """`value` with each path in it made absolute, for workers with another working directory.

    What is invalid is left for its task to name.
    """
    if isinstance(value, Reading):
        return replace(value, options=absolute(value.options))
    if isinstance(value, Options):
        return replace(value, mask=absolute(value.mask))
    if isinstance(value, list | tuple):
        return tuple(map(absolute, value))
    return str(Path(value).absolute()) if isinstance(value, str | os.PathLike) and value else value


def _alone(options: Options, match: Match, threads: int) -> Reading | None:
    with suppress(*UNREADABLE):  # Refining it will raise the error.
        return Pair(match.paths[0], match.paths[1], replace(options, mask=None), lazy=True).reading
    return None


def output_path(
    folder: FilePath, match: Match, reading: Reading, output: Output | None = None
) -> Path:
    """Where a match's result goes: under the prediction's name, and in its format if that suits.

    Parameters
    ----------
    folder : str or path
        The folder for results.
    match : Match
        From `match_files`.
    reading : Reading
        From `survey`.
    output : {"labels", "probs"}, optional
        What the result holds.

    Examples
    --------
    >>> from pathlib import Path
    >>> for folder in "images", "masks":
    ...     Path(folder).mkdir(exist_ok=True)
    ...     np.save(f"{folder}/a.npy", np.eye(8, dtype=np.uint8))
    >>> matches, problems = pydcrf.io.match_files("images", "masks")
    >>> pydcrf.io.output_path("refined", matches[0], pydcrf.io.survey(matches)).name
    'a.npy'
    """
    image, prediction = match.paths[:2]
    image = image[0] if isinstance(image, tuple) else image
    stem, suffix = split_suffix(Path(prediction).name)
    family, own = family_of(prediction), os.fspath(prediction)[-len(suffix) :]
    is_mask = reading.soft_mask and (family == "tiff" or not reading.options.kind)
    keeps_format = reading.kind == "labels" or is_mask
    is_stack = reading.options.kind == "masks" and family != "picture"
    if output == "probs" or (is_stack and family_of(image) != "scan"):
        suffix = ".npy" if family == "picture" else own
    elif suffix not in formats.JPEG and (family in ("scan", "picture") or keeps_format):
        suffix = own
    elif family_of(image) == "scan" or (reading.nnunet and suffix_of(image) in _NNUNET_PICTURES):
        suffix = suffix_of(image)
    else:
        suffix = ".tif" if reading.volume or any(map(_is_geotiff, (image, prediction))) else ".png"
    return Path(folder, Path(match.name).parent, stem + suffix)


def _is_geotiff(path: FilePath) -> bool:
    with suppress(*UNREADABLE):
        if family_of(path) == "tiff":
            raster = formats.read_raster(path, "image", lazy=True)
            return raster.place is not None or raster.nodata is not None
    return False
