"""The PyTorch entries on CUDA tensors, beside the same calls on the host's cores.

Run `python benchmarks/gpu.py` on a machine with a GPU. The layer has 21 labels, 10 iterations and
the widths 160 / 3 / 3. Each figure is the median of interleaved rounds, after a warm-up.
"""

from functools import partial

import numpy as np
import torch
from crfrnn import ITERATIONS, LABELS, Job, photograph, seconds
from scored_sets import print_row

import pydcrf.torch

BATCHES = [(16, 64), (8, 256), (1, 500), (8, 500), (1, 1024)]
ROUNDS = 5


def jobs_on(device: str, batch: int, size: int) -> dict[str, Job]:
    images, logits = (torch.tensor(np.stack([x] * batch), device=device) for x in photograph(size))
    images = images.byte()
    logits.requires_grad_()
    layer = pydcrf.torch.CrfRnn(LABELS, ITERATIONS).to(device)
    return {
        "layer, forward": torch.no_grad()(partial(layer, images, logits)),
        "layer, both passes": lambda: layer(images, logits).square().sum().backward(),
        "`refine`": partial(pydcrf.torch.refine, images, logits=logits),
    }


def finished(job: Job) -> Job:
    return lambda: (job(), torch.cuda.synchronize())


def main() -> None:
    print(f"{torch.cuda.get_device_name()} / {torch.get_num_threads()} cores, in ms\n")
    for index, (batch, size) in enumerate(BATCHES):
        on_gpu, on_host = (jobs_on(device, batch, size) for device in ("cuda", "cpu"))
        torch.cuda.reset_peak_memory_stats()
        cells = []
        for pair in zip(on_gpu.values(), on_host.values(), strict=True):
            times = [[seconds(finished(job)) for job in pair] for _ in range(1 + ROUNDS)]
            cells.append(" / ".join(f"{taken * 1e3:.0f}" for taken in np.median(times[1:], axis=0)))
        if index == 0:
            print_row("batch", *on_gpu, "GPU memory", heading=True)
        peak = torch.cuda.max_memory_allocated() / 1e9
        print_row(f"{batch} of {size} x {size}", *cells, f"{peak:.1f} GB")


if __name__ == "__main__":
    main()
