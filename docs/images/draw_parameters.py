"""Draw the pictures of docs/parameters.md: each parameter at four values, on the demo scores."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.data import astronaut
from skimage.segmentation import mark_boundaries

import pydcrf

SIDE, CAPTION = 220, 22
BASE = pydcrf.Params(5, 2, 1, 30, 8, 8)
VALUES = {
    "bilateral_sxy": (3, 10, 30, 100),
    "bilateral_srgb": (1, 4, 15, 60),
    "bilateral_weight": (0, 2, 8, 30),
    "gaussian_sxy": (1, 3, 10, 30),
    "gaussian_weight": (0, 1, 5, 30),
    "iterations": (0, 1, 5, 20),
}


def panel(photo: np.ndarray, labels: np.ndarray, caption: str) -> Image.Image:
    """The photograph, dimmed outside the objects and with their outline."""
    shaded = photo / 255 * np.where(labels > 0, 1, 0.35)[..., None]
    outlined = mark_boundaries(shaded, labels, (0, 1, 0.4), mode="thick")
    picture = Image.new("RGB", (SIDE, SIDE + CAPTION), "white")
    picture.paste(Image.fromarray(np.uint8(255 * outlined)).resize((SIDE, SIDE)), (0, CAPTION))
    ImageDraw.Draw(picture).text((2, 2), caption, "black", ImageFont.load_default(14))
    return picture


def main() -> None:
    photo = astronaut()
    refiner = pydcrf.Refiner(photo)
    scores = refiner.prepare(logits=np.load(files("pydcrf") / "data" / "astronaut.npy"))
    for name, values in VALUES.items():
        # Only a strong Gaussian term shows its reach.
        base = replace(BASE, gaussian_weight=10) if name == "gaussian_sxy" else BASE
        strip = Image.new("RGB", (len(values) * (SIDE + 4) - 4, SIDE + CAPTION), "white")
        for place, value in enumerate(values):
            labels = refiner.run(scores, replace(base, **{name: value}))
            strip.paste(panel(photo, labels, f"{name} = {value}"), (place * (SIDE + 4), 0))
        strip.save(Path(__file__).with_name(f"{name}.jpg"), quality=75, optimize=True)


if __name__ == "__main__":
    main()
