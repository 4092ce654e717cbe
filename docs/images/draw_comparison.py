"""Draw the README's picture: a network's scores alone, under OpenCV's smoother and under pydcrf.

It needs opencv-contrib-python-headless in place of opencv-python-headless.
"""

import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from draw_parameters import panel, strip
from skimage.data import astronaut

import pydcrf

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from rivals import fast_global_smoother

SIDE = 360


def main() -> None:
    photo = astronaut()
    sample = {"image": photo, "logits": np.load(files("pydcrf") / "data" / "astronaut.npy")}
    results = {
        "The network": pydcrf.refine(**sample, iterations=0),
        "OpenCV's fast global smoother": fast_global_smoother(sample),
        "pydcrf": pydcrf.refine(**sample),
    }
    panels = [panel(photo, labels, title, SIDE) for title, labels in results.items()]
    strip(panels, "comparison")


if __name__ == "__main__":
    main()
