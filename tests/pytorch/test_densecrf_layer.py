"""`DenseCRF`, the default as a layer."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the `torch` extra")

from torch.nn.functional import avg_pool2d, avg_pool3d, cross_entropy, interpolate  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import pydcrf  # noqa: E402
from pydcrf.torch import DenseCRF  # noqa: E402
from pydcrf.torch.densecrf import _measured  # noqa: E402
from pydcrf.torch.sample import Weights  # noqa: E402


def scene(shape=(64, 80), stride=8, labels=4, batch=2):
    """Images of blobs, coarse logits that are a little off, and the truth."""
    draws = torch.Generator().manual_seed(0)
    mode, pool = ("bilinear", avg_pool2d) if len(shape) == 2 else ("trilinear", avg_pool3d)
    blobs = torch.randn(batch, labels, *[max(n // 20, 2) for n in shape], generator=draws)
    fields = interpolate(blobs, shape, mode=mode)
    truth = fields.argmax(1)
    colours = 40 + 170 * torch.rand(labels, 3, generator=draws)
    images = colours[truth].movedim(-1, 1) + 4 * torch.randn(batch, 3, *shape, generator=draws)
    return images.clamp(0, 255), 5 * pool(fields.roll(2, -1), stride), truth


def trained(layer):
    draws = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_(0, 0.25, generator=draws)
    return layer


def refined(images, logits, **arguments):
    return pydcrf.torch.refine(images, logits=logits, **arguments)


def agreement(first, second):
    return (first == second).float().mean().item()


def both_passes(layer, images, logits):
    logits = logits.clone().requires_grad_()
    output = layer(images, logits)
    return output, torch.autograd.grad(output.softmax(1).square().sum(), logits)[0]


def smoothing(layer, image, logits):
    """The layer before any label is raised, with what it measures of `logits` held constant."""

    def weights():
        return Weights(*(each.detach().numpy() for each in layer._weights(len(logits))))

    def smooth(logits):
        output = torch.empty(len(logits), *image.shape[1:])
        sample.smooth(logits.detach().numpy(), weights(), output.flatten(1).numpy(), False)
        return output

    sample = _measured(layer, layer.params(), image, logits.numpy(), weights(), 1)
    return smooth


CASES = {
    "coarse": ({}, {}),
    "full size": ({"stride": 1}, {}),
    "odd size": ({"shape": (61, 83), "stride": 6}, {"align_corners": True}),
    "many labels": ({"shape": (120, 160), "labels": 40, "batch": 1}, {}),
    "strong": ({}, {"strength": 3}),
    "weak": ({}, {"strength": 0.3, "value_range": (0, 400)}),
    "volume": ({"shape": (12, 40, 48), "stride": (1, 4, 4)}, {"spacing": (3, 0.7, 0.7)}),
}
each_case = pytest.mark.parametrize(("options", "arguments"), CASES.values(), ids=CASES)


@each_case
def test_untrained_it_gives_the_labels_of_refine(options, arguments):
    images, logits, _ = scene(**options)
    output = DenseCRF(**arguments)(images, logits)
    assert output.shape == logits.shape[:2] + images.shape[2:]
    assert output.isfinite().all()
    expected = refined(images, logits, **arguments)
    assert agreement(output.argmax(1), expected) >= 0.999
    assert agreement(expected, refined(images, logits, strength=0)) < 0.999


@each_case
@pytest.mark.parametrize("for_each_class", [False, True])
def test_what_it_learned_gives_its_labels_through_refine(
    options, arguments, for_each_class, tmp_path
):
    images, logits, _ = scene(**options)
    num_labels = logits.shape[1] if for_each_class else None
    layer, loaded = trained(DenseCRF(num_labels, **arguments)), DenseCRF(num_labels, **arguments)
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    loaded.load_state_dict(torch.load(tmp_path / "layer.pt"))
    loaded.params().save(tmp_path / "params.json")
    assert layer.params().relative == pydcrf.DEFAULT.relative
    rest = {name: value for name, value in arguments.items() if name != "strength"}
    expected = refined(images, logits, params=tmp_path / "params.json", **rest)
    assert agreement(layer(images, logits).argmax(1), expected) >= 0.999


def test_on_photographs_the_labels_hardly_need_raising(data_dir):
    image_module = pytest.importorskip("PIL.Image", reason="needs `pip install pillow`")
    for path in sorted((data_dir / "camvid" / "logits").iterdir())[::20]:
        pixels = np.array(image_module.open(data_dir / "camvid" / "images" / f"{path.stem}.png"))
        image, logits = torch.tensor(pixels).permute(2, 0, 1), torch.tensor(np.load(path)).float()
        layer, expected = DenseCRF(), refined(image, logits)
        assert agreement(layer(image, logits).argmax(0), expected) >= 0.999
        smooth = smoothing(layer, image, logits)(logits)
        assert agreement(smooth.argmax(0), expected) >= 0.98


@each_case
def test_the_gradient_matches_finite_differences(options, arguments):
    (image, *_), (logits, *_), _ = scene(**options)
    layer = trained(DenseCRF(len(logits), **arguments))
    smooth, draws = smoothing(layer, image, logits), torch.Generator().manual_seed(2)
    leaves = [logits.clone().requires_grad_(), *layer.parameters()]
    probe = torch.randn(len(logits), *image.shape[1:], generator=draws)

    def loss():
        return (smooth(leaves[0]).double() * probe).sum()

    gradients = torch.autograd.grad(layer(image[None], leaves[0][None])[0], leaves, probe)
    for leaf, gradient in zip(leaves, gradients, strict=True):
        # Half of the step follows the gradient, so that the change is well above rounding.
        noise = torch.randn(leaf.shape, generator=draws)
        step = gradient / gradient.norm() + 0.5 * noise / noise.norm()
        step *= 2e-3 / step.abs().max()
        losses, start = [], leaf.detach().clone()
        with torch.no_grad():
            for share in 1, -1, 0.5, -0.5, 0:
                leaf.copy_(start + share * step)
                losses.append(loss().item())
        # A difference of the fourth order, since mean field curves sharply where a label flips.
        change = np.dot([-1, 1, 8, -8, 0], losses) / 6
        assert change == pytest.approx((gradient * step).sum().item(), rel=5e-3)


def test_a_class_that_wins_nowhere_is_learned():
    images, logits, truth = scene(batch=1)
    absent = truth.flatten().mode().values.item()
    logits[:, absent] = logits.min() - 3
    layer, logits = DenseCRF(), logits.requires_grad_()
    assert not (layer(images, logits).argmax(1) == absent).any()
    optimizer = torch.optim.Adam([logits], lr=1)
    for _ in range(30):
        optimizer.zero_grad()
        cross_entropy(layer(images, logits), truth).backward()
        optimizer.step()
    assert (layer(images, logits).argmax(1)[truth == absent] == absent).float().mean() > 0.9


def test_its_own_weights_learn():
    images, logits, truth = scene()
    logits[:, 0] += 3
    layer = DenseCRF(4)
    optimizer, before = torch.optim.Adam(layer.parameters(), 0.1), layer(images, logits).argmax(1)
    for _ in range(20):
        optimizer.zero_grad()
        cross_entropy(layer(images, logits), truth).backward()
        optimizer.step()
    assert layer.bias.argmin() == 0
    after = refined(images, logits, params=layer.params())
    assert agreement(after, truth) > agreement(before, truth) + 0.02
    layer.reset_parameters()
    assert torch.equal(layer(images, logits).argmax(1), before)


def test_no_strength_only_upsamples():
    images, logits, _ = scene()
    torch.testing.assert_close(
        both_passes(DenseCRF(strength=0), images, logits),
        both_passes(lambda x, z: interpolate(z, x.shape[2:], mode="bilinear"), images, logits),
    )
    layer = trained(DenseCRF(4, strength=0))
    expected = refined(images, logits, params=layer.params())
    assert agreement(layer(images, logits).argmax(1), expected) >= 0.999


def test_without_a_crf_the_bias_still_gets_its_gradient():
    (images, logits, _), layer = scene(), DenseCRF(4, strength=0)
    layer.bias.data[1] = 0.5
    added = (layer(images, logits) - DenseCRF(strength=0)(images, logits)).sum()
    added.backward()
    assert 0.5 * layer.bias.grad[1].item() == pytest.approx(added.item(), rel=1e-4)


@pytest.mark.parametrize("num_labels", [None, 1])
def test_one_logit_is_a_foregrounds(num_labels):
    images, logits, _ = scene(labels=2)
    layer, logits = trained(DenseCRF(num_labels)), logits.diff(dim=1)
    expected = refined(images, logits, params=layer.params())
    assert agreement(layer(images, logits)[:, 0] > 0, expected) >= 0.999


@pytest.mark.parametrize("kind", ["zeros", "one winner", "impossible", "masked", "huge", "tiny"])
def test_odd_logits_give_finite_results(kind):
    images, logits, _ = scene()
    corner = torch.zeros_like(logits, dtype=torch.bool)
    corner[:, 1, :4] = corner[:, 2] = True
    logits = {
        "zeros": 0 * logits,
        "one winner": logits + torch.tensor([0, 100, 0, 0])[:, None, None],
        "impossible": logits.masked_fill(corner, -torch.inf),
        "masked": logits.masked_fill(corner, torch.finfo().min),
        "huge": 1e20 * logits,
        "tiny": 1e-20 * logits,
    }[kind]
    output, gradient = both_passes(DenseCRF(), images, logits)
    assert output.isfinite().all()
    assert gradient.isfinite().all()
    assert agreement(output.argmax(1), refined(images, logits)) >= 0.999


def compiled(layer):
    return torch.compile(lambda images, logits: 1 * layer(images, 1 * logits), backend="aot_eager")


def as_in_data_parallel(layer):
    """A replica holds copies of the parameters as plain attributes."""
    replica = layer._replicate_for_data_parallel()
    for name, parameter in layer.named_parameters():
        setattr(replica, name, parameter.clone())
    return replica


def with_another_default_device(layer):
    """Every tensor that is made must be given its device, as it must beside an accelerator."""

    def run(*inputs):
        with torch.device("meta"):
            return layer(*inputs)

    return run


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: torch.autocast("cpu", torch.bfloat16)(layer.forward),
        lambda layer: lambda *inputs: checkpoint(layer, *inputs, use_reentrant=False),
        lambda layer: pickle.loads(pickle.dumps(layer)),
        pytest.param(compiled, marks=pytest.mark.slow),
        with_another_default_device,
        as_in_data_parallel,
    ],
)
def test_it_gives_the_same_however_it_is_run(wrap):
    (images, logits, _), layer = scene(), trained(DenseCRF(4))
    wrapped = wrap(layer)
    for given in (logits, logits.flip(1)):
        torch.testing.assert_close(
            both_passes(wrapped, images, given), both_passes(layer, images, given), rtol=0, atol=0
        )


@pytest.mark.parametrize("threads", [1, 2, 6])
def test_a_batch_gives_what_its_images_give_alone(threads):
    images, logits, _ = scene(batch=3)
    layer, alone = trained(DenseCRF(4, threads=threads)), trained(DenseCRF(4))
    together, apart = (logits.clone().requires_grad_() for _ in range(2))
    output = layer(images, together)
    expected = torch.stack([alone(*pair) for pair in zip(images, apart, strict=True)])
    assert torch.equal(output, expected)
    torch.testing.assert_close(
        torch.autograd.grad(output, [together, *layer.parameters()], expected),
        torch.autograd.grad(expected, [apart, *alone.parameters()], expected),
    )


def test_an_impossible_label_gets_no_gradient():
    images, logits, _ = scene()
    logits[:, 1, :4] = -torch.inf
    output = DenseCRF()(images, logits.requires_grad_())
    (gradient,) = torch.autograd.grad(output.sum(), logits)
    assert torch.equal(gradient == 0, logits.isinf())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_device_gives_the_same():
    (images, logits, _), layer = scene(), trained(DenseCRF(4))
    expected = both_passes(layer, images, logits)
    actual = both_passes(layer.cuda(), images.cuda(), logits.cuda())
    assert actual[0].is_cuda
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_float_dtype(dtype):
    images, logits, _ = scene()
    images, logits = ((images - 120) / 60).to(dtype), logits.to(dtype)
    output, gradient = both_passes(DenseCRF(4).to(dtype), images, logits)
    assert (output.dtype, gradient.dtype) == (torch.promote_types(dtype, torch.float32), dtype)
    assert agreement(output.argmax(1), refined(images, logits)) >= 0.999


def test_an_overflowed_gradient_passes_through():
    images, logits, _ = scene()
    output = DenseCRF()(images, logits.requires_grad_())
    (gradient,) = torch.autograd.grad(output, logits, torch.full_like(output, torch.inf))
    assert not gradient.isfinite().all()


def in_a_worker(_):
    return both_passes(DenseCRF(), *scene()[:2])[1]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_it_runs_in_a_dataloader_worker():
    torch.set_num_threads(2)
    expected = in_a_worker(None)
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=in_a_worker, timeout=120)
    torch.testing.assert_close(list(loader), [expected])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, z: DenseCRF()(x.requires_grad_(), z), ValueError, r"images\.detach"),
        (lambda x, z: DenseCRF()(x.numpy(), z), TypeError, "images must be a tensor"),
        (lambda x, z: DenseCRF()(x[:1], z), ValueError, "they must be"),
        (lambda x, z: DenseCRF()(x[:, 0], z), ValueError, "they must be"),
        (lambda x, z: DenseCRF()(x[0, 0], z[0, 0]), ValueError, "they must be"),
        (lambda x, z: DenseCRF()(x, z[:, :0]), ValueError, "at least 1"),
        (lambda x, z: DenseCRF()(x.movedim(1, -1), z), ValueError, "channel axis looks last"),
        (lambda x, z: DenseCRF()(z.requires_grad_(), x), ValueError, "images first"),
        (lambda x, z: DenseCRF()(x, z.movedim(1, -1)), ValueError, "class axis looks last"),
        (lambda x, z: DenseCRF(5)(x, z), ValueError, "is for 5 labels"),
        (lambda x, z: DenseCRF()(x, z.softmax(1)), ValueError, "are probabilities; pass their log"),
        (lambda x, z: DenseCRF()(x, z * torch.nan), ValueError, "logits holds nan"),
        (lambda x, z: DenseCRF(strength=0)(x, z * torch.nan), ValueError, "logits holds nan"),
        (lambda x, z: DenseCRF()(x * torch.nan, z), ValueError, "nan"),
        (lambda x, z: DenseCRF(spacing=(1, 2, 3))(x, z), ValueError, "spacing"),
        (lambda x, z: DenseCRF()(x, interpolate(z, (80, 64))), ValueError, "look swapped"),
        (lambda x, z: DenseCRF(value_range=(5, 1))(x, z), ValueError, "value_range"),
        (lambda x, z: DenseCRF(threads=0)(x, z), ValueError, "threads must be from 1"),
        (lambda x, z: DenseCRF(0), ValueError, "num_labels"),
        (lambda x, z: DenseCRF(strength=-1), ValueError, "strength"),
        (lambda x, z: DenseCRF(strength=torch.ones(()).requires_grad_()), ValueError, "detach"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(*scene()[:2])


def test_diverged_weights_are_named():
    layer = DenseCRF(4)
    layer.bias.data[1] = torch.nan
    with pytest.raises(ValueError, match="bias is not finite"):
        layer(*scene()[:2])


@pytest.mark.filterwarnings("ignore")
def test_what_it_cannot_do_raises():
    images, logits, _ = scene()
    with pytest.raises(RuntimeError, match="cannot be traced"):
        torch.jit.trace(DenseCRF(), (images, logits))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        DenseCRF()(images, torch.autograd.forward_ad.make_dual(logits, logits))
    output = DenseCRF()(images, logits.requires_grad_())
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(output.sum(), logits, create_graph=True)


@pytest.mark.slow
def test_the_camvid_example_runs(data_dir):
    pytest.importorskip("PIL", reason="needs `pip install pillow`")
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "training" / "camvid.py")
    images, truth = (
        each[:2, ..., ::2, ::2] for each in example["read_frames"](data_dir / "camvid")
    )
    strokes = example["scribble"](truth[0])
    is_drawn = strokes != example["VOID"]
    assert 0 < is_drawn.float().mean() < 0.05
    assert torch.equal(strokes[is_drawn], truth[0][is_drawn])
    scores = example["compare"]((images, truth), (images, truth), seed=0, steps=8)
    assert min(accuracy for _, accuracy in scores.values()) > 2 * 100 / example["CLASSES"]
