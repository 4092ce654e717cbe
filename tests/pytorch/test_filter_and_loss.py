"""`bilateral_filter` and `DenseCRFLoss`."""

import pickle
from unittest import mock

import numpy as np
import pytest
import reference
from crfrnn_cases import assert_near, counting_lattices, random_case

torch = pytest.importorskip("torch", reason="needs the `torch` extra")

from torch.nn.functional import interpolate  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from pydcrf.crfrnn import CrfRnn, high_dim_filter, tickets  # noqa: E402
from pydcrf.torch import DenseCRFLoss, bilateral_filter, host_energy  # noqa: E402
from pydcrf.torch import device as torch_device  # noqa: E402

LOSS = DenseCRFLoss(0.5, 60, 8, 0.5)
ENTRIES = {
    "filter": lambda values, images: bilateral_filter(values, images, 4, 60),
    "loss": lambda values, images: LOSS(images, values, images[:, 0] > 50),
}
each_entry = pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)


def tensors(device="cpu", **options):
    """Probabilities that require a gradient, and their images."""
    case = random_case(**options)
    probs = torch.tensor(case.logits, device=device).softmax(1)
    return probs.requires_grad_(), torch.tensor(case.image, device=device)


def both_passes(entry, values, images):
    output = entry(values, images)
    return output, *torch.autograd.grad(output.square().sum(), values)


def assert_same(actual, expected, tolerance=2e-5):
    for pair in zip(actual, expected, strict=True):
        assert_near(*(tensor.double().numpy(force=True) for tensor in pair), tolerance)


def densely(values, images, xyz, srgb, normalization=reference.NONE):
    """The filter as a product with the model's own matrix, in float64."""
    results = []
    for rows, image in zip(values.double().flatten(2), images.numpy(force=True), strict=True):
        places = np.indices(image.shape[1:])[::-1]
        features = np.concatenate([places, image]).astype("f4").reshape(-1, rows.shape[1])
        widths = np.float32([*xyz, *np.broadcast_to(srgb, len(image))])
        kernel = reference.Filter(features / widths[:, None], normalization)
        results.append(rows @ rows.new_tensor(kernel(np.eye(rows.shape[1]))))
    return torch.stack(results).reshape(values.shape)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("options", "arguments", "xyz"),
    [
        ({}, {"sxy": 4, "srgb": 60}, (4, 4)),
        ({"labels": 1}, {"sxy": np.array([8, 2]), "srgb": (30, 60, 90)}, (8, 2)),
        ({"shape": (1, 1)}, {"sxy": 4, "srgb": np.float32(60)}, (4, 4)),
        (
            {"shape": (4, 5, 6), "channels": 1},
            {"sxy": 4, "srgb": 60, "spacing": (4, 1, 2)},
            (2, 4, 1),
        ),
    ],
    ids=str,
)
def test_the_filter_and_its_gradient_are_the_models(device, options, arguments, xyz, normalize):
    inputs, kind = tensors(device, **options), reference.AFTER if normalize else reference.NONE
    assert_same(
        both_passes(lambda *x: bilateral_filter(*x, **arguments, normalize=normalize), *inputs),
        both_passes(lambda *x: densely(*x, xyz, arguments["srgb"], kind), *inputs),
    )


@pytest.mark.parametrize("scale", [0.3, 0.5, 0.75, 1, 1.05])
@pytest.mark.parametrize(("shape", "spacing"), [((11, 14), None), ((4, 5, 7), (4, 1, 2))])
def test_the_loss_and_its_gradient_are_the_formulas(device, shape, spacing, scale):
    probs, images = tensors(device, shape=shape)
    mask = images[:, 1] / 255

    def formula(probs, images):
        mode = "bilinear" if len(shape) == 2 else "trilinear"
        scores = interpolate(probs, scale_factor=scale, mode=mode)
        scores = scores * interpolate(mask[:, None], scale_factor=scale)
        xyz = 8 * scale / np.array(spacing or (1, 1))[::-1]
        sums = densely(scores, interpolate(images, scale_factor=scale), xyz, 60)
        return -0.5 / len(probs) * (scores * sums).sum()

    loss = DenseCRFLoss(0.5, 60, 8, scale, spacing=spacing)
    assert_same(
        both_passes(lambda probs, images: loss(images, probs, mask), probs, images),
        both_passes(formula, probs, images),
    )


@pytest.mark.parametrize("threads", [1, 2, 6])
@pytest.mark.parametrize(("labels", "scale", "is_masked"), [(21, 0.5, True), (35, 1, False)])
def test_the_loss_of_many_tiles_and_labels_is_the_filters(labels, scale, is_masked, threads):
    probs, images = tensors(shape=(133, 141), labels=labels)
    mask = images[:, 1:2] / 255 if is_masked else torch.ones_like(images[:, :1])

    def formula(probs, images):
        scores = interpolate(probs, scale_factor=scale, mode="bilinear")
        scores = scores * interpolate(mask, scale_factor=scale)
        small = interpolate(images, scale_factor=scale)
        return -(scores * bilateral_filter(scores, small, 8 * scale, 60, normalize=False)).sum()

    loss = DenseCRFLoss(len(probs), 60, 8, scale, threads=threads)
    assert_same(
        both_passes(lambda *x: loss(*x[::-1], mask if is_masked else None), probs, images),
        both_passes(formula, probs, images),
    )


