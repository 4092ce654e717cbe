import io
import sys

import pytest

from pydcrf._base.progress import progress_bar, with_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("is_wanted", [False, True])
@pytest.mark.parametrize("kind", [Terminal, Notebook, io.StringIO, type(None)])
def test_a_bar_is_drawn_only_if_it_is_wanted_and_can_be_seen(monkeypatch, kind, is_wanted):
    monkeypatch.setattr(sys, "stderr", kind())
    is_shown, steps = is_wanted and kind in (Terminal, Notebook), range(3)
    with progress_bar(steps, "step", is_wanted) as bar:
        assert bar.disable != is_shown
    assert (with_progress(steps, 3, "step", is_wanted) is steps) != is_shown
