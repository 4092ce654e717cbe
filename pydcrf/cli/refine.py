"""`pydcrf refine`."""

from pathlib import Path
from typing import Any

import click

from pydcrf.cli.options import (
    INPUT,
    classes_option,
    jobs_option,
    parameter_options,
    prediction_options,
)


@click.command(
    short_help="Refine one prediction, or a folder of them.",
    epilog="""\b
Examples:
  pydcrf refine photo.jpg logits.npy -o labels.png --preview preview.png
  pydcrf refine photo.jpg scribbles.png -o labels.png --ignore black
  pydcrf refine images/ masks/ -o refined/ --resume
  pydcrf refine images/ annotations.json -o refined.json""",
)
@click.argument("image", type=INPUT)
@click.argument("prediction", type=INPUT)
@click.option(
    "--out",
    "-o",
    required=True,
    metavar="OUT",
    help="The file or folder to write. Labels keep the prediction's palette, colours, ids and "
    "header.",
)
@click.option(
    "--output",
    type=click.Choice(["labels", "probs"]),
    help="What to write. Probabilities go to .npy, .npz, TIFF or a scan.  [default: labels, but "
    "probabilities if scores go to one .npy or .npz file]",
)
@parameter_options
@prediction_options
@click.option(
    "--preview",
    type=click.Path(path_type=Path),
    metavar="PNG",
    help="Also draw the image, before, after and what changed. For folders, a PNG shows the first "
    "pair, and a folder gets a picture of each.",
)
@classes_option
@click.option(
    "--image-list",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="JSON",
    help="For a bare list of COCO results: the COCO file that names their images.",
)
@click.option(
    "--resume",
    is_flag=True,
    help="Skip the outputs, and the tiles, that were made from the same files and settings.",
)
@jobs_option
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run on a Dask cluster, such as tcp://head:8786. Its workers must see the same paths.",
)
@click.option(
    "--tile",
    type=click.IntRange(1),
    metavar="PIXELS",
    help="Work on tiles with this side, for .npy, TIFF or Zarr files too large for memory.",
)
def refine(**arguments: Any) -> None:
    """Make PREDICTION follow the edges of IMAGE: two files, or two folders paired by name.

    IMAGE is a photograph, a TIFF, NIfTI, NRRD or MHA file, or a NumPy array. PREDICTION is labels,
    scribbles, a soft mask, or a network's scores at any resolution (.npy, .npz, float TIFF). It may
    also be a COCO file, with IMAGE as the folder of its images.
    """
    if arguments["prediction"].suffix.lower() == ".json":
        from pydcrf.cli.refine_coco import run_coco

        succeeded = run_coco(**arguments)
    elif arguments.pop("image_list"):
        raise click.UsageError("--image-list is for a .json file of COCO results; leave it out")
    else:
        from pydcrf.cli.refine_job import RefineJob

        succeeded = RefineJob(**arguments).run()
    if not succeeded:
        raise SystemExit(1)
