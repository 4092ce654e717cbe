"""The CRF-RNN layer beside pydensecrf: 500 x 500, 21 labels, 10 iterations, 160 / 3 / 3.

Run `python benchmarks/crfrnn.py`, with pydensecrf2 and PyTorch installed. `--quick` only checks
that it works. `--keras` times the Keras layer instead, on the back end in KERAS_BACKEND. No call
reuses another's lattice, and the layer skips no label.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from importlib.resources import files

import cv2
import numpy as np
import skimage.data
from scipy.special import softmax
from scored_sets import print_row

from pydcrf.cli.bench.agreement import agreement
from pydcrf.crfrnn import CrfRnn

LABELS, ITERATIONS, THREADS = 21, 10, 2
Job = Callable[[], object]


def photograph(size: int) -> tuple[np.ndarray, np.ndarray]:
    """An image (3, size, size) and a network's logits for it, (21, size, size)."""
    image = cv2.resize(skimage.data.astronaut(), (size, size), interpolation=cv2.INTER_AREA)
    coarse = np.load(files("pydcrf") / "data" / "astronaut.npy").astype("f4")
    logits = np.stack([cv2.resize(plane, (size, size)) for plane in coarse])
    return np.ascontiguousarray(image.transpose(2, 0, 1), "f4"), logits


def layers() -> dict[str, CrfRnn]:
    """The engine treats a diagonal matrix as a diagonal, so trained weights cost more."""
    initial, full = (CrfRnn(LABELS, ITERATIONS, 160, 3, 3, threads=THREADS) for _ in range(2))
    noise = np.random.default_rng(0).normal(0, 0.02, (LABELS, LABELS))
    matrix = np.eye(LABELS) + noise + noise.T  # pydensecrf would symmetrize any other.
    full.import_weights([3 * matrix, 5 * matrix, matrix], "torch")
    return {"initial weights": initial, "full matrices": full}


def train_step(layer: CrfRnn, image: np.ndarray, logits: np.ndarray) -> object:
    output, backward = layer.vjp(image, logits)
    return backward(output)  # The gradient of half the squared output: dense, like a real loss's.


def peer_job(layer: CrfRnn, image: np.ndarray, logits: np.ndarray) -> Job:
    from pydensecrf import densecrf

    energy = -logits.reshape(LABELS, -1)
    colours = np.ascontiguousarray(image.transpose(1, 2, 0), "u1")
    spatial = -layer.compatibility_matrix @ layer.spatial_ker_weights
    bilateral = -layer.compatibility_matrix @ layer.bilateral_ker_weights

    def job() -> np.ndarray:
        crf = densecrf.DenseCRF2D(image.shape[2], image.shape[1], LABELS)
        crf.setUnaryEnergy(energy)
        crf.addPairwiseGaussian(3, spatial, normalization=densecrf.NORMALIZE_AFTER)
        crf.addPairwiseBilateral(160, 3, colours, bilateral, normalization=densecrf.NORMALIZE_AFTER)
        return np.asarray(crf.inference(ITERATIONS))

    return job


def torch_jobs(layer: CrfRnn, image: np.ndarray, logits: np.ndarray) -> tuple[Job, Job]:
    """The forward pass, and both passes."""
    import torch

    import pydcrf.torch

    module = pydcrf.torch.CrfRnn(LABELS, ITERATIONS, 160, 3, 3, threads=THREADS)
    module.import_weights(layer.export_weights("torch"), "torch")
    images, scores = torch.tensor(image[None]), torch.tensor(logits[None], requires_grad=True)

    def both() -> object:
        output = module(images, scores)
        return torch.autograd.grad(output, [scores, *module.parameters()], output.detach())

    return torch.no_grad()(lambda: module(images, scores)), both


def measure_keras(
    layer: CrfRnn, image: np.ndarray, logits: np.ndarray, rounds: int
) -> dict[str, str]:
    """The Keras layer in a model, beside the NumPy layer."""
    import keras

    from pydcrf.keras import CrfRnnLayer

    inputs = [np.moveaxis(array, 0, -1)[None].copy() for array in (logits, image)]
    crf = CrfRnnLayer(None, LABELS, 160, 3, 3, ITERATIONS, threads=THREADS)
    crf.import_weights(layer.export_weights("torch"), "torch")
    symbols = [keras.Input(array.shape[1:]) for array in inputs]
    model = keras.Model(symbols, crf(symbols))
    # The loss is that of `train_step`, and the weights stay as they are.
    model.compile(keras.optimizers.SGD(0.0), lambda _, output: keras.ops.sum(output**2) / 2)
    jobs = {
        "NumPy, forward": lambda: layer(image, logits),
        "predict_on_batch": lambda: model.predict_on_batch(inputs),
        "NumPy, both passes": lambda: train_step(layer, image, logits),
        "train_on_batch": lambda: model.train_on_batch(inputs, np.zeros(1)),
    }
    times = [[seconds(job) for job in jobs.values()] for _ in range(1 + (rounds + 2) // 4)]
    medians = np.median(times[1:] or times, axis=0)
    return {name: f"{taken * 1e3:.0f} ms" for name, taken in zip(jobs, medians, strict=True)}


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def settled_seconds(job: Job) -> float:
    """The time of a second call, when the threads of the job before have stopped spinning."""
    job()
    return seconds(job)


def measure(layer: CrfRnn, image: np.ndarray, logits: np.ndarray, rounds: int) -> dict[str, str]:
    """One row of the table: medians over interleaved rounds, after a warm-up."""
    peer = peer_job(layer, image, logits)
    match = agreement(softmax(layer(image, logits).reshape(LABELS, -1), axis=0), peer())
    ours = [lambda: layer(image, logits), lambda: train_step(layer, image, logits)]
    ours += torch_jobs(layer, image, logits)
    for job in ours:
        job()
    peer_times, our_times = [], []
    for index in range(rounds):
        if index % 7 == 0:  # It takes most of the time, and varies least.
            peer_times.append(seconds(peer))
        our_times.append([seconds(job) for job in ours])
    theirs = statistics.median(peer_times)
    forward, both, torch_forward, torch_both = np.median(our_times, axis=0)
    return {
        "speed-up of forward": f"{theirs / forward:.1f}x",
        "both passes over forward": f"{both / forward:.2f}",
        "PyTorch adds to forward": f"{torch_forward / forward - 1:+.1%}",
        "PyTorch adds to both passes": f"{torch_both / both - 1:+.1%}",
        "pydensecrf, forward": f"{theirs * 1e3:.0f} ms",
        "forward": f"{forward * 1e3:.0f} ms",
        "forward and backward": f"{both * 1e3:.0f} ms",
        "labels equal to pydensecrf's": f"{match.labels:.3%}",
        "mean of the largest difference in Q": f"{match.mean_delta:.0e}",
    }


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--keras", action="store_true")
    given = parser.parse_args()
    size, rounds = (64, 1) if given.quick else (500, 21)
    image, logits = photograph(size)
    cases = layers()
    if given.keras:
        del cases["initial weights"]
    else:
        for layer in cases.values():  # First, before the peer and PyTorch add to the peak.
            train_step(layer, image, logits)
        print(f"Both passes peak at {peak_megabytes():.0f} MB for the whole process.\n")
    for index, (name, layer) in enumerate(cases.items()):
        figures = (measure_keras if given.keras else measure)(layer, image, logits, rounds)
        if index == 0:
            print_row(f"{size} x {size}, {THREADS} threads", *figures, heading=True)
        print_row(name, *figures.values())


if __name__ == "__main__":
    main()
