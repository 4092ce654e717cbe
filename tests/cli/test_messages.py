"""What the command says of errors, warnings and interruptions, whatever raised them."""

import os
import signal
import sys
import threading
import warnings

import click
import pytest
from file_scenes import run

from pydcrf._base.errors import Fix, InputError
from pydcrf._engine.ordered import THREAD_PREFIX
from pydcrf.cli import messages


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (MemoryError(), "there is not enough memory; pass --tile 1024"),
        (InputError("odd", Fix("axis_order", (2, 0, 1))), "odd; pass --axis-order 2,0,1"),
        (FileNotFoundError(2, "No such file", "a.png"), "a.png: No such file"),
        (ValueError("two\nlines"), "two lines"),
        (TypeError(), "TypeError"),
    ],
)
def test_an_error_is_one_line_in_the_commands_terms(error, line):
    with pytest.raises(click.ClickException) as caught, messages.plain_errors():
        raise error
    assert caught.value.message == line


def test_a_fault_of_the_program_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError), messages.plain_errors():
        raise ZeroDivisionError


def test_a_warning_is_one_line(capsys):
    with messages.plain_errors():
        warnings.warn("two\nlines", stacklevel=1)
    assert capsys.readouterr().err == "Warning: two lines\n"


def test_no_arguments_give_the_help_and_leave_the_signals_as_they_were():
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert "\n  refine " in run(status=2).output
    assert signal.signal(signal.SIGTERM, before) is signal.SIG_IGN


def test_ctrl_c_does_not_wait_for_a_long_image(monkeypatch):
    finished = threading.Event()
    threading.Thread(target=finished.wait, name=THREAD_PREFIX, daemon=True).start()
    monkeypatch.setattr(messages, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(os, "_exit", lambda status: sys.exit(f"at once, with {status}"))
    with pytest.raises(SystemExit, match="at once, with 130"), messages.plain_errors():
        raise KeyboardInterrupt
    finished.set()
