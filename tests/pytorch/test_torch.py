import copy
import pickle
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import skimage.data
from crfrnn_cases import (
    GRADIENT_NAMES,
    RECORDED,
    assert_near,
    assert_same_results,
    counting_lattices,
    random_case,
    recorded_case,
)

torch = pytest.importorskip("torch", reason="needs the `torch` extra")

from torch.utils.checkpoint import checkpoint  # noqa: E402

from pydcrf import NormalizationType, _engine, crfrnn  # noqa: E402
from pydcrf.crfrnn import WEIGHT_NAMES, tickets  # noqa: E402
from pydcrf.torch import CrfRnn, DenseCRF, DenseCRFLoss  # noqa: E402
from pydcrf.torch import device as torch_device  # noqa: E402
from pydcrf.torch import host as torch_host  # noqa: E402
from pydcrf.torch.lattice import Lattice, _number  # noqa: E402


@pytest.fixture(params=["cpu", "cuda"])
def accelerator(request, monkeypatch):
    """The device for the accelerator's path, which the CPU can run too."""
    monkeypatch.setattr(torch_host, "crf_rnn", torch_device.crf_rnn)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


def prepare(case, device="cpu"):
    layer = CrfRnn(case.num_labels, **case.settings)
    layer.load_state_dict({name: torch.tensor(value) for name, value in case.weights.items()})
    logits = torch.tensor(case.logits, device=device, requires_grad=True)
    return layer.to(device), torch.tensor(case.image, device=device), logits


def results(case, device="cpu", wrap=lambda layer: layer):
    layer, image, logits = prepare(case, device)
    output = wrap(layer)(image, logits)
    gradients = torch.autograd.grad(
        output,
        [logits, *layer.parameters()],
        torch.tensor(case.grad, device=device),
        materialize_grads=True,
    )
    named = zip(("output", *GRADIENT_NAMES), (output, *gradients), strict=True)
    return {name: tensor.numpy(force=True) for name, tensor in named}


@pytest.mark.parametrize("name", RECORDED)
def test_matches_the_recorded_layer(data_dir, device, name):
    case, expected = recorded_case(data_dir, name)
    assert_same_results(results(case, device), expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"shape": (4, 5, 6), "channels": 1}, {"shape": (1, 1)}, {"labels": 1}, {"iterations": 0}],
    ids=str,
)
def test_matches_the_numpy_layer(device, options):
    case = random_case(**options)
    assert_same_results(results(case, device), case.numpy_results())


def test_unbatched_strided_and_integer_tensors(device):
    case = random_case()
    layer, image, logits = prepare(case, device)
    expected = case.numpy_results()["output"]
    channels_last = logits.contiguous(memory_format=torch.channels_last)
    assert_near(layer(image.byte(), channels_last).numpy(force=True), expected)
    assert_near(layer(image[1].double(), logits[1]).numpy(force=True), expected[1])


def test_a_printed_module_shows_its_settings():
    assert "num_labels=4, num_iterations=2, theta_alpha=160" in repr(CrfRnn(4, 2))
    assert repr(crfrnn.CrfRnn(4, 2)) == repr(CrfRnn(4, 2))
    assert "num_labels=4, strength=2" in repr(DenseCRF(4, strength=2))
    assert "weight=1, sigma_rgb=2, sigma_xy=3" in repr(DenseCRFLoss(1, 2, 3))


def test_state_dict_pickling_and_weight_exchange():
    layer = CrfRnn(4)
    assert tuple(layer.state_dict()) == WEIGHT_NAMES
    for matrix, diagonal in zip(layer.parameters(), (3, 5, 1), strict=True):
        assert torch.equal(matrix, diagonal * torch.eye(4))
    case = random_case()
    source, image, logits = prepare(case)
    exported = source.export_weights("keras")
    assert_near(exported["compatibility_matrix"], -case.weights["compatibility_matrix"])
    network = torch.nn.ModuleDict({"head": torch.nn.Linear(2, 2), "crfrnn": source})
    for weights, convention in [(exported, "keras"), (network.state_dict(), "torch")]:
        layer = CrfRnn(4, **case.settings)
        layer.import_weights(weights, convention)
        for clone in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
            assert torch.equal(clone(image, logits), source(image, logits))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_leaves_the_layer_in_float32(device, dtype):
    case = random_case()
    case = case._replace(logits=torch.tensor(case.logits).to(dtype).float().numpy())
    expected = case.numpy_results()
    layer, image, logits = prepare(case, device)
    with torch.autocast(device, dtype):
        output = layer(image.to(dtype), logits.to(dtype))
    output.backward(torch.tensor(case.grad, device=device))
    assert output.dtype == torch.float32
    assert_near(output.numpy(force=True), expected["output"])
    assert_near(logits.grad.numpy(force=True), expected["logits"], torch.finfo(dtype).eps)
    for name in WEIGHT_NAMES:
        assert_near(getattr(layer, name).grad.numpy(force=True), expected[name], 1e-3)


