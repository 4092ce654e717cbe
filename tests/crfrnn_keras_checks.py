"""The Keras layer's tests, which test_keras.py runs once per back end."""

import pickle

import h5py
import keras
import numpy as np
import pytest
from crfrnn_cases import (
    GRADIENT_NAMES,
    RECORDED,
    assert_near,
    assert_same_results,
    counting_lattices,
    random_case,
    recorded_case,
)

from pydcrf.crfrnn import WEIGHT_NAMES, tickets
from pydcrf.keras import CrfRnnLayer

BACKEND = keras.backend.backend()
# There the PyTorch back end builds its own lattices, and has a second derivative.
ON_A_TORCH_DEVICE = BACKEND == "torch" and not keras.ops.zeros(1).is_cpu
to_numpy = keras.ops.convert_to_numpy


def prepare(case, **options):
    layer = CrfRnnLayer(case.image.shape[2:], case.num_labels, **case.settings, **options)
    spatial, bilateral, compatibility = case.weights.values()
    layer.set_weights([spatial, bilateral, -compatibility])
    return layer, [np.moveaxis(case.logits, 1, -1), np.moveaxis(case.image, 1, -1)]


def gradient(function):
    """The back end's gradient of a scalar function of a list of tensors."""
    if BACKEND == "jax":
        import jax

        return jax.grad(function)

    def on_tensorflow(values):
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(values)
            loss = function(values)
        return tape.gradient(loss, values)

    def on_torch(values):
        import torch

        values = [value.requires_grad_() for value in values]
        return torch.autograd.grad(function(values), values, create_graph=True)

    return on_torch if BACKEND == "torch" else on_tensorflow


def differentiable(case, training=True):
    """A loss whose gradient for the output is `case.grad`, and the point to take it at."""
    layer, inputs = prepare(case)
    logits, image, grad = map(keras.ops.array, (*inputs, np.moveaxis(case.grad, 1, -1)))
    layer([logits, image])

    def loss(values):
        output, _ = layer.stateless_call(values[1:], [], [values[0], image], training=training)
        return keras.ops.sum(output * grad)

    return loss, [logits, *map(keras.ops.array, layer.get_weights())]


def results(case, training=True):
    """In the NumPy layer's layout and sign."""
    layer, inputs = prepare(case)
    loss, point = differentiable(case, training)
    found = dict(zip(GRADIENT_NAMES, map(to_numpy, gradient(loss)(point)), strict=True))
    return {
        **found,
        "output": np.moveaxis(to_numpy(layer(inputs)), -1, 1),
        "logits": np.moveaxis(found["logits"], -1, 1),
        "compatibility_matrix": -found["compatibility_matrix"],
    }


def model_of(layer, head=lambda logits: logits):
    logits, image = keras.Input((None, None, 4)), keras.Input((None, None, 3))
    return keras.Model([logits, image], layer([head(logits), image]))


@pytest.mark.parametrize("name", RECORDED)
def test_matches_the_recorded_layer(data_dir, name):
    case, expected = recorded_case(data_dir, name)
    assert_same_results(results(case), expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "options", [{"batch": 3}, {"shape": (4, 5, 6), "channels": 1}, {"labels": 1}], ids=str
)
def test_every_item_matches_the_numpy_layer(options, training):
    case = random_case(**options)
    assert_same_results(results(case, training), case.numpy_results())


def test_the_originals_constructor_and_initial_weights():
    layer = CrfRnnLayer((500, 500), 21, 160.0, 3.0, 2.0, 10, name="crfrnn")
    assert (layer.theta_alpha, layer.theta_beta, layer.theta_gamma) == (160, 3, 2)
    assert layer.num_iterations == 10
    assert tuple(weight.name for weight in layer.trainable_weights) == WEIGHT_NAMES
    np.testing.assert_equal(layer.get_weights(), [np.eye(21), np.eye(21), -np.eye(21)])


@pytest.mark.parametrize("imports", [False, True])
@pytest.mark.parametrize("first", ["fit", "predict", "symbolic call"])
def test_a_layer_made_in_build_starts_as_any_other(first, imports):
    case = random_case()

    def made():
        layer = CrfRnnLayer(None, 4, **case.settings)
        if imports:
            layer.import_weights(case.weights, "torch")
        return layer

    class Network(keras.Model):
        def build(self, shape):
            self.head, self.crf = keras.layers.Dense(4), made()

        def call(self, images):
            return self.crf([self.head(images), images])

    model, images = Network(), np.moveaxis(case.image, 1, -1)
    if first == "fit":
        model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(True))
        model.fit(images, case.logits.argmax(1), verbose=0)
    elif first == "predict":
        model.predict(images, verbose=0)
    else:
        model(keras.Input(images.shape[1:]))
    np.testing.assert_equal(model.crf.get_weights(), made().get_weights())


