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
    "bilateral_contrast": (0, 0.5, 0.8, 1),
    "gaussian_sxy": (1, 3, 10, 30),
    "gaussian_weight": (0, 1, 5, 30),
    "iterations": (0, 1, 5, 20),
}


def panel(photo: np.ndarray, labels: np.ndarray, caption: str, side: int = SIDE) -> Image.Image:
    """The photograph, dimmed outside the objects and with their outline."""
    shaded = photo / 255 * np.where(labels > 0, 1, 0.35)[..., None]
    outlined = mark_boundaries(shaded, labels, (0, 1, 0.4), mode="thick")
    picture = Image.new("RGB", (side, side + CAPTION), "white")
    picture.paste(Image.fromarray(np.uint8(255 * outlined)).resize((side, side)), (0, CAPTION))
    ImageDraw.Draw(picture).text((2, 2), caption, "black", ImageFont.load_default(14))
    return picture


def strip(panels: list[Image.Image], name: str) -> None:
    """Save the panels side by side."""
    width, height = panels[0].size
    picture = Image.new("RGB", (len(panels) * (width + 4) - 4, height), "white")
    for place, part in enumerate(panels):
        picture.paste(part, (place * (width + 4), 0))
    picture.save(Path(__file__).with_name(f"{name}.jpg"), quality=75, optimize=True)


def main() -> None:
    photo = astronaut()
    refiner = pydcrf.Refiner(photo)
    scores = refiner.prepare(logits=np.load(files("pydcrf") / "data" / "astronaut.npy"))
    for name, values in VALUES.items():
        # Only a strong Gaussian term shows its reach.
        base = replace(BASE, gaussian_weight=10) if name == "gaussian_sxy" else BASE
        results = {value: refiner.run(scores, replace(base, **{name: value})) for value in values}
        strip(
            [panel(photo, labels, f"{name} = {value}") for value, labels in results.items()], name
        )


if __name__ == "__main__":
    main()
