"""Errors that carry the arguments which would fix them, so each interface can spell its own."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

# What one bad input may raise.
UNREADABLE = (ValueError, TypeError, OSError, MemoryError)


class Fix(NamedTuple):
    """An argument to give, or a function to use. A `value` of `...` is left to the user."""

    argument: str
    value: Any = ...
    when: str = ""


def as_keyword(argument: str, value: Any) -> str:
    """The advice to give an argument, or to use another function, in Python's words."""
    if argument.startswith("pydcrf."):
        return f"use {argument}"
    return f"pass {argument}={'' if value is ... else repr(value)}"


class InputError(ValueError):
    """A problem with the input, and the ways out of it, as `Fix`es or as plain advice.

    `about` is the argument that the sentence starts with, and `where` names the file or sample.
    """

    def __init__(self, problem: str, *ways_out: Fix | str, about: str = "") -> None:
        super().__init__(problem, *ways_out)
        self.about = about
        self.where = ""

    @property
    def problem(self) -> str:
        return str(self.args[0])

    @property
    def fixes(self) -> list[Fix]:
        return [way for way in self.args[1:] if isinstance(way, Fix)]

    def spelled(
        self, name: Callable[[str], str] = str, setting: Callable[[str, Any], str] = as_keyword
    ) -> str:
        """The message, given how to spell an argument's name and an argument with its value."""
        problem, *ways_out = self.args
        advice = ", or ".join(
            way if isinstance(way, str) else f"{setting(*way[:2])} {way.when}".rstrip()
            for way in ways_out
        )
        sentence = f"{name(self.about)} {problem}" if self.about else problem
        return f"{self.where}{sentence}{'; ' if advice else ''}{advice}"

    def __str__(self) -> str:
        return self.spelled()


class Doubt(InputError):
    """The input fits several readings, one for each `Fix`. Its folder may tell which is meant."""


@contextmanager
def naming(what: object) -> Iterator[None]:
    """Say which file or sample an argument error is about."""
    try:
        yield
    except InputError as error:
        named = copy.copy(error)
        named.where = f"{what}: {error.where}"
        raise named from error
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{what}: {error}") from error
