"""`DenseCRF` on CamVid frames' coarse logits, beside `CrfRnn` on the same frames.

Run `python benchmarks/densecrf_layer.py`. Each figure is the median of interleaved rounds over the
frames, after a warm-up. The target for both passes is a third of `CrfRnn`'s time, which leaves out
the upsampling that it needs.
"""

import numpy as np
import torch
from crfrnn import THREADS, Job, seconds
from scored_sets import Sample, load, print_row
from torch.nn.functional import interpolate

import pydcrf
from pydcrf.torch import CrfRnn, DenseCRF

ROUNDS, FRAME_STEP = 5, 10


def jobs(sample: Sample, threads: int) -> dict[str, Job]:
    images = torch.tensor(sample["image"]).permute(2, 0, 1)[None].contiguous()
    coarse = torch.tensor(sample["logits"])[None]
    full = interpolate(coarse, images.shape[2:], mode="bilinear")
    grad, labels = torch.randn_like(full), coarse.shape[1]

    def both_passes(layer: torch.nn.Module, logits: torch.Tensor) -> Job:
        leaves = [logits.clone().requires_grad_(), *layer.parameters()]
        return lambda: torch.autograd.grad(layer(images, leaves[0]), leaves, grad)

    return {
        "`CrfRnn`, both passes": both_passes(CrfRnn(labels), full),
        "`DenseCRF`, both passes": both_passes(DenseCRF(), coarse),
        "`DenseCRF(num_labels)`, both passes": both_passes(DenseCRF(labels), coarse),
        "`DenseCRF`, forward": torch.no_grad()(lambda: DenseCRF()(images, coarse)),
        "`refine`": lambda: pydcrf.refine(
            sample["image"], logits=sample["logits"], threads=threads
        ),
    }


def report(threads: int) -> None:
    torch.set_num_threads(threads)
    frames = [jobs(sample, threads) for sample in load("camvid", step=FRAME_STEP)]
    rounds = [
        [[seconds(job) for job in named.values()] for named in frames] for _ in range(1 + ROUNDS)
    ]
    times = np.median(rounds[1:], axis=0).mean(axis=0)
    print_row(f"{len(frames)} frames, threads={threads}", "ms", "of `CrfRnn`'s", heading=True)
    for name, taken in zip(frames[0], times, strict=True):
        print_row(name, f"{taken * 1e3:.0f}", f"{taken / times[0]:.2f}")


if __name__ == "__main__":
    report(1)
    report(THREADS)