def test_a_device_without_autocast(monkeypatch):
    """MPS is one before PyTorch 2.5, where even a disabled autocast raises."""
    monkeypatch.setattr(torch_host, "crf_rnn", torch_device.crf_rnn)
    monkeypatch.setattr(torch.amp, "is_autocast_available", lambda device: False)
    monkeypatch.delattr(torch, "autocast")
    case = random_case()
    assert_same_results(results(case), case.numpy_results())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_converted_module_keeps_its_dtype(device, dtype):
    layer, image, logits = prepare(random_case(), device)
    output = layer.to(dtype)(image.to(dtype), logits.to(dtype))
    output.sum().backward()
    assert output.dtype == layer.compatibility_matrix.grad.dtype == dtype


def test_an_overflowed_gradient_reaches_the_loss_scaler(device):
    case = random_case()
    case.grad[0, 0, 0, 0] = np.inf
    gradients = results(case, device)
    assert not any(np.isfinite(gradients[name]).all() for name in GRADIENT_NAMES)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_gradients(mode, monkeypatch):
    infer, histories = _engine.infer, []

    def spy(*args, **kwargs):
        result = infer(*args, **kwargs)
        histories.append(result.history)
        return result

    monkeypatch.setattr(_engine, "infer", spy)
    layer, image, logits = prepare(random_case())
    with mode():
        assert layer(image, logits).grad_fn is None
    assert histories == [None, None]


def test_a_recording_lives_as_long_as_its_graph():
    layer, image, logits = prepare(random_case())
    before = len(tickets._recordings)
    first, second = layer(image, logits), layer(image, logits)
    assert len(tickets._recordings) == before + 2
    del first
    assert len(tickets._recordings) == before + 1
    second.sum().backward()
    assert len(tickets._recordings) == before


def test_training_builds_each_lattice_once():
    with counting_lattices() as built:
        results(random_case(batch=3))
    assert built.call_count == 1 + 3


@pytest.mark.parametrize(("points_at_once", "lattices"), [(2**21, 1), (2 * 11 * 14, 3), (1, 5)])
def test_a_device_builds_one_lattice_for_many_images(
    accelerator, monkeypatch, points_at_once, lattices
):
    case = random_case(batch=5)
    case.image[3] = case.image[2]  # Equal images must not share vertices.
    monkeypatch.setattr(torch_device, "_POINTS_AT_ONCE", points_at_once)
    with (
        counting_lattices() as on_the_host,
        mock.patch.object(torch_device, "Lattice", wraps=Lattice) as built,
    ):
        actual = results(case, accelerator)
    assert (on_the_host.call_count, built.call_count) == (0, 1 + lattices)
    assert_same_results(actual, case.numpy_results())


