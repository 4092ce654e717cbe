"""Measure a CRF on labelled images, and search for the parameters that suit them."""

from pydcrf.tuning.evaluation import Evaluation, evaluate
from pydcrf.tuning.searching import search, tune
from pydcrf.tuning.study import Tuning

__all__ = ["Evaluation", "Tuning", "evaluate", "search", "tune"]
