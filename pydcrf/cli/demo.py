"""`pydcrf demo`."""

import time
from importlib.resources import files
from pathlib import Path

import click

from pydcrf.cli.messages import say

_VOC_CLASSES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair"),
    *(
        "cow",
        "table",
        "dog",
        "horse",
        "motorbike",
        "person",
        "plant",
        "sheep",
        "sofa",
        "train",
        "tv",
    ),
]


@click.command(short_help="Refine a sample photograph, and draw it before and after.")
@click.argument(
    "folder",
    metavar="[DIR]",
    default="pydcrf-demo",
    type=click.Path(file_okay=False, path_type=Path),
)
def demo(folder: Path) -> None:
    """Refine a network's coarse scores for a sample photograph.

    Writes photo.png, logits.npy, labels.png and preview.png into DIR, by default pydcrf-demo.
    """
    from PIL import Image
    from skimage.data import astronaut

    from pydcrf import build_info, refine
    from pydcrf._base.atomic import atomic_path
    from pydcrf.io import Pair
    from pydcrf.io.refining import save_preview
    from pydcrf.preview import save_picture

    photo, logits = folder / "photo.png", folder / "logits.npy"
    save_picture(photo, Image.fromarray(astronaut()))
    with atomic_path(logits) as temporary:
        temporary.write_bytes(files("pydcrf").joinpath("data", "astronaut.npy").read_bytes())

    pair = Pair(photo, logits)
    start = time.perf_counter()
    after = refine(**pair.sample)
    milliseconds = 1000 * (time.perf_counter() - start)
    pair.write(folder / "labels.png", after)
    before = refine(**pair.sample, iterations=0)
    save_preview(folder / "preview.png", pair, before, after, _VOC_CLASSES)

    info, (classes, *grid) = build_info(), pair.sample["logits"].shape
    say(
        f"Refined {classes} classes of {grid[1]} x {grid[0]} scores on a {after.shape[1]} x "
        f"{after.shape[0]} photograph in {milliseconds:.0f} ms, with {info['isa']} on "
        f"{info['threads']} thread{'s' * (info['threads'] > 1)}."
    )
    say(
        f"Open {folder / 'preview.png'} to see it before and after. For your own files, start from:"
    )
    say(f"  pydcrf refine {photo} {logits} -o {folder / 'labels.png'}")
