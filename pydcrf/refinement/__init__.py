"""One call from an image and a prediction to a refined segmentation."""

from pydcrf.refinement.instances import refine_instances
from pydcrf.refinement.masks import refine_masks
from pydcrf.refinement.refiner import Refiner, default_params, refine

__all__ = ["Refiner", "default_params", "refine", "refine_instances", "refine_masks"]
