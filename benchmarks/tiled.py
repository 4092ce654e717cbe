"""A 10,000 x 10,000 image with 11 labels, from disk to disk: peak memory and time per pixel.

The image is a mosaic of CamVid frames and their scores, or of scikit-image's astronaut if the
shared data is absent. The untiled figure is `refine` on its 2,000 x 2,000 corner, in memory.
Each run has a process of its own. It takes a few minutes, and 5 GB in the temporary folder.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import skimage.data
import tifffile
from scenes import DATA, scored_images
from scored_sets import print_row

import pydcrf
from pydcrf.cli.bench.measure import measure

FRAME = 500  # the side of one photograph in the mosaic
GRID = 36  # and of its scores
LABELS = 11


def load_frames() -> list[tuple[np.ndarray, np.ndarray]]:
    if DATA.is_dir():
        pairs = list(scored_images("camvid", slice(None)))
    else:
        logits = np.load(files("pydcrf") / "data" / "astronaut.npy")[-LABELS:]
        pairs = [(skimage.data.astronaut(), logits)]
    return [(cv2.resize(image, (FRAME, FRAME)), resized(logits, GRID)) for image, logits in pairs]


def resized(logits: np.ndarray, side: int) -> np.ndarray:
    return np.stack([cv2.resize(plane, (side, side)) for plane in logits.astype("f4")])


def write_inputs(folder: Path, side: int) -> None:
    frames, count = load_frames(), side // FRAME
    order = np.arange(count * count).reshape(count, count) % len(frames)
    image = np.vstack([np.hstack([frames[i][0] for i in row]) for row in order])
    coarse = np.block([[frames[i][1] for i in row] for row in order])
    np.save(folder / "image.npy", image)
    np.save(folder / "coarse.npy", coarse)
    tifffile.imwrite(folder / "image.tif", image, tile=(512, 512), compression="zlib")


def write_full_scores(folder: Path, side: int) -> None:
    coarse = np.load(folder / "coarse.npy")
    full = np.lib.format.open_memmap(folder / "full.npy", "w+", "f4", (LABELS, side, side))
    for label, plane in enumerate(coarse):
        full[label] = cv2.resize(plane, (side, side))
    full.flush()


def untiled(folder: Path, scores: str, side: int) -> float:
    """Seconds per pixel."""
    image, logits = (np.load(folder / name, "r") for name in ("image.npy", scores))
    params = pydcrf.default_params(image, logits=logits)  # The corner's own may differ.
    grid = side * logits.shape[1] // len(image)
    image, logits = np.array(image[:side, :side]), np.array(logits[:, :grid, :grid])
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        pydcrf.refine(image, logits=logits, params=params)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)) / side**2


def tiled(folder: Path, image: str, scores: str, out: str, side: int) -> tuple[float, float]:
    """Seconds per pixel, and the process's peak resident memory in bytes."""
    from pydcrf.tiled import refine_files

    start = time.perf_counter()
    refine_files(folder / image, folder / scores, folder / out, tile=1024, params=None)
    seconds = time.perf_counter() - start
    # `ru_maxrss` would include the peak of the parent that started this process.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return seconds / side**2, 1024.0 * int(peak)


def block_memory(folder: Path) -> None:
    """The memory of `refine` on blocks of the default size, with their overlap."""
    image, logits = (np.load(folder / name, "r") for name in ("image.npy", "coarse.npy"))
    blocks = {}
    for side, params in (1120, None), (1426, "deeplab"):
        grid = side * GRID // FRAME
        given = {"logits": np.array(logits[:, :grid, :grid]), "params": params}
        title = f"{side} x {side}, colour, {LABELS} labels, {params or 'the default'}"
        blocks[title] = {"image": np.array(image[:side, :side]), **given}
    if DATA.is_dir():
        with np.load(DATA / "volume" / "brain.npz") as brain:
            padding = [(0, 176 - side) for side in brain["image"].shape]
            scan, mask = (np.pad(brain[key], padding, "reflect") for key in ("image", "init"))
        given = {"image": scan, "labels": mask > 0, "spacing": (1, 1, 1)}
        blocks["176 x 176 x 176, grey, 2 labels, the default"] = given
    print_row("one block, with its overlap", "peak memory", heading=True)
    for title, given in blocks.items():
        cost = measure(partial(pydcrf.refine, **given, threads=1))[1]
        print_row(title, f"{cost.megabytes / 1000:.2f} GB")


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a 1,500 x 1,500 image")
    side, corner = (1500, 500) if parser.parse_args().quick else (10_000, 2000)
    print(f"{side:,} x {side:,}, {LABELS} labels\n")
    titles = "files", "total", "per pixel", "untiled, per pixel", "ratio", "peak memory"
    print_row(*titles, heading=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        alone(write_inputs, folder, side)
        for case, image, scores, out in [
            ("tiled TIFF, coarse logits, to TIFF", "image.tif", "coarse.npy", "labels.tif"),
            ("`.npy`, full-size logits, to Zarr", "image.npy", "full.npy", "labels.zarr"),
        ]:
            if scores == "full.npy":
                alone(write_full_scores, folder, side)
            whole = alone(untiled, folder, scores, corner)
            each, peak = alone(tiled, folder, image, scores, out, side)
            times = f"{each * side**2:.1f} s", f"{each * 1e9:.0f} ns", f"{whole * 1e9:.0f} ns"
            print_row(case, *times, f"{each / whole:.2f}", f"{peak / 1e9:.2f} GB")
        print()
        block_memory(folder)


if __name__ == "__main__":
    main()