def test_the_losses_weight_may_be_learned(device):
    probs, images = tensors(device)
    weight = torch.tensor(0.5, device=device, requires_grad=True)
    DenseCRFLoss(weight, 60, 8)(images, probs).backward()
    assert_same([weight.grad], [2 * LOSS(images, probs)])


@each_entry
def test_gradients_match_finite_differences(device, entry):
    values, images = tensors(device, shape=(8, 10))
    # Both are at most quadratic, so a large step is exact, and drowns float32's rounding.
    point = values.detach().double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: entry(x, images), point, eps=0.5, fast_mode=True)


def test_the_filter_has_a_second_derivative(device):
    values, images = tensors(device, shape=(3, 4), labels=1)
    point = values.detach().double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: ENTRIES["filter"](x, images), point, eps=0.5)


def test_on_the_cpu_the_loss_refuses_a_second_derivative():
    probs, images = tensors()
    (gradient,) = torch.autograd.grad(LOSS(images, probs), probs, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (gradient.square().sum() + probs.sum()).backward()


def test_the_loss_is_called_as_weakly_supervised_projects_call_it(device):
    probs, images = tensors(device)
    layer = DenseCRFLoss(weight=0.5, sigma_rgb=60.0, sigma_xy=8.0, scale_factor=0.5).to(device)
    layer = pickle.loads(pickle.dumps(layer))
    roi = torch.ones(2, 11, 14)
    expected = LOSS(images, probs)
    assert expected.shape == () and expected.device == probs.device
    for mask in roi, roi.bool(), roi[:, None].byte():
        assert torch.equal(layer(images.cpu().byte(), probs, mask), expected)
    assert roi.shape == (2, 11, 14) and not layer.state_dict()
    assert layer(images, probs, 0 * roi) == 0
    alone = [layer(*item) for item in zip(images, probs, roi, strict=True)]
    assert_same([sum(alone) / 2], [expected])
    layer.weight *= 2
    assert_same([layer(images, probs)], [2 * expected])


@each_entry
def test_strides_checkpoints_and_groups_change_nothing(device, entry, monkeypatch):
    values, images = tensors(device, batch=3)
    expected = both_passes(entry, values, images)
    monkeypatch.setattr(torch_device, "_POINTS_AT_ONCE", 70)
    last = (x.contiguous(memory_format=torch.channels_last) for x in (values, images))
    assert_same(both_passes(lambda *x: checkpoint(entry, *x, use_reentrant=False), *last), expected)


def test_one_image_needs_no_batch_axis(device):
    values, images = tensors(device)
    assert_same([bilateral_filter(values[1], images[1])], [bilateral_filter(values, images)[1]])


@each_entry
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_leaves_the_work_in_float32(device, entry, dtype):
    values, images = tensors(device)
    values = values.to(dtype)
    expected = both_passes(entry, values.float(), images)
    with torch.autocast(device, dtype):
        output, gradient = both_passes(entry, values, images.to(dtype))
    assert (output.dtype, gradient.dtype) == (torch.float32, dtype)
    assert_same([output], expected[:1])
    assert_same([gradient], expected[1:], torch.finfo(dtype).eps)


@each_entry
def test_an_overflowed_gradient_reaches_the_loss_scaler(device, entry):
    values, images = tensors(device)
    (entry(values, images).sum() * torch.inf).backward()
    assert not values.grad.isfinite().all()


def test_the_losses_backward_pass_builds_no_lattice():
    with mock.patch.object(host_energy, "energies", wraps=host_energy.energies) as found:
        both_passes(ENTRIES["loss"], *tensors(batch=3))
    assert found.call_count == 1


def test_each_lattice_is_built_once_and_freed_with_the_graph():
    before = len(tickets._recordings)
    with counting_lattices() as built:
        both_passes(ENTRIES["filter"], *tensors(batch=3))
    assert (built.call_count, len(tickets._recordings)) == (3, before)


def test_the_filters_gradient_does_not_depend_on_what_is_kept():
    inputs = tensors()
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        actual = both_passes(ENTRIES["filter"], *inputs)
    assert_same(actual, both_passes(ENTRIES["filter"], *inputs), 0)


@pytest.mark.slow
@each_entry
@pytest.mark.parametrize("dynamic", [None, True])
def test_compiles_to_one_graph_for_any_size(entry, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(entry, fullgraph=True, dynamic=dynamic)
    for options in {}, {"shape": (9, 6), "batch": 3}, {"shape": (6, 5, 4)}:
        inputs = tensors(**options)
        assert_same(both_passes(compiled, *inputs), both_passes(entry, *inputs))


@pytest.mark.slow
@each_entry
def test_compiles_on_every_path(device, entry):
    torch.compiler.reset()
    inputs = tensors(device)
    compiled = torch.compile(entry, backend="aot_eager")
    assert_same(both_passes(compiled, *inputs), both_passes(entry, *inputs))


def collated(items):
    return [entry(*map(torch.stack, zip(*items, strict=True))) for entry in ENTRIES.values()]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_runs_in_dataloader_workers_after_the_parent_used_threads(start):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform cannot {start}")
    items = list(zip(*(x.detach() for x in tensors(shape=(50, 60))), strict=True))
    torch.set_num_threads(2)
    expected = collated(items)
    (batch,) = torch.utils.data.DataLoader(
        items, 2, num_workers=1, collate_fn=collated, multiprocessing_context=start, timeout=120
    )
    assert_same(batch, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: bilateral_filter(x.detach(), x), r"images\.detach\(\)"),
        (lambda x: bilateral_filter(x, x.detach(), sxy=x.sum()), r"sxy\.detach\(\)"),
        (lambda x: LOSS(x, x), r"images\.detach\(\)"),
        (lambda x: LOSS(x.detach(), x, x[:, 0]), r"mask\.detach\(\)"),
        (lambda x: high_dim_filter(x, x.detach(), bilateral=True), r"torch\.bilateral_filter"),
        (lambda x: high_dim_filter(x.detach(), x, bilateral=True), r"image\.detach\(\)"),
        (lambda x: CrfRnn(4)(x.detach(), x), r"pydcrf\.torch\.CrfRnn"),
    ],
)
def test_no_gradient_is_dropped_in_silence(call, message):
    tensor, _ = tensors()
    with pytest.raises(ValueError, match=f"requires a gradient.*{message}"):
        call(tensor)
    with torch.no_grad():  # As in the forward pass of a caller's own autograd function.
        assert np.isfinite(np.asarray(call(tensor))).all()


