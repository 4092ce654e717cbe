"""`refine`, `Refiner` and `refine_many` against the usual recipe on pydensecrf, and large images.

python benchmarks/interfaces.py
"""

import multiprocessing
import time
from dataclasses import astuple
from functools import partial
from statistics import geometric_mean, median

import cv2
import numpy as np
from recipe import usual_recipe
from scenes import REPORTED, mosaic, scored_images

import pydcrf
from pydcrf.cli.bench.cases import SETTINGS, image_job
from pydcrf.cli.bench.measure import OURS, measure

CORES = pydcrf.build_info()["threads"]


def one_image_at_a_time() -> None:
    print("| logits to labels | recipe | `refine` | memory | same labels | second `Refiner` call |")
    print("|---|---|---|---|---|---|")
    speedups = []
    for name in REPORTED:
        for setting, params in SETTINGS.items():
            rows = []
            for image, logits in list(scored_images(name))[:3]:
                expected, theirs = measure(
                    partial(usual_recipe, image, logits, astuple(params)[:6])
                )
                labels, ours = measure(partial(pydcrf.refine, image, logits=logits, params=params))
                again = partial(pydcrf.Refiner(image, params).refine, logits=logits)
                again()
                ratio, same = theirs.seconds / ours.seconds, np.mean(labels == expected)
                rows.append([*theirs, *ours, ratio, same, measure(again)[1].seconds])
            slow, heavy, fast, light, ratio, same, second = np.median(rows, axis=0)
            speedups.append(ratio)
            print(
                f"| {name}, {setting} | {slow * 1000:,.0f} ms | {fast * 1000:.0f} ms, {ratio:.1f}x "
                f"| {light:.0f} of {heavy:.0f} MB | {same:.3%} | {second * 1000:.0f} ms |",
                flush=True,
            )
    print(f"| geometric mean | | {geometric_mean(speedups):.1f}x | | | |\n")


def memory_against_labels() -> None:
    image, logits = next(scored_images("voc"))
    print("| labels, of which 21 are the network's | `refine`'s memory | labels x pixels |")
    print("|---|---|---|")
    for count in (21, 150, 1000):
        padded = np.full((count, *logits.shape[1:]), logits.min(), np.float32)
        padded[:21] = logits
        cost = measure(partial(pydcrf.refine, image, logits=padded, params="deeplab"))[1]
        print(f"| {count} | {cost.megabytes:.0f} MB | {count * image.size / 3 * 4e-6:.0f} MB |")
    print()


def throughput() -> None:
    print(f"| images a second on {CORES} cores | pydensecrf, a process per core | `refine_many` |")
    print("|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(CORES, cv2.setNumThreads, [1]) as pool:
        for name, count in ("voc", 8), ("camvid", 16), ("clothing", 2):
            scenes = (list(scored_images(name)) * 2)[:count]
            for setting, params in SETTINGS.items():
                pool.starmap(usual_recipe, [(*scenes[0], (0, 3, 3, 80, 13, 10))] * CORES, 1)
                start = time.perf_counter()
                pool.starmap(usual_recipe, [(*scene, astuple(params)[:6]) for scene in scenes], 1)
                theirs = count / (time.perf_counter() - start)
                samples = [{"image": image, "logits": logits} for image, logits in scenes] * 4
                start = time.perf_counter()
                ours = sum(1 for _ in pydcrf.refine_many(samples, params))
                ours /= time.perf_counter() - start
                cells = f"{theirs:.2f} | {ours:.1f}, {ours / theirs:.1f}x"
                print(f"| {name}, {setting} | {cells} |", flush=True)
    print()


def time_against_pixels() -> None:
    print("| ns a pixel | one CamVid frame | ten side by side | ratio |\n|---|---|---|---|")
    for setting, params in SETTINGS.items():
        shapes = [(360, 480), (720, 2400)]
        jobs = [partial(image_job(*mosaic(*shape), params), OURS) for shape in shapes]
        rounds = [[measure(job)[1].seconds for job in jobs] for _ in range(5)]
        small, large = map(median, (np.divide(rounds, np.prod(shapes, axis=1)) * 1e9).T)
        print(f"| {setting} | {small:.0f} | {large:.0f} | {large / small:.2f} |")


def cost_against_ids() -> None:
    """Noisy squares of 32 pixels, each with its own colour and id, and labels that are 3 off."""
    print("\n| ids | image | the default | `irn` |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    for across in (10, 20, 40):
        truth = np.arange(across**2).reshape(across, across).repeat(32, 0).repeat(32, 1)
        image = rng.normal(rng.uniform(30, 220, (across**2, 3))[truth], 5).astype(np.uint8)
        job = partial(pydcrf.refine, image, labels=np.roll(truth, 3, (0, 1)))
        cells = [f"{across**2:,}", f"{len(truth)} x {len(truth)}"]
        for params in None, "irn":
            costs = [measure(partial(job, params=params))[1] for _ in range(3)]
            cells.append("{:.2f} s, {:,.0f} MB".format(*np.median(costs, axis=0)))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    one_image_at_a_time()
    memory_against_labels()
    throughput()
    time_against_pixels()
    cost_against_ids()
