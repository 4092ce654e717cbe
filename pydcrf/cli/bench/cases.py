"""The jobs that are timed. One text serves pydcrf and pydensecrf, since they share an interface."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import as_file, files
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf import PRESETS, Params, refine
from pydcrf.utils import unary_from_softmax

Array = NDArray[Any]


class Library(NamedTuple):
    """The two modules that a script imports from pydensecrf, or from pydcrf."""

    densecrf: ModuleType
    utils: ModuleType


# Does the whole work with a library, and returns Q.
Job = Callable[[Library], Array]

SETTINGS = {
    "pydensecrf": replace(PRESETS["pydensecrf"], iterations=10),
    "deeplab": PRESETS["deeplab"],
}


@dataclass(frozen=True)
class Case:
    """A row of the table. `jobs` makes its inputs when it is run."""

    name: str
    jobs: Callable[[], Iterable[Job]]
    group: str = ""  # The cases of a group get a common mean.


def image_job(image: Array, probs: Array, params: Params, compat: Array | None = None) -> Job:
    """Both terms on an RGB uint8 image, for `probs` (L, H, W). `compat` is for a weight of 1."""
    return partial(run_image, np.array(image), unary_from_softmax(probs), params, compat)


def run_image(
    image: Array, unary: Array, params: Params, compat: Array | None, library: Library
) -> Array:
    """From the constructor to the marginals as an array."""
    unit = 1.0 if compat is None else compat
    crf = library.densecrf.DenseCRF2D(image.shape[1], image.shape[0], len(unary))
    crf.setUnaryEnergy(unary)
    crf.addPairwiseGaussian(params.gaussian_sxy, params.gaussian_weight * unit)
    crf.addPairwiseBilateral(
        params.bilateral_sxy, params.bilateral_srgb, image, params.bilateral_weight * unit
    )
    return np.asarray(crf.inference(params.iterations))


def probabilities(image: Array, **prediction: Any) -> Array:
    """A prediction's probabilities at the image's size, with no CRF."""
    return refine(image, **prediction, params=Params(iterations=0), output="probs")


def scene_of(sample: dict[str, Any]) -> tuple[Array, Array]:
    """`refine`'s arguments as the RGB image and class-first probabilities that pydensecrf takes."""
    probs, image = probabilities(**sample), np.asarray(sample["image"])
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)):
        raise ValueError(
            f"the image is {image.dtype} of shape {image.shape}; the benchmark needs an 8-bit grey "
            "or RGB photograph, as pydensecrf does"
        )
    if probs.size == image.shape[0] * image.shape[1]:
        probs = np.stack([1 - probs, probs]).reshape(2, *image.shape[:2])
    elif sample.get("class_axis"):
        probs = np.moveaxis(probs, sample["class_axis"], 0)
    return np.dstack([image] * 3) if image.ndim == 2 else image, probs


def scene_cases(name: str, scenes: Callable[[], Iterable[tuple[Array, Array]]]) -> list[Case]:
    """A case per setting, over `scenes` of (image, probs)."""

    def jobs(params: Params) -> Iterator[Job]:
        return (image_job(image, probs, params) for image, probs in scenes())

    return [
        Case(f"{name}, {key}", partial(jobs, params), "photographs")
        for key, params in SETTINGS.items()
    ]


def demo_scenes() -> Iterator[tuple[Array, Array]]:
    """scikit-image's photographs, with the scores that come with the package."""
    from skimage import data

    for name, image in ("astronaut", data.astronaut()), ("camera", data.camera()):
        with as_file(files("pydcrf") / "data" / f"{name}.npy") as path:
            yield scene_of({"image": image, "logits": np.load(path)})