def test_weights_move_between_conventions():
    case = random_case()
    layer = CrfRnnLayer(None, 4)
    layer.import_weights(case.weights, "torch")
    np.testing.assert_equal(layer.get_weights(), prepare(case)[0].get_weights())
    np.testing.assert_equal(layer.export_weights("torch"), case.weights)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_default_fit_trains_everything_and_builds_each_lattice_once(policy):
    keras.utils.set_random_seed(0)
    case = random_case(batch=5)
    layer, inputs = prepare(case, dtype=policy)
    model = model_of(layer, keras.layers.Dense(4, dtype=policy))
    model.compile(keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(True))
    truth, before = case.logits.argmax(1), model.get_weights()
    losses = model.fit(inputs, truth, batch_size=3, epochs=8, verbose=0).history["loss"]
    assert not model.run_eagerly
    assert losses[-1] < 0.7 * losses[0]
    for old, new in zip(before, model.get_weights(), strict=True):
        assert np.abs(new - old).max() > 0.02
    with counting_lattices() as built:
        model.train_on_batch([x[:3] for x in inputs], truth[:3])
    assert built.call_count == (0 if ON_A_TORCH_DEVICE else 1 + 3)


@pytest.mark.filterwarnings("ignore:Model doesn't support `jit_compile=True`")
@pytest.mark.parametrize("jit_compile", ["auto", True])
def test_predicts_any_size_and_keeps_nothing(jit_compile):
    if BACKEND == "torch" and jit_compile is True:
        pytest.skip("torch.compile is covered by the PyTorch layer's tests")
    model = model_of(prepare(random_case())[0])
    model.compile(jit_compile=jit_compile)
    waiting = set(tickets._recordings)
    for shape in [(11, 14), (200, 300)]:
        case = random_case(shape)
        logits, image = prepare(case)[1]
        output = model.predict([logits, image], verbose=0)
        assert_near(np.moveaxis(output, -1, 1), case.numpy_layer()(case.image, case.logits))
    assert set(tickets._recordings) <= waiting


def test_assigning_num_iterations_reaches_a_compiled_predict():
    case = random_case()
    layer, inputs = prepare(case)
    model, expected = model_of(layer), case.numpy_layer()
    for steps in 3, 1:
        layer.num_iterations = expected.num_iterations = steps
        output = model.predict(inputs, verbose=0)
        assert_near(np.moveaxis(output, -1, 1), expected(case.image, case.logits))


def test_forward_passes_that_are_never_differentiated_do_not_pile_up():
    layer, inputs = prepare(random_case())
    for _ in range(6):
        layer(inputs, training=True)
    assert len(tickets._recordings) <= 2


def test_mixed_precision_does_not_round_the_image():
    case = random_case()
    case = case._replace(image=case.image + 30_000)
    layer, inputs = prepare(case, dtype="mixed_bfloat16")
    output = layer(inputs)
    assert keras.backend.standardize_dtype(output.dtype) == "bfloat16"
    output = np.moveaxis(to_numpy(keras.ops.cast(output, "float32")), -1, 1)
    assert_near(output, case.numpy_results()["output"], 2**-8)


def test_saving_and_loading(tmp_path):
    layer, inputs = prepare(random_case(), name="crfrnn")
    model = model_of(layer)
    model.save(tmp_path / "model.keras")
    with h5py.File(tmp_path / "original.h5", "w") as file:  # As Keras 2 saved the original.
        file.attrs["layer_names"] = ["crfrnn"]
        group = file.create_group("crfrnn")
        group.attrs["weight_names"] = names = [f"crfrnn/{name}:0" for name in WEIGHT_NAMES]
        group.update(dict(zip(names, layer.get_weights(), strict=True)))
    migrated = model_of(CrfRnnLayer.from_config(layer.get_config()))
    migrated.load_weights(tmp_path / "original.h5")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for clone in (loaded, migrated, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(to_numpy(clone(inputs)), to_numpy(model(inputs)))


def test_a_config_from_the_first_release_still_loads():
    config = {
        "image_dims": [11, 14],
        "num_classes": 4,
        "theta_alpha": 8.0,
        "theta_beta": 40.0,
        "theta_gamma": 2.0,
        "num_iterations": 3,
    }
    layer = keras.saving.deserialize_keras_object(
        {"class_name": "CrfRnnLayer", "registered_name": "pydcrf>CrfRnnLayer", "config": config}
    )
    assert layer.get_config().items() >= {**config, "image_dims": (11, 14)}.items()


@pytest.mark.skipif(ON_A_TORCH_DEVICE, reason="the PyTorch layer's tests check that it is right")
def test_a_second_derivative_raises():
    loss, point = differentiable(random_case())

    def penalty(values):
        return keras.ops.sum(gradient(loss)(values)[0] ** 2) + loss(values)

    with pytest.raises((NotImplementedError, ValueError), match=r"second derivative|support JVP"):
        gradient(penalty)(point)


def test_bad_input_is_explained():
    layer, (logits, image) = prepare(random_case())
    for inputs, message in [
        ([image, logits], "the logits come first"),
        ([logits, image[:, :5]], r"\(2, 11, 14, 4\) and image has shape \(2, 5, 14, 3\)"),
        (logits, r"on \[logits, image\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(inputs)
    with pytest.raises(ValueError, match="num_classes"):
        CrfRnnLayer(None, 0)
    logits[1, 0, 0, 0] = np.nan
    with pytest.raises(Exception, match=r"logits\[1\] holds nan"):  # Each back end has its type.
        to_numpy(layer([logits, image]))
