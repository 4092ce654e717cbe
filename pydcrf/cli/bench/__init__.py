"""`pydcrf bench`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pydcrf.cli.options import INPUT, prediction_options

if TYPE_CHECKING:
    from pydcrf.io import Options


@click.command()
@click.argument("image", type=INPUT, required=False)
@click.argument("prediction", type=INPUT, required=False)
@prediction_options
def bench(image: Path | None, prediction: Path | None, options: "Options") -> None:
    """Measure this machine's speed, beside pydensecrf if that is installed.

    It runs two common settings on IMAGE, an 8-bit photograph, and its PREDICTION, or else on the
    demo's photographs. It prints times, peak memory, and how closely the answers agree.
    """
    from pydcrf.cli.bench.cases import demo_scenes, scene_cases, scene_of
    from pydcrf.cli.bench.report import default_builds, report
    from pydcrf.io import read_sample

    if image is None:
        cases = scene_cases("demo", demo_scenes)
    elif prediction is None:
        raise click.UsageError("give both IMAGE and PREDICTION, or neither")
    else:
        scene = scene_of(read_sample(image, prediction, options))
        cases = scene_cases(Path(image).name, lambda: [scene] * 3)
    report(cases, default_builds(), click.echo)
