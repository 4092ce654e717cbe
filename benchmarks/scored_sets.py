"""The labelled photographs in ../shared/data as samples, and other kinds of input made of them."""

import argparse
import sys
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image
from scenes import DATA
from scipy import ndimage

import pydcrf

Sample = dict[str, Any]

SETS = ("voc", "camvid", "espnet", "clothing")  # espnet is camvid with ESPNetv2's scores.
VOID = 255
# CamVid has no background class, so its foreground is poles, cars and pedestrians.
CAMVID_FOREGROUND = [2, 8, 9]


def load(name: str, half: Literal["choose", "report"], step: int = 1) -> list[Sample]:
    """Every second image by name: the first, third, ... to choose on, the others to report on."""
    name, scores = ("camvid", "logits_espnet") if name == "espnet" else (name, "logits")
    scored = {path.stem for path in (DATA / name / scores).iterdir()}
    images = (path for path in (DATA / name / "images").iterdir() if path.stem in scored)
    paths = sorted(images)[half == "report" :: 2]
    return [
        {
            "image": np.asarray(Image.open(path).convert("RGB")),
            "logits": np.load(DATA / name / scores / f"{path.stem}.npy"),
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


def noisy(sample: Sample) -> Sample:
    noise = np.random.default_rng(0).normal(0, 15, sample["image"].shape)
    return {**sample, "image": (sample["image"] + noise).clip(0, 255).astype(np.uint8)}


def scaled_bands(sample: Sample) -> Sample:
    return {**sample, "image": sample["image"] * np.float32([0.01, 1, 40])}


def exact(sample: Sample) -> Sample:
    """The truth itself as the labels."""
    truth = sample["truth"]
    return {"image": sample["image"], "labels": truth, "ignore": VOID, "truth": truth}


def scribbles(sample: Sample) -> Sample:
    """Three straight strokes per class, 3 pixels wide and up to 80 long, inside its regions."""
    truth, rng = sample["truth"], np.random.default_rng(0)
    labels = np.full_like(truth, VOID)
    for label in np.setdiff1d(truth, [VOID]):
        inner = ndimage.binary_erosion(truth == label, iterations=3)
        region = inner if inner.any() else truth == label
        strokes = np.zeros_like(truth)
        for centre in rng.choice(np.argwhere(region)[:, ::-1], 3):
            angle = rng.uniform(0, np.pi)
            reach = 40 * np.array([np.cos(angle), np.sin(angle)])
            start, end = np.int32([centre - reach, centre + reach]).tolist()
            cv2.line(strokes, start, end, 1, 3)
        labels[region & (strokes > 0)] = label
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
