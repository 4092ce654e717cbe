"""The labelled photographs in ../shared/data as samples, and other kinds of input made of them."""

import argparse
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image
from scenes import DATA
from scipy import ndimage

import pydcrf

Sample = dict[str, Any]

# A name is a folder of ../shared/data, and after a slash which of its networks gave the scores.
COARSE = (
    *("voc_val", "voc_val/small", "voc_val/espnet", "camvid", "camvid/espnet", "clothing"),
    "dubai/dino",
)
SHARP = ("ecssd", "dubai", "flood", "nuclei", "histology", "cracks", "hippocampus", "acdc")
WEAK = ("ecssd/patches", "voc_val/cam")
HALVES = {"choose": slice(0, None, 2), "report": slice(1, None, 2), "all": slice(None)}
VOID = 255
# CamVid has no background class, so its foreground is poles, cars and pedestrians.
CAMVID_FOREGROUND = [2, 8, 9]


def read(folder: Path, stem: str) -> np.ndarray:
    (path,) = folder.glob(f"{stem}.*")
    readers = {".npy": np.load, ".tif": tifffile.imread}
    return np.asarray(readers.get(path.suffix, Image.open)(path))


def load(name: str, half: str = "all", step: int = 1) -> list[Sample]:
    """A set's samples by name. The half to choose on is the first, third, fifth and so on."""
    folder, _, network = name.partition("/")
    root, samples = DATA / folder, []
    scores = root / f"logits_{network}".rstrip("_")
    for path in sorted(scores.iterdir())[HALVES[half]][::step]:
        truth = read(root / "labels", path.stem)
        sample = {
            "name": path.stem,
            "image": read(root / "images", path.stem),
            "logits": np.load(path).astype(np.float32),
            "truth": (truth > 0).astype(np.uint8) if folder == "nuclei" else truth,
        }
        if truth.ndim == 3:
            sample["spacing"] = tuple(np.loadtxt(root / "spacing.txt"))
        if network == "cam":
            sample["probs"] = sample.pop("logits").clip(0) / 5
        samples.append(sample)
    return samples


def inputs(sample: Sample) -> Sample:
    """A sample as the arguments of `refine`."""
    return {key: value for key, value in sample.items() if key not in ("name", "truth")}


def hard(sample: Sample) -> Sample:
    """The scores' best labels in place of the scores."""
    rest = {key: value for key, value in sample.items() if key not in ("logits", "probs")}
    return {**rest, "labels": pydcrf.refine(**inputs(sample), params=pydcrf.Params(0))}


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


def upsampled(sample: Sample) -> Sample:
    """The scores at the photograph's size."""
    size = sample["truth"].shape[::-1]
    return {**sample, "logits": np.stack([cv2.resize(plane, size) for plane in sample["logits"]])}


def grey(sample: Sample) -> Sample:
    return {**sample, "image": cv2.cvtColor(sample["image"], cv2.COLOR_RGB2GRAY)}


def noisy(sample: Sample) -> Sample:
    noise = np.random.default_rng(0).normal(0, 15, sample["image"].shape)
    return {**sample, "image": (sample["image"] + noise).clip(0, 255).astype(np.uint8)}


def scaled_bands(sample: Sample) -> Sample:
    return {**sample, "image": sample["image"] * np.float32([0.01, 1, 40])}


def exact(sample: Sample) -> Sample:
    """The truth itself as the labels."""
    return {**hard(sample), "labels": sample["truth"], "ignore": VOID}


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
