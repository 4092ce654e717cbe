"""One call from an image and a prediction to a refined segmentation."""

from pydcrf.refinement.refiner import Refiner, default_params, refine

__all__ = ["Refiner", "default_params", "refine"]
