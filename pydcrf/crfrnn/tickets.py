"""The two passes as functions from arrays to arrays, for calling from a framework's graph.

A graph carries only arrays from a forward pass to its backward pass. So the lattices and the
history wait here, and a numbered ticket travels in their place. If the recording is gone when
the ticket returns, the forward pass is run again: gradients never depend on what is kept.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf._base.checks import real_array
from pydcrf._engine import Floats
from pydcrf.crfrnn import passes
from pydcrf.crfrnn.passes import Settings

NO_SECOND_DERIVATIVE = "on the CPU the CRF has no second derivative; differentiate it only once"

_recordings: dict[int, Any] = {}
_numbers = itertools.count()
_NO_RECORDING = -1


def keep(recording: Any) -> NDArray[np.int32]:
    """A ticket for `recording`, which stays here until the ticket's number reaches `discard`."""
    number = next(_numbers) % 2**31  # By default JAX has no wider integer.
    _recordings[number] = recording
    return np.array(number, np.int32)


def find(ticket: Any) -> Any:
    """A ticket's recording, or None if it is gone."""
    return _recordings.get(int(ticket))


def forward(settings: Settings, record: bool, *inputs: Any) -> tuple[Floats, NDArray[np.int32]]:
    """The output and a ticket, for the image, the logits and the three matrices.

    The caller must see that a recorded ticket reaches `backward` or `discard`.
    """
    output, recording = passes.forward(settings, inputs, record=record)
    return output, keep(recording) if record else np.array(_NO_RECORDING, np.int32)


def backward(settings: Settings, ticket: Any, grad: Any, *inputs: Any) -> list[Floats]:
    """The gradients for the logits and the three matrices. This uses up the ticket."""
    recording = _recordings.pop(int(ticket), None)
    if recording is None:
        _, recording = passes.forward(settings, inputs, record=True)
    return recording.backward(real_array(grad, "grad"))


def discard(number: int) -> None:
    """Free a ticket's recording, if it is still here."""
    _recordings.pop(number, None)
