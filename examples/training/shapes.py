"""Train a small network and a CRF-RNN layer end to end, on noisy pictures of discs.

The network sees the picture at a quarter of its size, so only the layer can sharpen the outlines.
Run it with `python examples/training/shapes.py`; it needs `pip install torch`.
"""

import torch
from torch import Tensor, nn

from pydcrf.torch import CrfRnn

SIZE = 48
COLOURS = torch.tensor([[110.0, 110, 110], [170, 90, 80], [80, 110, 170]])  # One per class.


def make_batch(count: int) -> tuple[Tensor, Tensor]:
    """Images (count, 3, SIZE, SIZE) on a scale of 0..255, and their labels."""
    y, x = torch.meshgrid(torch.arange(SIZE), torch.arange(SIZE), indexing="ij")
    labels = torch.zeros(count, SIZE, SIZE, dtype=torch.long)
    for label in (1, 2, 1, 2):
        row, column, radius = torch.rand(3, count, 1, 1)
        labels[torch.hypot(y - SIZE * row, x - SIZE * column) < 4 + 8 * radius] = label
    tint = 10 * torch.randn(count, 1, 1, 3)
    images = COLOURS[labels] + tint + 12 * torch.randn(count, SIZE, SIZE, 3)
    return images.permute(0, 3, 1, 2), labels


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.AvgPool2d(4),
            nn.Conv2d(3, 8, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, len(COLOURS), 1),
            nn.Upsample(scale_factor=4, mode="bilinear"),
        )
        self.crf = CrfRnn(len(COLOURS), 3, theta_alpha=10, theta_beta=20, theta_gamma=1)
        # The initial 3I and 5I would drown the network's logits.
        self.crf.import_weights([torch.eye(len(COLOURS))] * 3, "torch")

    def forward(self, images: Tensor) -> Tensor:
        # The network takes standardized values; the layer's theta_beta is in the image's units.
        return self.crf(images, self.network((images - 110) / 30))


def train(steps: int) -> tuple[Segmenter, list[float]]:
    """A trained model, and its loss at each step."""
    torch.manual_seed(0)
    model, losses = Segmenter(), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(steps):
        images, labels = make_batch(4)
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model, losses


@torch.no_grad()
def report(model: Segmenter, losses: list[float]) -> None:
    print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")
    images, labels = make_batch(32)
    for iterations in (0, 3):
        model.crf.num_iterations = iterations
        accuracy = (model(images).argmax(1) == labels).float().mean()
        print(f"accuracy on new pictures after {iterations} CRF iterations: {accuracy:.1%}")
    for name, matrix in model.crf.export_weights("torch").items():
        print(name, matrix.round(2), sep="\n")


if __name__ == "__main__":
    report(*train(steps=150))
