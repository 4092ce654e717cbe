"""The permutohedral lattice in PyTorch operations, built and applied where its features are.

It has the core's vertices, since it rounds as the core does. Every stage of the filter is a
weighted sum of gathered rows, so no two threads add to one place and a run repeats bit for bit.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

# One thread adds up a sum, and a flat image has vertices that most of its points touch.
_LONGEST_SUM = 128


class _Sums(NamedTuple):
    """A sparse matrix: output i is the weighted sum of the `rows` from `starts[i]` to the next."""

    rows: Tensor
    starts: Tensor
    weights: Tensor | None = None

    def __call__(self, table: Tensor) -> Tensor:
        return embedding_bag(
            self.rows, table, self.starts, mode="sum", per_sample_weights=self.weights
        )


class Lattice:
    """The filter over float32 `features` (d, N), within each `image` (N,) alone."""

    def __init__(self, features: Tensor, image: Tensor) -> None:
        corners, points = len(features) + 1, features.shape[1]
        simplices = _locate(features)
        entries = torch.arange(points * corners, device=features.device)  # A point's are adjacent.
        every = simplices.coordinates(image, slice(None), entries[:corners, None])
        vertices = _number(every).T.flatten()
        weights = simplices.weights.T.flatten()
        self._slice = _Sums(vertices, entries[::corners].clone(), weights)

        ordered, order = vertices.sort(stable=True)
        self.num_vertices = count = int(ordered[-1]) + 1
        # One more vertex, with no points and so always zero, stands for a missing neighbour.
        starts = torch.searchsorted(ordered, torch.arange(count + 1, device=features.device))
        cuts = torch.cat([starts, entries[::_LONGEST_SUM]]).sort().values
        self._splat = [
            _Sums(order // corners, cuts, weights[order]),
            _Sums(torch.arange(len(cuts), device=cuts.device), torch.searchsorted(cuts, starts)),
        ]

        first = order[starts[:-1]]
        places = simplices.coordinates(image, first // corners, first % corners)
        neighbours = _neighbours(torch.stack(list(places)))
        taps = features.new_tensor([1, 0.5, 0.5]).repeat(count + 1)
        thirds = torch.arange(0, len(taps), 3, device=taps.device)
        self._blur = [_Sums(rows.flatten(), thirds, taps) for rows in neighbours]
        self._points, self._constant = points, 1 / (1 + 2.0 ** -len(features))

    @cached_property
    def _scale(self) -> Tensor:
        return self.filter(self._slice.rows.new_ones(self._points, 1).float()).reciprocal()

    def filter(self, values: Tensor, transpose: bool = False) -> Tensor:
        """Splat, blur and slice `values` (N, columns), with no normalization or constant factor."""
        for stage in (*self._splat, *self._blur[:: -1 if transpose else 1], self._slice):
            values = stage(values)
        return values

    def apply(self, values: Tensor, normalize: bool) -> Tensor:
        """The weighted means, or else the sums K, of `values`, which reshape to (N, columns)."""
        filtered = _Filter.apply(values.reshape(self._points, -1), self, False)
        return (filtered * (self._scale if normalize else self._constant)).reshape(values.shape)

    def add_mean(self, total: Tensor, values: Tensor) -> Tensor:
        """`total` plus the filter of `values`, normalized after. Both reshape to (N, columns)."""
        shape = self._points, -1
        filtered = _Filter.apply(values.reshape(shape), self, False)
        return torch.addcmul(total.reshape(shape), filtered, self._scale).reshape(total.shape)


class _Filter(torch.autograd.Function):
    """The filter is linear, so its gradient is its transpose and no values need saving."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, lattice: Lattice, transpose: bool) -> Tensor:
        ctx.lattice, ctx.transpose = lattice, transpose
        return lattice.filter(values.detach().contiguous(), transpose)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Filter.apply(grad, ctx.lattice, not ctx.transpose), None, None


class _Simplices(NamedTuple):
    """Each point's simplex, as in docs/model.md. All three are (d + 1, N)."""

    nearest: Tensor
    rank: Tensor
    weights: Tensor

    def coordinates(self, image: Tensor, point: Tensor | slice, corner: Tensor) -> Iterator[Tensor]:
        """A corner's image, and its coordinates but the last, which follows from the others."""
        corners = len(self.rank)
        yield image[point]
        for nearest, rank in zip(self.nearest[:-1], self.rank[:-1], strict=True):
            wraps = (rank[point] + corner >= corners).long()
            yield (nearest[point] - wraps) * corners + corner


def _locate(features: Tensor) -> _Simplices:
    corners = len(features) + 1
    # A GPU divides by a plain number through its reciprocal, which would build another lattice.
    side = features.new_full((), corners)
    total, rows = torch.zeros_like(features[0]), []
    for j in range(corners - 1, 0, -1):
        scaled = features[j - 1] * (corners * math.sqrt(2 / 3) / math.sqrt(j * (j + 1)))
        rows.append(total - j * scaled)
        total = total + scaled
    embedded = torch.stack([total, *rows[::-1]])
    nearest = (embedded / side).round()
    residuals = embedded - side * nearest

    rank = nearest.sum(0).long().repeat(corners, 1)
    for axis, residual in enumerate(residuals):
        rank[:axis] += residual > residuals[:axis]
        rank[axis + 1 :] += residual >= residuals[axis + 1 :]
    # Rounding may have left the lattice's plane: step back onto it.
    move = rank.div(corners, rounding_mode="floor")
    rank -= move * corners
    ascending = torch.empty_like(residuals).scatter_(0, corners - 1 - rank, residuals + move * side)
    gaps = torch.cat([side - (ascending[-1:] - ascending[:1]), ascending.diff(dim=0)])
    return _Simplices(nearest.long() - move, rank, (gaps / side).clamp_(min=0))


def _number(coordinates: Iterable[Tensor]) -> Tensor:
    """Consecutive numbers for places, equal where all their integer coordinates are."""
    key: Any = 0
    size = 1
    for coordinate in coordinates:
        low, high = torch.stack(coordinate.aminmax()).tolist()
        if size * (high - low + 1) >= 2**63:
            kept, key = key.unique(return_inverse=True)
            size = len(kept)
        key = key * (high - low + 1) + (coordinate - low)
        size *= high - low + 1
    return key.unique(return_inverse=True)[1]


def _neighbours(places: Tensor) -> Tensor:
    """Along each axis, each vertex with its next and its previous one: (d + 1, M + 1, 3)."""
    corners, count = places.shape
    # Column 0 stays in place, and column j + 1 steps along axis j. Row 0 is the image.
    steps = corners * torch.eye(corners, corners + 1, dtype=torch.long, device=places.device) - 1
    steps[0] = steps[:, 0] = 0
    numbers = _number(place + step[:, None] for place, step in zip(places, steps, strict=True))
    own = torch.arange(count + 1, device=places.device).expand(corners, -1)
    vertex_of = numbers.new_full((numbers.numel(),), count).scatter_(0, numbers[0], own[0, :-1])
    following = torch.cat([vertex_of[numbers[1:]], own[:, -1:]], dim=1)
    preceding = torch.full_like(following, count).scatter_(1, following, own)
    preceding[:, -1] = count
    return torch.stack([own, following, preceding], dim=2)
