"""The work of `pydcrf refine` on a COCO file."""

import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from pydcrf import cluster
from pydcrf.cli.messages import describe, flag, say
from pydcrf.io import Options, refine_coco
from pydcrf.params import Params


def run_coco(
    image: Path,
    prediction: Path,
    out: str,
    params: Params,
    options: Options,
    image_list: Path | None,
    jobs: int | None,
    scheduler: str | None,
    **others: Any,
) -> bool:
    """Do the work and print its summary. Returns whether every mask was refined."""
    for name, value in others.items():
        if value and (name, value) != ("output", "labels"):
            raise click.UsageError(f"{flag(name)} does not apply to a COCO file; leave it out")
    start = time.monotonic()
    with nullcontext() if scheduler is None else cluster.connect(scheduler) as executor:
        masks, changed, emptied, problems = refine_coco(
            *(image, prediction, out, params),
            image_list=image_list,
            options=options,
            executor=executor,
            jobs=jobs or cluster.capacity(),
        )
    for name, error in problems:
        say(f"Left as it was: {name}: {describe(error)}", problem=True)
    kept = f", {emptied:,} kept since nothing would be left" * bool(emptied)
    say(
        f"{masks:,} mask{'s' * (masks != 1)} done, {changed:,} changed{kept}, "
        f"{len(problems):,} failed ({time.monotonic() - start:.1f} s)."
    )
    return not problems
