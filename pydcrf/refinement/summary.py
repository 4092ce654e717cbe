"""What the default parameters may depend on."""

import math
from dataclasses import dataclass
from operator import truediv

from pydcrf.inputs.arguments import Kind


@dataclass(frozen=True)
class Summary:
    """An image and its prediction in a few numbers. A block gets those of its whole image."""

    shape: tuple[int, ...]  # the image's spatial axes, in array order
    spacing: tuple[float, ...]  # per axis; ones unless given. Spatial widths are in its units
    kind: Kind
    score_shape: tuple[int, ...]  # the scores' grid within the image; `shape` for hard labels
    num_labels: int  # 2 for a foreground map
    unknown_share: float  # of the points that take part, those marked `ignore`; 0 for scores
    roughness: float = 1  # of hard labels' outlines: 0 if they lie on the image's edges
    has_thin_parts: bool = True  # whether something may be too thin for cells of two points

    @property
    def strides(self) -> list[float]:
        """How many points a score covers along each axis, the least first."""
        return sorted(map(truediv, self.shape, self.score_shape))

    @property
    def is_coarse(self) -> bool:
        """Whether the scores' grid is too wide to hold what is a single point across."""
        return self.strides[0] > 1.4

    @property
    def is_large(self) -> bool:
        """Smaller images take little time anyway, and each of their points counts for more."""
        return math.prod(self.shape) >= 2**16
