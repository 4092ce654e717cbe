"""Masks, instances, batches and video: their accuracy and their time, for docs/recipes.md.

Run `python benchmarks/objects.py`, or name some of its parts. It needs ../shared/data and PyTorch.
"""

import argparse
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image
from scenes import DATA, scored_images
from scored_sets import print_row
from skimage.measure import label
from skimage.segmentation import expand_labels

import pydcrf

SMALL = 2000  # pixels


def seconds(*jobs: Callable[[], object], rounds: int = 5) -> np.ndarray:
    """Medians over interleaved rounds. Each job runs twice, and its second run counts."""
    times = np.empty((rounds, len(jobs)))
    for turn, index in np.ndindex(times.shape):
        jobs[index]()
        start = time.perf_counter()
        jobs[index]()
        times[turn, index] = time.perf_counter() - start
    return np.median(times, axis=0)


def iou(masks: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return 100 * (masks & truth).sum(axis=(1, 2)) / (masks | truth).sum(axis=(1, 2))


def sam_scenes(step: int = 1) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """The arguments of `refine_masks` and the true masks, with all sides divided by `step`."""
    for path in sorted((DATA / "clothing" / "sam").iterdir()):
        photograph, labels = (
            Image.open(next((DATA / "clothing" / folder).glob(f"{path.stem}.*")))
            for folder in ("images", "labels")
        )
        size = tuple(side // step for side in photograph.size)
        image = np.asarray(photograph.resize(size, Image.Resampling.BOX))
        stored = np.load(path)
        ids = np.asarray(labels.resize(size, Image.Resampling.NEAREST))
        logits = np.stack(
            [
                cv2.resize(one, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
                for one in stored["logits"].astype(np.float32)
            ]
        )
        truth = ids == stored["ids"][:, None, None]
        yield {"image": image, "logits": logits, "extent": "pad"}, truth


def masks() -> None:
    print_row("SAM's masks", "number", "mean IoU", "refined", "emptied", heading=True)
    differing = points = 0
    for name, step, limit in (
        ("as stored", 1, np.inf),
        *((f"under {SMALL:,} pixels, in photographs at 1/{n} size", n, SMALL) for n in (2, 4)),
    ):
        rows = []
        for given, truth in sam_scenes(step):
            before, after = (pydcrf.refine_masks(**given, strength=n) for n in (0, 1))
            alone = [pydcrf.refine(**given | {"logits": one}) for one in given["logits"]]
            differing, points = differing + np.sum(after != alone), points + after.size
            scores = np.array([iou(before, truth), iou(after, truth)])
            rows.append(scores[:, truth.sum(axis=(1, 2)) < limit])
        before, after = np.concatenate(rows, axis=1)
        emptied = np.sum((after == 0) & (before > 0))
        print_row(name, len(after), f"{before.mean():.1f}", f"{after.mean():.1f}", emptied)
    print(f"\n{differing} of {points:,} pixels differ from those of refine on each map alone.")


def mask_times() -> None:
    scenes = [given for given, _ in sam_scenes()]
    stack = np.concatenate([given["logits"] for given in scenes])[:32]
    print_row("threads", "one refine", "32 masks", "ratio", heading=True)
    for threads in 2, 1:
        given = scenes[0] | {"threads": threads}
        one, many = seconds(
            partial(pydcrf.refine, **given | {"logits": stack[0]}),
            partial(pydcrf.refine_masks, **given | {"logits": stack}),
            rounds=9,
        )
        print_row(threads, f"{one * 1e3:.0f} ms", f"{many * 1e3:.0f} ms", f"{many / one:.1f}")


def nuclei() -> tuple[np.ndarray, np.ndarray]:
    stem = DATA / "formats" / "nuclei_instances_16bit"
    return tifffile.imread(f"{stem}.photo.tif"), tifffile.imread(f"{stem}.tif")


def instances() -> None:
    image, truth = nuclei()
    cases = {
        "dilated by 2 pixels": expand_labels(truth, 2),
        "made at a quarter of the resolution": truth[2::4, 2::4].repeat(4, 0).repeat(4, 1),
        "already exact": truth,
    }

    def mean_iou(ids: np.ndarray, rows: slice) -> float:
        present = np.unique(truth[rows])[1:, None, None]
        return iou(ids[rows] == present, truth[rows] == present).mean()

    print_row("nuclei", "mean IoU", "lower half only", "pieces", "objects", heading=True)
    for name, ids in cases.items():
        both = ids, pydcrf.refine_instances(image, ids)
        parts = slice(None), slice(len(ids) // 2, None)
        figures = [[f"{mean_iou(each, rows):.1f}" for each in both] for rows in parts]
        figures += [[str(label(x).max()) for x in both], [str(len(np.unique(x)) - 1) for x in both]]
        print_row(name, *(" to ".join(pair) for pair in figures))
    paths = sorted((DATA / "nuclei" / "images").iterdir())
    for name, folder in ("already exact", "labels"), ("a U-Net's", "rough"):
        overlaps, counts = [], np.zeros((2, 2), int)
        for path in paths:
            photograph, known, ids = (
                np.asarray(Image.open(DATA / "nuclei" / each / path.name))
                for each in ("images", "labels", folder)
            )
            both = ids, pydcrf.refine_instances(photograph, ids)
            overlaps.append([best_overlaps(each, known) for each in both])
            counts += [[label(x).max() for x in both], [len(np.unique(x)) - 1 for x in both]]
        means = " to ".join(f"{mean:.1f}" for mean in np.concatenate(overlaps, axis=1).mean(axis=1))
        print_row(f"{name}, in {len(paths)} images", means, "", *(f"{a} to {b}" for a, b in counts))


def best_overlaps(ids: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each true object's IoU with the object that suits it best, whatever their ids."""
    rows, columns = (np.unique(each, return_inverse=True)[1].ravel() for each in (truth, ids))
    shared = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(shared, (rows, columns), 1)
    ious = shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared)
    return 100 * ious[1:, 1:].max(axis=1, initial=0)


def instance_times() -> None:
    image, truth = nuclei()
    print_row("image", "ids", "time", "for each megapixel", heading=True)
    for side, is_numbered_on in (1, True), (3, True), (9, False), (9, True):
        offsets = np.kron(np.arange(side**2).reshape(side, side), np.full(truth.shape, truth.max()))
        ids = np.tile(expand_labels(truth, 2), (side, side))
        ids = np.where(ids, ids + offsets * is_numbered_on, 0).astype(np.uint16)
        job = partial(pydcrf.refine_instances, np.tile(image, (side, side)), ids)
        taken = min(timeit.repeat(job, number=1, repeat=9 // side))
        size, count = " x ".join(map(str, ids.shape)), f"{len(np.unique(ids)) - 1:,}"
        print_row(size, count, f"{taken:.2f} s", f"{taken / ids.size * 1e9:.0f} ms")


def batches() -> None:
    import torch

    import pydcrf.torch

    photographs = list(scored_images("camvid"))
    crops = [
        (cv2.resize(image[top : top + 180, left : left + 180], (41, 41)), logits[:, :13, :13])
        for image, logits in photographs
        for top in range(0, 180, 45)
        for left in range(0, 300, 75)
    ]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    print_row("batch", "images", "refine_many", "torch.refine", "same labels", heading=True)
    for pairs in crops, photographs:
        images, logits = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
        images = images.permute(0, 3, 1, 2).contiguous()
        expected = pydcrf.torch.refine(images, logits=logits)
        for name, given in ("uint8", images), ("normalised", (images / 255 - mean) / deviation):
            arrays = zip(
                given.permute(0, 2, 3, 1).contiguous().numpy(), logits.numpy(), strict=True
            )
            samples = [{"image": image, "logits": scores} for image, scores in arrays]
            job = partial(pydcrf.torch.refine, given, logits=logits)
            times = seconds(lambda s=samples: list(pydcrf.refine_many(s)), job, rounds=7)
            print_row(
                f"{len(pairs)} of {images.shape[2]} x {images.shape[3]}",
                name,
                *(f"{taken / len(pairs) * 1e3:.2f} ms" for taken in times),
                f"{(job() == expected).float().mean():.1%}",
            )


def video() -> None:
    """A pan of one pixel a frame over a photograph, with new noise in each frame's logits."""
    rng, frames = np.random.default_rng(0), 12
    image, logits = next(scored_images("camvid"))
    scores = np.stack([cv2.resize(plane, image.shape[1::-1]) for plane in logits])
    clip = np.stack([image[:, t : t + 448] for t in range(frames)])
    clip = np.uint8(np.clip(clip + rng.normal(0, 2, clip.shape), 0, 255))
    noisy = np.stack([scores[:, 4::8, t + 4 : t + 448 : 8] for t in range(frames)], axis=1)
    noisy = noisy + rng.normal(0, 2, noisy.shape)

    def by_frame(**changes: Any) -> np.ndarray:
        pairs = zip(clip, noisy.swapaxes(0, 1), strict=True)
        return np.stack([pydcrf.refine(frame, logits=z, **changes) for frame, z in pairs])

    print_row("video", "flicker", heading=True)
    for name, labels in {
        "the network": by_frame(iterations=0),
        "frame by frame": by_frame(),
        "as a volume": pydcrf.refine(clip, logits=noisy, spacing=(1, 1, 1)),
    }.items():
        print_row(name, f"{np.mean(labels[1:, :, :-1] != labels[:-1, :, 1:]):.1%}")


def main() -> None:
    every = masks, mask_times, instances, instance_times, batches, video
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
