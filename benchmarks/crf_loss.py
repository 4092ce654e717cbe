"""`DenseCRFLoss` on 8 crops of 320 x 320 with 21 classes, beside the filter alone.

Run `python benchmarks/crf_loss.py`. Each figure is the median of interleaved rounds, each after
a warm-up. The target for both passes is 1.3 times one `high_dim_filter` over the shrunken batch.
"""

import numpy as np
import torch
from crfrnn import THREADS, Job, photograph, settled_seconds
from scored_sets import print_row
from torch.nn.functional import interpolate

from pydcrf.crfrnn import high_dim_filter
from pydcrf.torch import DenseCRFLoss

BATCH, SIDE, ROUNDS = 8, 320, 15


def jobs() -> dict[str, Job]:
    images, logits = (
        torch.tensor(np.stack([x[:, n : n + SIDE, n : n + SIDE] for n in range(0, 20 * BATCH, 20)]))
        for x in photograph(500)
    )
    probs, mask = logits.softmax(1).requires_grad_(), torch.ones(BATCH, SIDE, SIDE)

    def shrunk() -> torch.Tensor:
        return interpolate(probs, scale_factor=0.5, mode="bilinear")

    few_pixels, few_probs = interpolate(images, scale_factor=0.5), shrunk().detach()
    leaf, widths = few_probs.clone().requires_grad_(), {"theta_alpha": 50, "theta_beta": 15}
    loss, unscaled = DenseCRFLoss(2e-9, 15, 100, 0.5), DenseCRFLoss(2e-9, 15, 50, 1)
    grad = torch.autograd.grad
    return {
        "`high_dim_filter`": lambda: high_dim_filter(
            few_probs, few_pixels, bilateral=True, threads=THREADS, **widths
        ),
        "the loss, forward": torch.no_grad()(lambda: loss(images, probs, mask)),
        "the loss, both passes": lambda: grad(loss(images, probs, mask), probs),
        "both passes on the shrunken batch": lambda: grad(unscaled(few_pixels, leaf), leaf),
        "PyTorch's shrinking alone, both passes": lambda: grad(shrunk(), probs, few_probs),
    }


def main() -> None:
    torch.set_num_threads(THREADS)
    named = jobs()
    times = np.median([[settled_seconds(job) for job in named.values()] for _ in range(ROUNDS)], 0)
    print_row(f"{THREADS} threads", "ms", "times the filter", heading=True)
    for name, taken in zip(named, times, strict=True):
        print_row(name, f"{taken * 1e3:.1f}", f"{taken / times[0]:.2f}")


if __name__ == "__main__":
    main()
