import pytest


@pytest.fixture(autouse=True)
def one_torch_thread():
    """On tensors this small, PyTorch's other threads only spin. Tests of threads ask for them."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["core", "torch operations", "cuda"])
def device(request, monkeypatch):
    """Runs a test through the core, and through the accelerator's path with and without one."""
    import torch

    from pydcrf.torch import device, host, host_energy

    if request.param == "torch operations":
        for module, name in (host, "crf_rnn"), (host, "filtered"), (host_energy, "energy"):
            monkeypatch.setattr(module, name, getattr(device, name))
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return "cuda" if request.param == "cuda" else "cpu"
