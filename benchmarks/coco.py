"""A COCO file of rough garments: the overlap, the polygons' corners, the time and the memory.

Run `python benchmarks/coco.py [IMAGES]`. It needs ../shared/data, and the coco and opencv extras.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image
from scenes import DATA
from scored_sets import print_row

from pydcrf.io.segmentations import decode, encode

IMAGES = DATA / "clothing" / "images"
STEP = 8  # The rough masks are made at this much lower a resolution.


def garments(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """The true and the rough masks of a photograph's four largest garments."""
    labels = Image.open(next((DATA / "clothing" / "labels").glob(f"{path.stem}.*")))
    small = labels.resize([side // STEP for side in labels.size], Image.Resampling.NEAREST)
    truth, rough = (
        np.asarray(labels),
        np.asarray(small.resize(labels.size, Image.Resampling.NEAREST)),
    )
    ids = np.argsort(-np.bincount(truth.ravel())[1:])[:4] + 1
    return [(truth == n, rough == n) for n in ids if np.any(rough == n)]


def mean_iou(records: list[dict], truths: list[np.ndarray]) -> float:
    pairs = zip(records, truths, strict=False)
    masks = [(decode(each["segmentation"], truth.shape), truth) for each, truth in pairs]
    return 100 * float(np.mean([(m & t).sum() / (m | t).sum() for m, t in masks]))


def count_corners(records: list[dict]) -> str:
    return f"{sum(len(ring) for each in records for ring in each['segmentation']) // 2:,}"


def main(count: int) -> None:
    scenes = [(path, garments(path)) for path in sorted(IMAGES.iterdir())[:8]]
    truths = [truth for _, masks in scenes for truth, _ in masks]
    print_row("form", "masks", "mean IoU", "corners", "time", "peak memory", heading=True)
    for form, like in ("run-length codes", {"counts": ""}), ("polygons", []):
        coded = [
            (path.name, [encode(m, like and {**like, "size": list(m.shape)}) for _, m in masks])
            for path, masks in scenes
        ]
        work = list(zip(range(count), cycle(coded)))
        before = [{"image_id": n, **each} for n, (_, found) in work for each in found]
        images = [{"id": n, "file_name": name} for n, (name, _) in work]
        with tempfile.TemporaryDirectory() as folder:
            given, out = Path(folder, "given.json"), Path(folder, "out.json")
            given.write_text(json.dumps({"images": images, "annotations": before}))
            start = time.perf_counter()
            command = [sys.executable, "-m", "pydcrf", "refine", IMAGES, given, "-o", out]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            taken, after = time.perf_counter() - start, json.loads(out.read_text())["annotations"]
        overlaps = [f"{mean_iou(records, truths):.1f}" for records in (before, after)]
        corners = (
            "" if like else " to ".join(count_corners(r[: len(truths)]) for r in (before, after))
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        figures = " to ".join(overlaps), corners
        print_row(form, f"{len(before):,}", *figures, f"{taken:.1f} s", f"{peak:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
