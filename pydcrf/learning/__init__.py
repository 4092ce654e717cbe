"""Learn a CRF's parameters by gradient, after Krähenbühl and Koltun (2013)."""

from pydcrf.learning.fitting import fit
from pydcrf.learning.models import ModelParams, fit_model

__all__ = ["ModelParams", "fit", "fit_model"]
