"""The benchmark suite: pydcrf beside pydensecrf, on the same arrays in the same run.

    python benchmarks/suite.py [--only TEXT] [--rounds N] [--chart docs/images/speed.png]

Without the data sets it runs on scikit-image's photographs. The whole suite takes about ten
minutes, nearly all of them pydensecrf's.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scenes import DATA, REPORTED, mosaic, scenes
from wrappers import WRAPPERS

from pydcrf import PRESETS
from pydcrf.cli.bench.cases import (
    SETTINGS,
    Case,
    Job,
    demo_scenes,
    image_job,
    probabilities,
    scene_cases,
)
from pydcrf.cli.bench.measure import Build, Row
from pydcrf.cli.bench.report import default_builds, report


def large() -> list[Job]:
    return [image_job(*mosaic(1080, 1920), PRESETS["deeplab"])]


def many_labels() -> Iterator[Job]:
    from PIL import Image

    (path,) = (DATA / "thousand_labels").glob("*.npy")
    image = np.asarray(Image.open(DATA / "voc" / "images" / f"{path.stem}.png"))
    yield image_job(image, probabilities(image, logits=np.load(path)), PRESETS["pydensecrf"])


def matrix() -> Iterator[Job]:
    compat = (np.random.default_rng(0).uniform(0, 0.2, (11, 11)) - np.eye(11)).astype(np.float32)
    for image, probs in scenes("camvid"):
        yield image_job(image, probs, SETTINGS["pydensecrf"], compat)


def nothing_to_skip() -> Iterator[Job]:
    for rng in map(np.random.default_rng, range(3)):
        image = rng.integers(0, 256, (375, 500, 3), np.uint8)
        logits = rng.normal(size=(21, 375, 500))
        yield image_job(image, probabilities(image, logits=logits), SETTINGS["pydensecrf"])


def all_cases() -> list[Case]:
    if not DATA.is_dir():
        return [*scene_cases("demo", demo_scenes), Case("nothing to skip", nothing_to_skip)]
    main = [case for name in REPORTED for case in scene_cases(name, partial(scenes, name))]
    others = (large, many_labels, matrix, nothing_to_skip)
    return [
        *main,
        *(Case(f.__name__.replace("_", " "), f, "whole wrappers") for f in WRAPPERS),
        *(Case(f.__name__.replace("_", " "), f) for f in others),
    ]


def draw_chart(rows: list[Row], builds: list[Build], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.36 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    for build, shift, colour in zip(builds, (-0.2, 0.2), ("#1f5fa8", "#9cc3e6"), strict=False):
        speedups = [row.speedup(row.first[build]) for row in rows]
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
    parser.add_argument("--rounds", type=int, default=3, help="runs of pydensecrf per input")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups here (needs matplotlib)")
    options = parser.parse_args()
    builds = default_builds()
    cases = [case for case in all_cases() if options.only in case.name]
    rows = report(cases, builds, partial(print, flush=True), options.rounds)
    if options.chart:
        draw_chart(rows, builds, options.chart)


if __name__ == "__main__":
    main()
