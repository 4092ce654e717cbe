"""What the command says when something goes wrong: one line, and never a traceback."""

import logging
import os
import re
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from pydcrf._base.errors import UNREADABLE, InputError

USER_ERRORS = (*UNREADABLE, ImportError)
_INTERRUPTED = 130
_GRACE_SECONDS = 0.7
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# What stands for the library's other functions here.
_FUNCTIONS = {
    "pydcrf.refine_masks": "pass --kind masks",
    "pydcrf.DenseCRF": "use pydcrf.DenseCRF in Python",
    "pydcrf.refine_tiled": "pass --tile 1024",
    "pydcrf.torch.refine": "save each image as a file of its own",
    "pydcrf.refine_many": "keep those in a folder",
}


def flag(argument: str) -> str:
    return "--ignore" if argument == "void" else f"--{argument.replace('_', '-')}"


def _flag_with_value(argument: str, value: Any) -> str:
    if argument in ("probs", "logits", "labels"):
        return f"pass --kind {argument}"
    if argument in _FUNCTIONS:
        return _FUNCTIONS[argument]
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return f"pass {flag(argument)}" + ("" if value is ... else f" {str(value).lower()}")


def describe(error: BaseException) -> str:
    """An error as one line, in the command's terms."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    text = str(error)
    if isinstance(error, InputError):
        text = error.spelled(flag, _flag_with_value)
    elif isinstance(error, MemoryError):
        text = "there is not enough memory; pass --tile 1024"
    return " ".join(text.splitlines()) or type(error).__name__


def printable(line: str) -> str:
    """A line in which a file's name can't steer the terminal, or fail to be encoded."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], click.format_filename(line))


def say(line: str, *, problem: bool = False) -> None:
    """Print text. A problem takes one line, even if a file's name has several."""
    click.echo("\n".join(map(printable, [line] if problem else line.split("\n"))), err=problem)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn mistakes, warnings and interruptions into single lines."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        logging.disable()  # tifffile and Dask log tracebacks, and raise what matters.
        stack.callback(logging.disable, logging.NOTSET)
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        try:
            yield
        except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
            raise
        except click.UsageError as error:
            # Without the usage lines.
            raise click.UsageError(
                printable(" ".join(error.format_message().split("\n")))
            ) from None
        except Exception as error:
            is_the_clusters = type(error).__module__.startswith(("distributed", "concurrent"))
            if not (isinstance(error, USER_ERRORS) or is_the_clusters):
                raise
            raise click.ClickException(printable(describe(error))) from error
        except KeyboardInterrupt:
            say("Interrupted. The outputs that were written are whole.", problem=True)
            _leave()


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    say(f"Warning: {' '.join(str(message).splitlines())}", problem=True)


def _leave() -> None:
    """Exit soon: Python alone would wait for every worker to finish its image."""
    from pydcrf._engine.ordered import THREAD_PREFIX

    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in threading.enumerate():
        if thread.name.startswith(THREAD_PREFIX):
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                os._exit(_INTERRUPTED)
    sys.exit(_INTERRUPTED)
