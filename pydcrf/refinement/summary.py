"""What the default parameters may depend on."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["probs", "logits", "labels"]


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