@each_entry
def test_forward_mode_raises(entry):
    values, images = tensors()
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(lambda x: entry(x, images), (values,), (values,))
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(lambda x: entry(values, x), (images,), (images,))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v, i: bilateral_filter(v, i.tolist()), "images must be a tensor, not list"),
        (lambda v, i: bilateral_filter(v, i.movedim(1, -1)), "channel axis looks last"),
        (lambda v, i: bilateral_filter(v[:0], i[:0]), "at least 1"),
        (lambda v, i: bilateral_filter(v, i, sxy=0), "sxy must be a finite width"),
        (lambda v, i: bilateral_filter(v, i, srgb=(1, 2)), "srgb must be one number or 3"),
        (lambda v, i: bilateral_filter(v, i, srgb=1e-6), "over srgb.*larger width"),
        (lambda v, i: bilateral_filter(v, i, spacing=(1, 1, 1)), "spacing must be one number or 2"),
        (lambda v, i: bilateral_filter(v, i, threads=0), "threads must be from 1"),
        (lambda v, i: bilateral_filter(v / 0, i), r"values holds inf at index \(0, 0, 0, 0\)"),
        (lambda v, i: bilateral_filter(v * 1e30, i), "may overflow"),
        (lambda v, i: bilateral_filter(v, i * np.nan), "image holds nan"),
        (lambda v, i: LOSS(i, v[..., :7]), "resize the scores"),
        (lambda v, i: LOSS(i, v * np.nan), "probs.* holds nan"),
        (lambda v, i: LOSS(i * np.nan, v), "image holds nan"),
        (lambda v, i: LOSS(i, v, i[:, 0] * np.nan), "mask.* holds nan"),
        (lambda v, i: LOSS(i, v, i), r"mask has shape \(2, 3, 11, 14\).*\(2, 11, 14\)"),
        (lambda v, i: LOSS(i, v, 1), "mask must be a tensor"),
        (lambda v, i: DenseCRFLoss(weight=np.nan)(i, v), "weight must be a finite number"),
        (lambda v, i: DenseCRFLoss(weight=torch.ones(2))(i, v), "weight must be a finite number"),
        (lambda v, i: LOSS(i, v * 1e30), "may overflow"),
        (lambda v, i: LOSS(i * 1e9, v), "over sigma_rgb.*larger width"),
        (lambda v, i: LOSS(i.repeat(1, 85, 1, 1), v), "1 to 255"),
        (lambda v, i: DenseCRFLoss(sigma_xy=-1)(i, v), "sigma_xy must be a finite width"),
        (lambda v, i: DenseCRFLoss(scale_factor=0)(i, v), "scale_factor must be"),
        (lambda v, i: DenseCRFLoss(scale_factor=0.05)(i, v), "leaves nothing of probs"),
    ],
)
def test_bad_input_is_explained(device, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*tensors(device))
