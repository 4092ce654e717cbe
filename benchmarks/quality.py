"""What the default, the presets and edge-aware filters gain over no CRF, and in what time.

The default was chosen on one half of the images. These figures are from the other half. The
filters need opencv-contrib-python-headless in place of opencv-python-headless.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial

import cv2
import numpy as np
import rivals
import scored_sets as sets
from skimage.measure import label

import pydcrf
from pydcrf.tuning.metrics import Counts, Truth

Method = Callable[[sets.Sample], np.ndarray]

THREADS, TIMED_ROUNDS = 2, 3
INPUTS: dict[str, Callable[[sets.Sample], sets.Sample]] = {
    "scores, noise of 15 levels": sets.noisy,
    "scores, grey image": sets.grey,
    "scores, bands times 0.01, 1 and 40": sets.scaled_bands,
    "scores, twice the resolution": lambda sample: sets.resized(sample, 2),
    "scores, half the resolution": lambda sample: sets.resized(sample, 0.5),
    "foreground map": sets.foreground_map,
    "hard labels": sets.hard,
    "binary mask": sets.binary_mask,
    "labels that are exact already": sets.exact,
}


def refined(sample: sets.Sample, params: pydcrf.Params | str | None = None) -> np.ndarray:
    arguments = {name: value for name, value in sample.items() if name != "truth"}
    return pydcrf.refine(**arguments, params=params, threads=THREADS)


unrefined = partial(refined, params=pydcrf.Params(0))


def figures(samples: list[sets.Sample], results: Iterable[np.ndarray]) -> np.ndarray:
    """mIoU, boundary accuracy and pixel accuracy in percent, and the number of regions."""
    counts, regions = Counts(), 0
    for sample, labels in zip(samples, results, strict=True):
        counts += Truth(sample["truth"], sample["truth"] != sets.VOID).count(labels)
        regions += label(labels, background=-1, return_num=True)[1]
    found = counts.metrics()
    return np.array(
        [100 * found.miou, 100 * found.boundary_accuracy, 100 * found.accuracy, regions]
    )


def score(samples: list[sets.Sample], method: Method) -> np.ndarray:
    return figures(samples, map(method, samples))


def cell(values: np.ndarray, sign: str = "+") -> str:
    return " / ".join(f"{value:{sign}.1f}" for value in values[:3])


def milliseconds(samples: list[sets.Sample], methods: dict[str, Method]) -> dict[str, float]:
    """The mean over images of each one's best time. The methods take turns."""
    times = np.empty((len(samples), TIMED_ROUNDS, len(methods)))
    for image, repeat, method in np.ndindex(times.shape):
        start = time.perf_counter()
        list(methods.values())[method](samples[image])
        times[image, repeat, method] = time.perf_counter() - start
    return dict(zip(methods, 1000 * times.min(axis=1).mean(axis=0), strict=True))


def compare_methods(data: dict[str, list[sets.Sample]], methods: dict[str, Method]) -> None:
    plain = {title: score(samples, unrefined) for title, samples in data.items()}
    sets.print_row("mIoU / boundary / pixels", *data, "regions", heading=True)
    sets.print_row("no CRF, in percent", *(cell(row, "") for row in plain.values()), "1")
    for name, method in methods.items():
        rows = [(score(data[title], method), before) for title, before in plain.items()]
        regions = [after[3] / before[3] for after, before in rows]
        spread = f"{min(regions):.1f} to {max(regions):.1f}"
        sets.print_row(name, *(cell(after - before) for after, before in rows), spread)


def compare_times(data: dict[str, list[sets.Sample]], methods: dict[str, Method]) -> None:
    times = [milliseconds(samples[:8], methods) for samples in data.values()]
    sets.print_row("milliseconds per image", *data, "mean", heading=True)
    for name in methods:
        row = [of_set[name] for of_set in times]
        sets.print_row(name, *(f"{value:.0f}" for value in (*row, np.mean(row))))


def compare_inputs(data: dict[str, list[sets.Sample]]) -> None:
    sets.print_row("input, under the default", *data, heading=True)
    for name, convert in INPUTS.items():
        converted = (list(map(convert, samples)) for samples in data.values())
        sets.print_row(name, *(cell(score(s, refined) - score(s, unrefined)) for s in converted))


def compare_scribbles(data: dict[str, list[sets.Sample]]) -> None:
    # Two sets share their images and truth.
    strokes = {name: list(map(sets.scribbles, data[name])) for name in data if name != "espnet"}
    sets.print_row("from scribbles, in percent", *strokes, heading=True)
    for name, method in {"**default**": refined, "watershed": rivals.watershed}.items():
        sets.print_row(name, *(cell(score(samples, method), "") for samples in strokes.values()))
    # The random walker takes many seconds per image.
    few = [samples[:: max(len(samples) // 5, 1)] for samples in strokes.values()]
    for name, method in {"**default**": refined, "random walker": rivals.random_walker}.items():
        sets.print_row(f"{name}, up to 5 images", *(cell(score(part, method), "") for part in few))


def main() -> None:
    step = sets.image_step(__doc__)
    cv2.setNumThreads(THREADS)
    data = {name: sets.load(name, "report", step) for name in sets.SETS}
    methods: dict[str, Method] = {"**default**": refined}
    if rivals.HAS_FILTERS:
        methods["fast global smoother"] = rivals.fast_global_smoother
        methods["guided filter"] = rivals.guided_filter
    else:
        print("The filters are left out, because this OpenCV lacks the contrib modules.\n")
    methods |= {f"`{name}`": partial(refined, params=name) for name in pydcrf.PRESETS}
    for table in compare_methods, compare_times:
        table(data, methods)
        print()
    compare_inputs(data)
    print()
    compare_scribbles(data)


if __name__ == "__main__":
    main()