@pytest.mark.parametrize("dimensions", [1, 2, 5, 9, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["ties", "flat", "scattered", "far"])
def test_a_device_builds_the_cores_lattice(accelerator, kind, dimensions):
    rng = np.random.default_rng(dimensions)
    shape = dimensions, 3000
    features = {
        "ties": rng.integers(0, 4, shape) / 3,
        "flat": np.zeros(shape),
        "scattered": rng.normal(0, 8 / dimensions, shape),
        "far": rng.choice([-1e6, 0, 1e6], (1, 3000)) + rng.normal(0, 2, shape),
    }[kind].astype("f4")
    kernel = _engine.Kernel(
        _engine.Grid((3000,)), channels=features, normalization=NormalizationType.NORMALIZE_AFTER
    )
    one_image = torch.zeros(3000, dtype=torch.long, device=accelerator)
    lattice = Lattice(torch.tensor(features, device=accelerator), one_image)
    assert lattice.num_vertices == kernel.num_vertices
    values = rng.random((3000, 2), "f4")
    rows = torch.tensor(values, device=accelerator)
    assert_near(lattice.add_mean(0 * rows, rows).numpy(force=True), kernel.filter(values.T).T)


def test_a_device_keeps_vertices_apart_whose_key_would_overflow():
    last = 2**32 - 1
    assert _number(torch.tensor([[0, 1, 0], [0, 0, last], [0, 0, last]])).tolist() == [0, 2, 1]


def test_the_core_keeps_to_pytorchs_threads():
    with mock.patch.object(_engine, "infer", wraps=_engine.infer) as infer:
        results(random_case())
    assert infer.call_args.kwargs["threads"] == torch.get_num_threads() == 1


def test_a_photograph_gives_the_cores_results_and_the_same_bits_each_time(accelerator):
    case = random_case((100, 150))
    photograph = skimage.data.astronaut().transpose(2, 0, 1).astype("f4")
    case = case._replace(
        image=np.stack([photograph[:, :100, :150], photograph[:, -100:, -150:]]),
        settings={"num_iterations": 2, "theta_alpha": 160, "theta_beta": 3, "theta_gamma": 3},
    )
    first, second = (results(case, accelerator) for _ in range(2))
    assert_same_results(first, case.numpy_results())
    np.testing.assert_equal(first, second)


def test_retained_graphs_and_checkpoints(device):
    case = random_case()
    expected = case.numpy_results()
    layer, image, logits = prepare(case, device)
    output = layer(image, logits)
    for _ in range(2):
        output.backward(torch.tensor(case.grad, device=device), retain_graph=True)
    assert_near(logits.grad.numpy(force=True), 2 * expected["logits"])

    def checkpointed(layer):
        return lambda *inputs: checkpoint(layer, *inputs, use_reentrant=False)

    assert_same_results(results(case, device, checkpointed), expected)


def test_an_image_that_requires_gradients_is_a_constant(device):
    layer, image, logits = prepare(random_case(), device)
    layer(image.requires_grad_(), logits).sum().backward()
    assert image.grad is None and logits.grad is not None


def test_a_second_derivative_raises():
    layer, image, logits = prepare(random_case())
    # The output's gradient is constant here, which `once_differentiable` would let through.
    (gradient,) = torch.autograd.grad(layer(image, logits).sum(), logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (gradient.square().sum() + logits.sum()).backward()


def test_the_device_paths_second_derivative_is_right(accelerator):
    case = random_case()
    direction, step = random_case(seed=1).logits, 3e-3
    up, down = (
        case._replace(logits=case.logits + sign * step * direction).numpy_results()["logits"]
        for sign in (1, -1)
    )
    layer, image, logits = prepare(case, accelerator)
    output = layer(image, logits)
    (gradient,) = torch.autograd.grad(
        output, logits, logits.new_tensor(case.grad), create_graph=True
    )
    (second,) = torch.autograd.grad(gradient, logits, logits.new_tensor(direction))
    assert_near(second.numpy(force=True), (up - down) / (2 * step), 1e-2)


def test_forward_mode_raises(device):
    layer, image, logits = prepare(random_case(), device)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(lambda x: layer(image, x), (logits,), (logits,))


@pytest.mark.slow
def test_compiles_to_one_graph_for_any_size():
    def compiled(layer):
        return torch.compile(layer, fullgraph=True, dynamic=True)

    for shape in [(11, 14), (9, 6)]:
        case = random_case(shape)
        with counting_lattices() as built:
            actual = results(case, wrap=compiled)
        assert built.call_count == 1 + 2
        assert_same_results(actual, case.numpy_results())


def test_compiles_around_the_device_path(accelerator):
    case = random_case()
    actual = results(case, accelerator, lambda layer: torch.compile(layer, backend="aot_eager"))
    assert_same_results(actual, case.numpy_results())


class Refined(torch.utils.data.Dataset):
    def __init__(self, case):
        self.layer, self.images, self.logits = prepare(case)

    def __len__(self):
        return len(self.images)

    @torch.no_grad()
    def __getitem__(self, index):
        return self.layer(self.images[index], self.logits[index])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_runs_in_dataloader_workers_after_the_parent_used_threads(start):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform cannot {start}")
    case = random_case((50, 60))
    expected = case.numpy_layer(threads=2)(case.image, case.logits)
    loader = torch.utils.data.DataLoader(
        Refined(case), batch_size=2, num_workers=1, multiprocessing_context=start, timeout=120
    )
    (batch,) = loader
    assert_near(batch.numpy(), expected)


def test_bad_input_gets_the_numpy_layers_errors(device):
    layer, image, logits = prepare(random_case(), device)
    with pytest.raises(ValueError, match="arguments look swapped"):
        layer(logits, image)
    with pytest.raises(TypeError, match="image must be a tensor, not ndarray"):
        layer(image.numpy(force=True), logits)
    with pytest.raises(TypeError, match="logits must be an array of real numbers"):
        layer(image, logits + 0j)
    with pytest.raises(ValueError, match="1,048,576 widths"):
        layer(image * 1e6, logits)
    with pytest.raises(ValueError, match="1 to 255"):
        layer(image.repeat(1, 85, 1, 1), logits)
    spoilt = image.clone()
    spoilt[1, 0, 2, 3] = torch.inf
    with pytest.raises(ValueError, match=r"image holds inf at index \(1, 0, 2, 3\)"):
        layer(spoilt, logits)
    with torch.no_grad():
        logits[1, 2, 3, 4] = torch.nan
    with pytest.raises(ValueError, match=r"logits\[1\] holds nan at index \(2, 3, 4\)"):
        layer(image, logits)
    layer.num_iterations = 2.5
    with pytest.raises(TypeError, match="num_iterations must be a whole number"):
        layer(image, logits)


def test_the_training_example_learns():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "training" / "shapes.py")
    model, losses = example["train"](steps=40)
    assert np.mean(losses[-5:]) < 0.5 * np.mean(losses[:5])
    untrained = example["Segmenter"]()
    for trained, initial in zip(model.crf.parameters(), untrained.crf.parameters(), strict=True):
        assert (trained - initial).abs().max() > 0.02
