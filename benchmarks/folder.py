"""A folder of 200 images with scores, from disk to disk, beside the usual pydensecrf script.

Run `python benchmarks/folder.py`, with pydensecrf2 installed; it takes up to 3 minutes. `--quick`
only checks that it works. Both sides are whole commands, start-up included, on every core: the
script has one process per core. Without the research data it uses scikit-image's photographs.
"""

import argparse
import itertools
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple
from functools import partial
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from recipe import usual_recipe


def usual_file(folder: Path, setting: list[float], image_path: Path) -> None:
    cv2.setNumThreads(1)
    image = np.array(Image.open(image_path).convert("RGB"))
    logits = np.load(folder / "scores" / f"{image_path.stem}.npy").astype(np.float32)
    labels = usual_recipe(image, logits, setting)
    Image.fromarray(labels.astype(np.uint8)).save(folder / "theirs" / f"{image_path.stem}.png")


def usual_script(folder: Path, processes: int, setting: list[float]) -> None:
    (folder / "theirs").mkdir(exist_ok=True)
    with multiprocessing.Pool(processes) as pool:
        pool.map(partial(usual_file, folder, setting), sorted((folder / "images").iterdir()), 1)


def sources(folder: Path) -> list[list[tuple[Path, Path]]]:
    """The images and logits of each set."""
    from scenes import DATA

    if DATA.is_dir():
        sets = (sorted((DATA / name / "images").iterdir()) for name in ("voc", "camvid"))
        return [[(p, p.parents[1] / "logits" / f"{p.stem}.npy") for p in paths] for paths in sets]
    import skimage.data

    pairs = []
    for name in ("astronaut", "camera"):
        Image.fromarray(getattr(skimage.data, name)()).convert("RGB").save(folder / f"{name}.png")
        pairs.append((folder / f"{name}.png", Path(str(files("pydcrf") / "data" / f"{name}.npy"))))
    return [pairs]


def fill(folder: Path, count: int) -> None:
    """Copy `count` pairs, from each set in turn. Neither side keeps anything between files."""
    (folder / "images").mkdir()
    (folder / "scores").mkdir()
    sets = itertools.cycle([itertools.cycle(pairs) for pairs in sources(folder)])
    for index in range(count):
        image, logits = next(next(sets))
        shutil.copyfile(image, folder / "images" / f"{index:03}{image.suffix}")
        shutil.copyfile(logits, folder / "scores" / f"{index:03}.npy")


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def equal_share(folder: Path) -> float:
    return statistics.mean(
        np.mean(np.array(Image.open(path)) == np.array(Image.open(folder / "theirs" / path.name)))
        for path in (folder / "ours").glob("*.png")
    )


def compare(folder: Path, count: int, preset: str) -> None:
    from scenes import DATA
    from scored_sets import print_row

    import pydcrf

    cores, setting = pydcrf.build_info()["threads"], astuple(pydcrf.PRESETS[preset])[:6]
    fill(folder, count)
    ours = ["-m", "pydcrf", "refine", folder / "images", folder / "scores", "-o", folder / "ours"]
    data = "VOC and CamVid" if DATA.is_dir() else "scikit-image"
    title = f"{count} {data} images, `{preset}`, {cores} cores"
    print_row(title, "time", "images per second", heading=True)
    our_times = [seconds(*ours, "--preset", preset)]
    theirs = seconds(__file__, "--usual-script", folder, cores, *setting)
    print_row("pydensecrf script, a process per core", f"{theirs:.1f} s", f"{count / theirs:.1f}")
    our_times += [seconds(*ours, "--preset", preset) for _ in range(2)]
    median = statistics.median(our_times)
    print_row("`pydcrf refine`", f"{median:.1f} s", f"{count / median:.1f}")
    print_row("speed-up", f"{theirs / median:.1f}x", "")
    print_row("labels that are equal", f"{equal_share(folder):.3%}", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use 4 images")
    parser.add_argument("--preset", default="pydensecrf")
    parser.add_argument("--usual-script", nargs=8, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.usual_script:
        folder, processes, *setting = arguments.usual_script
        usual_script(Path(folder), int(processes), list(map(float, setting)))
        return
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), 4 if arguments.quick else 200, arguments.preset)


if __name__ == "__main__":
    main()
