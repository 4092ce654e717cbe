"""What the CRF-RNN layer's initial weights do to a trained network's logits, on CamVid.

Run `python benchmarks/crfrnn_untrained.py`. The layer has its default widths.
"""

import numpy as np
import torch
from scored_sets import VOID, image_step, load, print_row
from torch.nn.functional import interpolate

import pydcrf
from pydcrf.crfrnn import CrfRnn
from pydcrf.crfrnn.weights import initial_weights
from pydcrf.tuning.metrics import Counts, Truth

LAYERS = {  # The matrices' diagonals, and the number of steps.
    "3I, 5I": ((3, 5, 1), 5),
    "3I, 5I, 10 steps": ((3, 5, 1), 10),
    "I, I, as in Keras": ((1, 1, 1), 5),
}


def results(image: np.ndarray, coarse: np.ndarray) -> dict[str, np.ndarray]:
    tensor = torch.tensor(coarse, dtype=torch.float32)[None]
    logits = interpolate(tensor, image.shape[:2], mode="bilinear")[0].numpy()
    labels = {"no CRF": logits.argmax(0), "`refine`": pydcrf.refine(image, logits=coarse)}
    for name, (diagonals, steps) in LAYERS.items():
        layer = CrfRnn(len(logits), steps)
        layer.import_weights(initial_weights(len(logits), diagonals), "torch")
        labels[name] = layer(image.transpose(2, 0, 1), logits).argmax(0)
    return labels


def main() -> None:
    step, totals = image_step(__doc__), {}
    samples = load("camvid", "choose", step) + load("camvid", "report", step)
    for sample in samples:
        truth = Truth(sample["truth"], sample["truth"] != VOID)
        for name, labels in results(sample["image"], sample["logits"]).items():
            totals[name] = totals.get(name, Counts()) + truth.count(labels)
    print_row(f"{len(samples)} frames", "mIoU", "change", heading=True)
    mious = {name: 100 * counts.metrics().miou for name, counts in totals.items()}
    for name, miou in mious.items():
        print_row(name, f"{miou:.1f}", f"{miou - mious['no CRF']:+.1f}")


if __name__ == "__main__":
    main()
