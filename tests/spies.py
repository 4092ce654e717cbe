"""Looking at how much work a call does."""

from contextlib import contextmanager
from unittest import mock

from pydcrf.refinement import on_cells


@contextmanager
def solved_cells():
    """How many values each solution on cells computes in an iteration."""
    work, solve = [], on_cells.solve_cells

    def counted(*arguments):
        result = solve(*arguments)
        work.append(result.work)
        return result

    with mock.patch.object(on_cells, "solve_cells", counted):
        yield work
