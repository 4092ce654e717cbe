"""Label images, score files and volumes: from disk to `refine`, and back in the same form."""

from pydcrf.io.coco import refine_coco
from pydcrf.io.folders import Match, match_files, output_path, survey
from pydcrf.io.images import read_image
from pydcrf.io.pair import Pair, read_sample
from pydcrf.io.reading import Options, Reading
from pydcrf.io.refining import Outcome, refine_file

__all__ = [
    "Match",
    "Options",
    "Outcome",
    "Pair",
    "Reading",
    "match_files",
    "output_path",
    "read_image",
    "read_sample",
    "refine_coco",
    "refine_file",
    "survey",
]
