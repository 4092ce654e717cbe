"""Measure a CRF on labelled images, and search for the parameters that suit them."""

from pydcrf.tuning.evaluation import Evaluation, evaluate
from pydcrf.tuning.random_search import Tuning, search, tune

__all__ = ["Evaluation", "Tuning", "evaluate", "search", "tune"]
