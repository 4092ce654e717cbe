"""What the default, the presets and edge-aware filters gain over no CRF on every scored set.

Run `python benchmarks/quality.py`, or name some of its tables. The filters need OpenCV's contrib
modules.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import cv2
import numpy as np
import rivals
import scored_sets as sets

import pydcrf
from pydcrf.tuning.metrics import Counts, Truth

Method = Callable[[sets.Sample], np.ndarray]

THREADS = 2
PHOTOGRAPHS = ("voc_val", "camvid", "clothing")
TIMED = (*PHOTOGRAPHS, "ecssd")
INPUTS: dict[str, Callable[[sets.Sample], sets.Sample]] = {
    "scores": lambda sample: sample,
    "scores that were upsampled": sets.upsampled,
    "noise of 15 levels": sets.noisy,
    "grey image": sets.grey,
    "bands times 0.01, 1 and 40": sets.scaled_bands,
    "foreground map": sets.foreground_map,
    "binary mask": sets.binary_mask,
    "labels that are exact already": sets.exact,
}
load = cache(sets.load)


def refined(sample: sets.Sample, **setting: object) -> np.ndarray:
    return pydcrf.refine(**sets.inputs(sample), **setting, threads=THREADS)


def enlarged(sample: sets.Sample, **setting: object) -> np.ndarray:
    """The result for the photograph at five times its size, at the first size's pixels."""
    return refined(sets.resized(sample, 5), **setting)[2::5, 2::5]


def score(samples: list[sets.Sample], method: Method) -> np.ndarray:
    """mIoU and boundary accuracy in percent. A volume's boundaries are those within its slices."""
    counts = Counts()
    for sample in samples:
        sides = sample["truth"].shape[-2:]
        slices = (each.reshape(-1, *sides) for each in (sample["truth"], method(sample)))
        for truth, labels in zip(*slices, strict=True):
            counts += Truth(truth, truth != sets.VOID).count(labels)
    found = counts.metrics()
    return 100 * np.array([found.miou, found.boundary_accuracy])


def gain(samples: list[sets.Sample], method: Method = refined) -> np.ndarray:
    return score(samples, method) - score(samples, partial(refined, strength=0))


def cell(values: np.ndarray, sign: str = "+") -> str:
    return " / ".join(f"{value:{sign}.1f}" for value in values)


def fields() -> None:
    titles = "images", "no CRF", "scores", "every second image", "as hard labels"
    sets.print_row("set", *titles, heading=True)
    for group, names in ("coarse", sets.COARSE), ("sharp", sets.SHARP), (None, sets.WEAK):
        rows = []
        for name in names:
            samples, method = load(name), partial(refined, strength=3 if "/cam" in name else 1)
            forms = samples, samples[sets.HALVES["report"]], list(map(sets.hard, samples))
            rows.append([gain(each, method) for each in forms])
            before = cell(score(samples, partial(refined, strength=0)), "")
            sets.print_row(name, len(samples), before, *map(cell, rows[-1]))
        if group:
            sets.print_row(f"**mean, {group}**", "", "", *map(cell, np.mean(rows, axis=0)))


def methods() -> None:
    every: dict[str, Method] = {"**default**": refined}
    if rivals.HAS_FILTERS:
        every |= {"smoother": rivals.fast_global_smoother, "guided filter": rivals.guided_filter}
    every |= {f"`{name}`": partial(refined, params=name) for name in ("deeplab", "pydensecrf")}
    sets.print_row("method", *TIMED, heading=True)
    for title, method in every.items():
        sets.print_row(title, *(cell(gain(load(name), method)) for name in TIMED))


def times() -> None:
    """Medians over images. The methods take turns, and each sees an image three times."""
    every = refined, rivals.fast_global_smoother
    titles = "default, first call", "repeated", "smoother", "ratio"
    sets.print_row("milliseconds", *titles, heading=True)
    for name in TIMED:
        samples = load(name)[:30]
        taken = np.empty((len(samples), 3, len(every)))
        for image, repeat, method in np.ndindex(taken.shape):
            start = time.perf_counter()
            every[method](samples[image])
            taken[image, repeat, method] = 1000 * (time.perf_counter() - start)
        first, other = np.median(taken[:, 0], axis=0)
        row = first, np.median(taken[:, 1:, 0]), other
        sets.print_row(name, *(f"{value:.1f}" for value in row), f"{first / other:.2f}")


def overheads() -> None:
    """Means over CamVid's frames, and their copies of 41 x 41 with scores of 6 x 6."""

    def seconds(jobs: list[sets.Sample], callers: int = 1) -> float:
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(refined, jobs[:4]))
            start = time.perf_counter()
            list(pool.map(lambda part: list(map(refined, part)), np.array_split(jobs, callers)))
            return (time.perf_counter() - start) / len(jobs)

    frames = load("camvid")
    shrunk = partial(cv2.resize, interpolation=cv2.INTER_AREA)
    tiny = 20 * [
        {"image": shrunk(s["image"], (41, 41)), "logits": [shrunk(z, (6, 6)) for z in s["logits"]]}
        for s in frames
    ]
    tiny = [{**each, "logits": np.array(each["logits"])} for each in tiny]
    jobs = (frames, 1), (list(map(sets.hard, frames)), 1), (tiny, 1), (tiny, 2)
    frame, hard, small, paired = np.median([[seconds(*j) for j in jobs] for _ in range(7)], axis=0)
    titles = "frame", "as hard labels", "41 x 41", "two Python threads on those"
    sets.print_row(*titles, heading=True)
    shares = (f"{1000 * each:.2f} ms, {each / frame:.2f}" for each in (hard, small))
    sets.print_row(f"{1000 * frame:.2f} ms", *shares, f"{small / paired:.2f}x")


def inputs() -> None:
    data = [load(name, "report")[:15] for name in PHOTOGRAPHS]
    sets.print_row("input", *PHOTOGRAPHS, heading=True)
    for title, convert in INPUTS.items():
        sets.print_row(title, *(cell(gain(list(map(convert, samples)))) for samples in data))
    sets.print_row("image enlarged five times", *(cell(gain(each, enlarged)) for each in data))


def scribbles() -> None:
    strokes = [list(map(sets.scribbles, load(name, "report"))) for name in PHOTOGRAPHS]
    sets.print_row("from scribbles, in percent", *PHOTOGRAPHS, heading=True)
    for title, method in {"**default**": refined, "watershed": rivals.watershed}.items():
        sets.print_row(title, *(cell(score(samples, method), "") for samples in strokes))


def main() -> None:
    tables = {
        table.__name__: table for table in (fields, methods, times, overheads, inputs, scribbles)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    cv2.setNumThreads(THREADS)
    for name in parser.parse_args().tables or tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
