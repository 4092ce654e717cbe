"""Train on CamVid with and without `DenseCRFLoss` and `DenseCRF`, and score on other frames.

    python examples/training/camvid.py TRAIN_FOLDER TEST_FOLDER --seeds 3

Each folder holds `images/` and `labels/`, with PNG files of the same names. Labels are the ids 0
to 10, and any other value is void. Frames are halved, so that a seed takes two minutes on one core.
It needs `pip install torch pillow`.
"""

import argparse
import copy
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import distance_transform_edt, label
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from pydcrf.torch import DenseCRF, DenseCRFLoss

CLASSES, VOID, BATCH, WIDTH = 11, 255, 4, 32
CRF_LOSS = DenseCRFLoss(weight=1e-7, sigma_rgb=15, sigma_xy=40, scale_factor=0.5)

Frames = tuple[Tensor, Tensor]  # Images (N, 3, H, W) on a scale of 0..255, and labels (N, H, W).


def read_frames(folder: Path) -> Frames:
    paths = sorted(folder.glob("images/*.png"))
    if not paths:
        raise SystemExit(f"{folder / 'images'} holds no PNG files")
    images = np.stack([Image.open(path).convert("RGB").reduce(2) for path in paths])
    labels = np.stack([Image.open(folder / "labels" / path.name) for path in paths])[:, ::2, ::2]
    labels = np.where(labels < CLASSES, labels, VOID)
    return torch.tensor(images).permute(0, 3, 1, 2).float(), torch.tensor(labels).long()


def scribble(labels: Tensor) -> Tensor:
    """One straight stroke through the deepest pixel of each region, clear of its outline."""
    strokes = np.full(labels.shape, VOID)
    for value in range(CLASSES):
        regions, count = label(labels.numpy() == value)
        depths = distance_transform_edt(np.pad(regions, 1))[1:-1, 1:-1]
        for region in range(1, count + 1):
            depth = depths * (regions == region)
            if np.count_nonzero(depth) >= 20:
                y, x = np.unravel_index(depth.argmax(), depth.shape)
                core = depth >= depth.max() / 2
                line = max(np.s_[y, :], np.s_[:, x], key=lambda line: core[line].sum())
                strokes[line][core[line]] = value
    return torch.tensor(strokes)


def make_network() -> nn.Sequential:
    """Its logits have a quarter of the image's size, and its last module is the head."""
    modules: list[nn.Module] = [nn.BatchNorm2d(3)]
    for index, (stride, dilation) in enumerate([(2, 1), (2, 1), (1, 2), (1, 4), (1, 8)]):
        convolution = nn.Conv2d(WIDTH if index else 3, WIDTH, 3, stride, dilation, dilation)
        modules += [convolution, nn.BatchNorm2d(WIDTH), nn.ReLU()]
    return nn.Sequential(*modules, nn.Conv2d(WIDTH, CLASSES, 1))


def upsample(images: Tensor, logits: Tensor) -> Tensor:
    return interpolate(logits, images.shape[2:], mode="bilinear")


def train(
    parameters: Iterable[Tensor], loss: Callable[..., Tensor], data: list[Tensor], steps: int
) -> None:
    """Runs that are compared see the same batches."""
    optimizer, draws = torch.optim.Adam(parameters, lr=0.01), torch.Generator().manual_seed(steps)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        chosen = torch.randperm(len(data[0]), generator=draws)[:BATCH]
        optimizer.zero_grad()
        loss(*(each[chosen].flip(-1) if step % 2 else each[chosen] for each in data)).backward()
        optimizer.step()
        schedule.step()


def train_on_scribbles(network: nn.Module, frames: Frames, steps: int, with_loss: bool) -> None:
    def loss(images: Tensor, strokes: Tensor) -> Tensor:
        logits = upsample(images, network(images))
        partial = cross_entropy(logits, strokes, ignore_index=VOID)
        return partial + CRF_LOSS(images, logits.softmax(1)) if with_loss else partial

    train(network.train().parameters(), loss, list(frames), steps)
    network.eval()


def train_head(network: nn.Sequential, frames: Frames, steps: int, crf: DenseCRF | None) -> None:
    def loss(images: Tensor, truth: Tensor) -> Tensor:
        with torch.no_grad():
            features = network[:-1](images)
        logits = (crf or upsample)(images, network[-1](features))
        return cross_entropy(logits, truth, ignore_index=VOID)

    learned = [*network[-1].parameters(), *(crf.parameters() if crf else [])]
    train(learned, loss, list(frames), steps)


@torch.no_grad()
def score(network: nn.Module, frames: Frames, finish: Callable[..., Tensor]) -> list[float]:
    """The mIoU and the accuracy, in percent."""
    images, truth = frames
    pairs = (truth * CLASSES + finish(images, network(images)).argmax(1))[truth != VOID]
    counts = pairs.bincount(minlength=CLASSES**2).reshape(CLASSES, CLASSES)
    ious = counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())
    return [100 * ious.nanmean().item(), 100 * (counts.trace() / counts.sum()).item()]


def compare(frames: Frames, others: Frames, seed: int, steps: int) -> dict[str, list[float]]:
    torch.manual_seed(seed)
    scribbled = frames[0], torch.stack([scribble(labels) for labels in frames[1]])
    start, scores = make_network(), {}
    # The loss rewards any confident guess, so the scribbles alone come first.
    train_on_scribbles(start, scribbled, steps, with_loss=False)
    for name, with_loss in ("scribbles", False), ("scribbles and `DenseCRFLoss`", True):
        network = copy.deepcopy(start)
        train_on_scribbles(network, scribbled, steps + 1, with_loss)
        scores[name] = score(network, others, upsample)

    plain, through, crf = network, copy.deepcopy(network), DenseCRF(CLASSES)
    train_head(plain, frames, steps, None)
    train_head(through, frames, steps, crf)
    scores["a head on full labels"] = score(plain, others, upsample)
    scores["that head, then an untrained `DenseCRF`"] = score(plain, others, DenseCRF())
    scores["a head trained through `DenseCRF`"] = score(through, others, crf)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path, help="the folder to train on")
    parser.add_argument("test", type=Path, help="the folder to score on")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs to make")
    parser.add_argument("--steps", type=int, default=200, help="the steps of each stage")
    given = parser.parse_args()
    frames, others = read_frames(given.train), read_frames(given.test)
    runs = [compare(frames, others, seed, given.steps) for seed in range(given.seeds)]
    print("| trained with | mIoU | accuracy | mIoU of each seed |\n|---|---|---|---|")
    for name in runs[0]:
        miou, accuracy = np.mean([run[name] for run in runs], axis=0)
        each = ", ".join(f"{run[name][0]:.1f}" for run in runs)
        print(f"| {name} | {miou:.1f} | {accuracy:.1f} | {each} |")


if __name__ == "__main__":
    main()
