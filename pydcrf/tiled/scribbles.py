"""Filling undecided points from the nearest decided one, which may lie in a distant block.

The straight line from a point to its nearest decided point in another block enters that block at
an undecided point which has the same nearest one. So each block need only offer the decided
points that are nearest to the undecided points of its surface: its seeds.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pydcrf.refinement.boxes import Box
from pydcrf.refinement.solve import nearest_points


class Seeds(NamedTuple):
    """Decided points."""

    places: NDArray[np.float64]  # (P, rank), in the whole image and in the units of its spacing
    ids: NDArray[Any]  # (P,)


class Patch(NamedTuple):
    """A block's result before filling, with a margin of one point."""

    box: Box
    spacing: Sequence[float]
    labels: NDArray[Any]
    undecided: NDArray[np.bool_]
    decided: NDArray[np.bool_]  # neither undecided nor masked out

    def _places(self, points: NDArray[Any]) -> NDArray[np.float64]:
        return (points + self.box.start) * np.array(self.spacing)

    def seeds(self) -> Seeds:
        """The decided points here that a point elsewhere may be nearest to."""
        open_surface = ~self.decided
        open_surface[(slice(1, -1),) * open_surface.ndim] = False
        points = np.empty((0, open_surface.ndim), int)
        if open_surface.any() and self.decided.any():
            points = np.unique(
                nearest_points(self.decided, self.spacing)[:, open_surface].T, axis=0
            )
        return Seeds(self._places(points), self.labels[tuple(points.T)])

    def fill(self, seeds: Seeds) -> None:
        """Give each undecided point the label of the nearest decided point or seed."""
        if not self.undecided.any():
            return
        points = np.argwhere(self.undecided)
        distance = np.full(len(points), np.inf)
        if self.decided.any():
            nearest = nearest_points(self.decided, self.spacing)[:, self.undecided]
            self.labels[self.undecided] = self.labels[tuple(nearest)]
            distance = np.linalg.norm((nearest.T - points) * self.spacing, axis=1)
        to_outside = np.minimum(points + 1, self.labels.shape - points) * self.spacing
        doubtful = np.flatnonzero(distance > to_outside.min(axis=1))
        if doubtful.size and seeds.ids.size:
            to_seed, seed = KDTree(seeds.places).query(self._places(points[doubtful]))
            closer = to_seed < distance[doubtful]
            self.labels[tuple(points[doubtful[closer]].T)] = seeds.ids[seed[closer]]


def share_out(
    found: Sequence[Seeds], boxes: Sequence[Box], spacing: Sequence[float]
) -> list[Seeds]:
    """For each box, those of all the seeds that could be the nearest to a point in it."""
    places, ids = (np.concatenate(column) for column in zip(*found, strict=True))
    tree = KDTree(places)
    shares = []
    for box in boxes:
        centre = np.add(box.start, box.stop) * spacing / 2
        diagonal = np.linalg.norm(np.subtract(box.stop, box.start) * spacing)
        near = tree.query_ball_point(centre, tree.query(centre)[0] + diagonal) if ids.size else []
        shares.append(Seeds(places[near], ids[near]))
    return shares
