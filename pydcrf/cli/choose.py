"""`pydcrf evaluate`, `tune` and `fit`: measure and choose parameters on labelled images."""

import json
import tempfile
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pydcrf._base.atomic import atomic_path, refuse_overwriting, refuse_read_only
from pydcrf._base.progress import progress_bar
from pydcrf.cli.messages import say
from pydcrf.cli.options import (
    INPUT,
    Command,
    classes_option,
    jobs_option,
    parameter_options,
    prediction_options,
)
from pydcrf.params import Params
from pydcrf.tuning.metrics import METRIC_TITLES

if TYPE_CHECKING:
    from pydcrf.tuning.files import Samples

_FILES = """IMAGES, PREDICTIONS and TRUTH are three files, or three folders paired by name. TRUTH \
holds class ids or colours; its void label, 255 or the one given by --ignore, is not scored."""


def _labelled_files(command: Command) -> Command:
    """Add the three inputs and the flags for reading them. `command` gets `samples`, `threads`."""

    @wraps(command)
    def with_samples(*, jobs: int | None, options: Any, **arguments: Any) -> None:
        from pydcrf.cli.samples import load_samples

        images, predictions, truth = map(arguments.pop, ("images", "predictions", "truth"))
        samples, problems = load_samples(images, predictions, truth, options)
        command(samples=samples, threads=jobs, **arguments)
        if problems:
            raise SystemExit(1)

    decorated = prediction_options(jobs_option(with_samples))
    for name in ("truth", "predictions", "images"):
        decorated = click.argument(name, type=INPUT)(decorated)
    return decorated


_out_option = click.option(
    "--out",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The JSON file to write, for --params.",
)
_time_budget_option = click.option(
    "--time-budget",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop early after about this long, with the best so far.",
)
_held_out_option = click.option(
    "--held-out",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="SHARE",
    help="The share of the images to keep apart, to check the result.  [default: 0.25]",
)
_seed_option = click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    help="Decides the split.  [default: 0]",
)


def _check_writable(out: Path) -> None:
    """Refuse before the long part, rather than lose its result or replace an input."""
    if out.exists() and out.suffix.lower() != ".json":
        raise click.UsageError(f"{out} exists and is not a .json file; give another name to -o")
    refuse_read_only(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()


@click.command(short_help="Score predictions before and after the CRF.", epilog=_FILES)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures from 0 to 1.")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write the report, as .md, .csv or .json.",
)
@classes_option
@click.option(
    "--preview",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Draw each image before and after, with its truth, into this folder.",
)
@parameter_options
@_labelled_files
def evaluate(
    samples: "Samples",
    params: Params,
    as_json: bool,
    out: Path | None,
    classes: Path | None,
    preview: Path | None,
    threads: int | None,
) -> None:
    """Print IoU, Dice, accuracy and two figures for boundaries, for each class."""
    from pydcrf.tuning import evaluation

    if out is not None:
        if out.suffix.lower() not in (".md", ".csv", ".json"):
            raise click.UsageError(
                f"cannot write the report to {out}; end it in .md, .csv or .json"
            )
        given = click.get_current_context().params
        refuse_overwriting([out], filter(None, (classes, given["params_file"])))
        refuse_read_only(out)
    if classes is not None:
        samples.name_classes(classes)
    show = None if preview is None else samples.previewer(preview)
    with progress_bar(samples, "image", True, desc="Scoring") as counted:
        report = evaluation.evaluate(counted, params, threads=threads, show=show)
    names = {label: samples.class_name(label) for label in report.before.per_class}
    document = json.dumps(report.to_dict(names), indent=2)
    say(document if as_json else report.table(names))
    if out is not None:
        write = {".md": report.to_markdown, ".csv": report.to_csv}.get(out.suffix.lower())
        with atomic_path(out) as temporary:
            temporary.write_text(write(names) if write else document, "utf-8", "backslashreplace")


@click.command(short_help="Search for the best widths, weights and iterations.", epilog=_FILES)
@_out_option
@click.option(
    "--metric",
    type=click.Choice(["both", *METRIC_TITLES]),
    help="The figure to raise; both counts mIoU and boundary accuracy.  [default: both]",
)
@click.option(
    "--trials",
    type=click.IntRange(1),
    metavar="N",
    help="How many settings to try.  [default: 60]",
)
@_time_budget_option
@_held_out_option
@_seed_option
@_labelled_files
def tune(samples: "Samples", out: Path, **arguments: Any) -> None:
    """Search for the widths, weights and iterations that score best on labelled images.

    It starts from the default, and returns that if nothing is better on the held-out images.
    """
    from pydcrf import tuning

    _check_writable(out)
    tuning.tune(samples, **_given(arguments)).save(out)
    say(f"Wrote {out}.")


@click.command(short_help="Learn class biases, weights and widths.", epilog=_FILES)
@_out_option
@click.option(
    "--compat",
    type=click.Choice(["potts", "diagonal", "matrix"]),
    help="What to learn for each term: one weight, one per label, or one per pair of labels.  "
    "[default: as much as the images support]",
)
@click.option(
    "--loss",
    type=click.Choice(["both", "iou", "likelihood", "hamming"]),
    help="What to optimise: soft mIoU with boundary accuracy, soft mIoU alone, log-likelihood, or "
    "soft accuracy.  [default: both]",
)
@click.option(
    "--balance",
    type=click.FloatRange(0, 1),
    metavar="B",
    help="For the last two losses: at 0 all pixels count equally, and at 1 all classes do.  "
    "[default: 0.5]",
)
@click.option(
    "--regularization",
    type=click.FloatRange(0),
    metavar="R",
    help="How strongly to stay near the starting values. Raise it if the gain is lost on other "
    "images.  [default: as in pydcrf.fit]",
)
@click.option(
    "--passes",
    type=click.IntRange(1),
    metavar="N",
    help="The most times to go over the images in each stage.  [default: as in pydcrf.fit]",
)
@_time_budget_option
@_held_out_option
@_seed_option
@parameter_options
@_labelled_files
def fit(samples: "Samples", out: Path, **arguments: Any) -> None:
    """Learn a bias for each class, a temperature, the weights and the widths from labelled images.

    It starts from the default, or from the setting given, and returns that if nothing is better on
    the held-out images.
    """
    from pydcrf import learning

    _check_writable(out)
    params = learning.fit(samples, **_given(arguments))
    params.save(out)
    say(f"Wrote {out}.")


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given. The library has the defaults of the others."""
    return {name: value for name, value in arguments.items() if value is not None}
