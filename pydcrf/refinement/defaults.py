"""The parameters that `params=None` stands for."""

from pydcrf.params import Params
from pydcrf.refinement.summary import Summary


def default_params(summary: Summary) -> Params:
    """Parameters that suit the input that `summary` describes."""
    return Params()
