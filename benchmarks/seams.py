"""How well `refine_tiled` agrees with `refine`, everywhere and within 8 points of a seam."""

import argparse
from typing import Any

import numpy as np
from scored_sets import DATA, VOID, hard, load, print_row, scribbles

import pydcrf

NEAR = 8


def mosaic(arrays: list[np.ndarray], side: int, axis: int) -> np.ndarray:
    rows = [np.concatenate(arrays[row * side : (row + 1) * side], axis + 1) for row in range(side)]
    return np.concatenate(rows, axis)


def agreement(sample: dict[str, Any], tile: int, params: str | None) -> str:
    tiled = pydcrf.refine_tiled(**sample, params=params, tile=tile).compute()
    same = tiled == pydcrf.refine(**sample, params=params)
    near = np.zeros(same.shape, bool)
    for axis, size in enumerate(same.shape):
        for seam in range(tile, size, tile):
            np.moveaxis(near, axis, 0)[seam - NEAR : seam + NEAR] = True
    return f"{same.mean():.3%} / {same[near].mean():.3%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="four frames rather than nine")
    side = 2 if parser.parse_args().quick else 3
    if not DATA.is_dir():
        parser.exit(1, "This benchmark needs the data sets in ../shared/data.\n")
    frames = load("camvid", "report", 2)[: side * side]
    image = mosaic([frame["image"] for frame in frames], side, 0)
    scores = {"image": image, "logits": mosaic([frame["logits"] for frame in frames], side, 1)}
    strokes = mosaic([scribbles(frame)["labels"] for frame in frames], side, 0)
    brain = np.load(DATA / "volume" / "brain.npz")
    print_row("input", "tile", "default: all / near a seam", "`deeplab`", heading=True)
    for name, sample, tile in [
        ("CamVid mosaic, coarse logits", scores, 512),
        ("CamVid mosaic, hard labels", hard(scores), 512),
        ("CamVid mosaic, scribbles", {"image": image, "labels": strokes, "ignore": VOID}, 512),
        ("brain MRI, mask", {"image": brain["image"], "labels": brain["init"]}, 64),
    ]:
        print_row(name, tile, agreement(sample, tile, None), agreement(sample, tile, "deeplab"))


if __name__ == "__main__":
    main()
