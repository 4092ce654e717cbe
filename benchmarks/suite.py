"""The benchmark suite: pydcrf beside pydensecrf, on the same arrays in the same run.

    python benchmarks/suite.py [--only TEXT] [--chart docs/images/speed.png]

Without the data sets it runs on scikit-image's photographs. The whole suite takes about six
minutes, nearly all of them pydensecrf's.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
from scenes import DATA, REPORTED, mosaic, scored_images

from pydcrf import PRESETS, Params
from pydcrf.cli.bench.cases import (
    NOTHING_TO_SKIP,
    SETTINGS,
    Array,
    Case,
    Job,
    demo_scenes,
    image_job,
    probabilities,
    scene_cases,
)
from pydcrf.cli.bench.measure import Build, Row
from pydcrf.cli.bench.report import default_builds, report
from pydcrf.utils import create_pairwise_bilateral, create_pairwise_gaussian, unary_from_labels

REPEATS = 3  # For cases that have a single input.


def scenes(name: str) -> Iterator[tuple[Array, Array]]:
    for image, logits in scored_images(name):
        yield image, probabilities(image, logits=logits)


def binary() -> Iterator[Job]:
    for image, probs in scenes("voc"):
        yield image_job(image, np.stack([probs[0], 1 - probs[0]]), PRESETS["cutler"])


def hard_labels() -> Iterator[Job]:
    for image, probs in scenes("voc"):
        unary = unary_from_labels(probs.argmax(axis=0), len(probs), 0.7, zero_unsure=False)
        yield image_job(image, np.exp(-unary).reshape(probs.shape), PRESETS["irn"])


def large() -> list[Job]:
    return [image_job(*mosaic(1080, 1920), PRESETS["deeplab"])] * REPEATS


def volume() -> list[Job]:
    brain = np.load(DATA / "volume" / "brain.npz")
    image = brain["image"]
    unary = unary_from_labels(brain["init"] > 0, 2, 0.7, zero_unsure=False)
    spatial = create_pairwise_gaussian((1, 1, 1), image.shape)
    bilateral = create_pairwise_bilateral((10, 10, 10), (10,), image)

    def job(module: ModuleType) -> Array:
        crf = module.DenseCRF(image.size, 2)
        crf.setUnaryEnergy(unary)
        crf.addPairwiseEnergy(spatial, 3)
        crf.addPairwiseEnergy(bilateral, 10)
        return np.asarray(crf.inference(5))

    return [job] * REPEATS


def tiny() -> Iterator[Job]:
    import cv2

    for image, logits in list(scored_images("voc")) * 5:
        small = cv2.resize(image, (41, 41), interpolation=cv2.INTER_AREA)
        yield image_job(
            small, probabilities(small, logits=logits), Params(5, 0.25, 3, 6.67, 13, 10)
        )


def many_labels() -> Iterator[Job]:
    from PIL import Image

    (path,) = (DATA / "thousand_labels").glob("*.npy")
    image = np.asarray(Image.open(DATA / "voc" / "images" / f"{path.stem}.png"))
    yield image_job(image, probabilities(image, logits=np.load(path)), PRESETS["pydensecrf"])


def matrix() -> Iterator[Job]:
    compat = (np.random.default_rng(0).uniform(0, 0.2, (11, 11)) - np.eye(11)).astype(np.float32)
    for image, probs in scenes("camvid"):
        yield image_job(image, probs, SETTINGS["pydensecrf"], compat)


def all_cases() -> list[Case]:
    if not DATA.is_dir():
        return [*scene_cases("demo", demo_scenes), NOTHING_TO_SKIP]
    main = [case for name in REPORTED for case in scene_cases(name, partial(scenes, name))]
    others = (binary, hard_labels, large, volume, tiny, many_labels, matrix)
    return [*main, *(Case(f.__name__.replace("_", " "), f) for f in others), NOTHING_TO_SKIP]


def draw_chart(rows: list[Row], builds: list[Build], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.36 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    for build, shift, colour in zip(builds, (-0.2, 0.2), ("#1f5fa8", "#9cc3e6"), strict=False):
        speedups = [row.speedup(build) for row in rows]
        label = f"{build.threads} thread{'s' * (build.threads > 1)}"
        bars = axes.barh(np.arange(len(rows)) + shift, speedups, 0.4, color=colour, label=label)
        axes.bar_label(bars, fmt="%.0fx", padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), [row.case.name for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("times faster than pydensecrf, with the same answers")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups here (needs matplotlib)")
    options = parser.parse_args()
    builds = default_builds()
    cases = [case for case in all_cases() if options.only in case.name]
    rows = report(cases, builds, partial(print, flush=True))
    if options.chart:
        draw_chart(rows, builds, options.chart)


if __name__ == "__main__":
    main()
