"""Marks a target that the product does not reach yet, so that every run reports the miss."""

import pytest


def missed(*values):
    reason = "The default does not reach this target."
    mark = pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
    return pytest.param(*values, marks=mark)
