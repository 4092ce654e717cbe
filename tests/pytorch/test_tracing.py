"""A traced, exported or compiled call follows its input, or is refused."""

import pytest
from synthetic import make_scene

torch = pytest.importorskip("torch", reason="needs the `torch` extra")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

import pydcrf.torch  # noqa: E402
from pydcrf.torch import dispatch  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated"
)

REFINERS = {
    "refine": lambda images, logits: pydcrf.torch.refine(images, logits=logits),
    "refine_masks": lambda images, logits: pydcrf.torch.refine_masks(images, logits=logits - 1),
}
OPERATORS = {
    "layer": pydcrf.torch.CrfRnn(5).requires_grad_(False),
    "filter": lambda images, logits: pydcrf.torch.bilateral_filter(logits, images),
    "loss": lambda images, logits: pydcrf.torch.DenseCRFLoss(1)(images, logits.softmax(1)),
}
TRACERS = {
    "jit": lambda module, inputs: torch.jit.trace(module, inputs),
    "export": lambda module, inputs: torch.export.export(module, inputs, strict=False).module(),
    "make_fx": lambda module, inputs: make_fx(module)(*inputs),
}


class Network(torch.nn.Module):
    def __init__(self, entry):
        super().__init__()
        self.entry = entry

    def forward(self, images, logits):
        return self.entry(images, 2 * logits)


def inputs(seed):
    image, _, logits = make_scene((24, 36), seed=seed)
    return torch.tensor(image).movedim(-1, 0)[None].float(), torch.tensor(logits)[None]


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", [*REFINERS, *OPERATORS])
def test_steps_that_depend_on_the_values_are_not_traced(name, tracer, monkeypatch):
    monkeypatch.setattr(dispatch, "_is_for_the_core", lambda *_: False)
    with pytest.raises(RuntimeError, match="cannot be traced or exported"):
        TRACERS[tracer](Network((REFINERS | OPERATORS)[name]), inputs(0))


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", OPERATORS)
def test_a_trace_of_the_cores_operators_follows_its_input(name, tracer):
    network = Network(OPERATORS[name])
    traced, (images, logits) = TRACERS[tracer](network, inputs(0)), inputs(1)
    outputs = [module(images, logits.requires_grad_()) for module in (traced, network)]
    assert torch.equal(*outputs)
    assert torch.equal(*(torch.autograd.grad(out.square().sum(), logits)[0] for out in outputs))


@pytest.mark.parametrize("name", REFINERS)
def test_compiled_refining_follows_its_input(name):
    network = Network(REFINERS[name])
    compiled = torch.compile(network, backend="aot_eager")
    for seed in range(2):
        assert torch.equal(compiled(*inputs(seed)), network(*inputs(seed)))
