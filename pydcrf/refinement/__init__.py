"""One call from an image and a prediction to a refined segmentation."""

from pydcrf.refinement.prediction import Prediction
from pydcrf.refinement.refiner import Refiner, refine

__all__ = ["Prediction", "Refiner", "refine"]
