"""The labelled photographs in ../shared/data as samples, and other kinds of input made of them."""

import argparse
import sys
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image
from scenes import DATA
from scipy import ndimage
from skimage.morphology import skeletonize

import pydcrf

Sample = dict[str, Any]

SETS = ("voc", "camvid", "clothing")
VOID = 255
# CamVid has no background class, so its foreground is poles, cars and pedestrians.
CAMVID_FOREGROUND = [2, 8, 9]


def load(name: str, half: Literal["choose", "report"], step: int = 1) -> list[Sample]:
    """Every second image by name: the first, third, ... to choose on, the others to report on."""
    paths = sorted((DATA / name / "images").iterdir())[half == "report" :: 2]
    return [
        {
            "image": np.asarray(Image.open(path).convert("RGB")),
            "logits": np.load(DATA / name / "logits" / f"{path.stem}.npy"),
            "truth": np.asarray(Image.open(DATA / name / "labels" / f"{path.stem}.png")),
        }
        for path in paths[::step]
    ]


def hard(sample: Sample) -> Sample:
    """The scores' best labels in place of the scores."""
    rest = dict(sample)
    scores = {"logits": rest.pop("logits")}
    return {**rest, "labels": pydcrf.refine(rest["image"], **scores, params=pydcrf.Params(0))}


def _foreground(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Which classes are the foreground, and the truth as foreground against background."""
    classes = np.arange(len(sample["logits"]))
    chosen = np.isin(classes, CAMVID_FOREGROUND) if len(classes) == 11 else classes > 0
    truth = sample["truth"]
    return chosen, np.where(truth == VOID, truth, np.isin(truth, classes[chosen]))


def binary_mask(sample: Sample) -> Sample:
    chosen, truth = _foreground(sample)
    return {"image": sample["image"], "labels": chosen[hard(sample)["labels"]], "truth": truth}


def foreground_map(sample: Sample) -> Sample:
    chosen, truth = _foreground(sample)
    logits = sample["logits"].astype(np.float32)
    odds = np.exp(logits - logits.max(axis=0))
    return {"image": sample["image"], "probs": odds[chosen].sum(0) / odds.sum(0), "truth": truth}


def resized(sample: Sample, factor: float) -> Sample:
    """The photograph and its truth at another resolution, with the same scores."""
    size = tuple(round(factor * side) for side in sample["truth"].shape[::-1])
    smoothly = cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA
    return {
        **sample,
        "image": cv2.resize(sample["image"], size, interpolation=smoothly),
        "truth": cv2.resize(sample["truth"], size, interpolation=cv2.INTER_NEAREST_EXACT),
    }


def grey(sample: Sample) -> Sample:
    return {**sample, "image": cv2.cvtColor(sample["image"], cv2.COLOR_RGB2GRAY)}


def scribbles(sample: Sample) -> Sample:
    """The truth's centre lines, thickened or cut into dashes so as to cover 1 to 2% of it."""
    truth = sample["truth"]
    strokes = np.zeros(truth.shape, bool)
    for label in np.setdiff1d(truth, [VOID]):
        strokes |= skeletonize(ndimage.binary_erosion(truth == label, iterations=2))
    while strokes.mean() < 0.01:
        strokes = ndimage.binary_dilation(strokes) & (truth != VOID)
    if strokes.mean() > 0.02:
        rows, columns = np.indices(truth.shape) // 32
        lots = np.random.default_rng(0).random(truth.shape)[rows, columns]
        strokes &= lots < np.quantile(lots[strokes], 0.015 / strokes.mean())
    labels = np.where(strokes, truth, VOID)
    return {"image": sample["image"], "labels": labels, "ignore": VOID, "truth": truth}


def image_step(description: str | None) -> int:
    """Read a benchmark's command line: 1 for every image, or more under --quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="use a tenth of the images")
    quick = parser.parse_args().quick
    if not DATA.is_dir():
        sys.exit("This benchmark needs the labelled data sets in ../shared/data.")
    return 10 if quick else 1


def gains(report: Any) -> str:
    return f"{report.gain('miou'):+.2f} / {report.gain('boundary_accuracy'):+.2f}"


def print_row(*cells: object, heading: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print("|" + "---|" * len(cells))
