"""CRF-RNN as a differentiable function in each of Keras's back ends.

Each function takes a way to get the settings, whether the model is training, and five float32
tensors: the image and the logits, channels first, and the three matrices with the PyTorch layer's
sign. The settings are fetched on the host at each step, since a compiled model outlives them.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NoReturn

from pydcrf.crfrnn import tickets
from pydcrf.crfrnn.passes import Settings

# TensorFlow and JAX do not say when a backward pass will never come, so few recordings may wait.
_MAX_WAITING = 2
_recent_tickets: deque[int] = deque()
_lock = threading.Lock()


def _forward(settings: Callable[[], Settings], record: bool, *inputs: Any) -> tuple[Any, Any]:
    output, ticket = tickets.forward(settings(), record, *inputs)
    if record:
        with _lock:
            _recent_tickets.append(int(ticket))
            if len(_recent_tickets) > _MAX_WAITING:
                tickets.discard(_recent_tickets.popleft())
    return output, ticket


def _backward(settings: Callable[[], Settings], *arguments: Any) -> Any:
    return tickets.backward(settings(), *arguments)


def _on_tensorflow(
    settings: Callable[[], Settings], training: bool, image: Any, *trainable: Any
) -> Any:
    import tensorflow as tf

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(tickets.NO_SECOND_DERIVATIVE)

    @tf.custom_gradient  # Without one, TensorFlow takes the second derivative to be zero.
    def backward(ticket: Any, grad: Any, *inputs: Any) -> Any:
        run = partial(_backward, settings)
        results = tf.numpy_function(run, [ticket, grad, *inputs], [tf.float32] * len(trainable))
        return [
            tf.ensure_shape(r, x.shape) for r, x in zip(results, trainable, strict=True)
        ], refuse

    @tf.custom_gradient
    def forward(*inputs: Any) -> Any:
        run = partial(_forward, settings, training)
        output, ticket = tf.numpy_function(run, inputs, [tf.float32, tf.int32])
        output = tf.ensure_shape(output, inputs[1].shape)
        return output, lambda grad: [None, *backward(ticket, tf.convert_to_tensor(grad), *inputs)]

    return forward(image, *trainable)


def _on_jax(settings: Callable[[], Settings], training: bool, *inputs: Any) -> Any:
    import jax

    call_host = partial(jax.pure_callback, vmap_method="sequential")
    _, *shapes = (jax.ShapeDtypeStruct(x.shape, "float32") for x in inputs)
    output_and_ticket = (shapes[0], jax.ShapeDtypeStruct((), "int32"))

    @jax.custom_vjp
    def layer(*inputs: Any) -> Any:
        return call_host(partial(_forward, settings, False), output_and_ticket, *inputs)[0]

    def forward(*inputs: Any) -> Any:
        output, ticket = call_host(partial(_forward, settings, True), output_and_ticket, *inputs)
        return output, (ticket, inputs)

    def backward(saved: Any, grad: Any) -> Any:
        ticket, inputs = saved
        return None, *call_host(partial(_backward, settings), shapes, ticket, grad, *inputs)

    layer.defvjp(forward, backward)
    return layer(*inputs)


def _on_torch(settings: Callable[[], Settings], training: bool, *inputs: Any) -> Any:
    from pydcrf.torch.dispatch import crf_rnn

    return crf_rnn(settings(), *inputs)


def at_once(backend: str) -> AbstractContextManager[Any]:
    """Where assignments take effect: TensorFlow runs build() in a trace that it throws away."""
    if backend != "tensorflow":
        return nullcontext()
    import tensorflow as tf

    return tf.init_scope()


BACKENDS: dict[str, Callable[..., Any]] = {
    "tensorflow": _on_tensorflow,
    "jax": _on_jax,
    "torch": _on_torch,
}
