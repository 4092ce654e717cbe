"""What the default and the presets gain over no CRF, as mIoU / boundary accuracy in points.

The default was chosen on one half of the images. These figures are from the other half.
"""

from collections.abc import Callable

import scored_sets as sets

import pydcrf

INPUTS: dict[str, Callable[[sets.Sample], sets.Sample]] = {
    "hard labels": sets.hard,
    "binary mask": sets.binary_mask,
    "foreground map": sets.foreground_map,
    "scores, twice the resolution": lambda sample: sets.resized(sample, 2),
    "hard labels, twice the resolution": lambda sample: sets.hard(sets.resized(sample, 2)),
    "scores, half the resolution": lambda sample: sets.resized(sample, 0.5),
    "scores, grey image": sets.grey,
    "scribbles, over the nearest stroke": sets.scribbles,
}


def main() -> None:
    step = sets.image_step(__doc__)
    data = {name: sets.load(name, "report", step) for name in sets.SETS}
    titles = [f"{name} ({len(samples)} images)" for name, samples in data.items()]

    sets.print_row("setting", *titles, heading=True)
    defaults = [pydcrf.evaluate(samples) for samples in data.values()]
    plain = [report.before for report in defaults]
    levels = (f"{100 * row.miou:.2f} / {100 * row.boundary_accuracy:.2f}" for row in plain)
    sets.print_row("no CRF", *levels)
    sets.print_row("**default**", *map(sets.gains, defaults))
    for name, params in {"Params()": pydcrf.Params(), **pydcrf.PRESETS}.items():
        reports = (pydcrf.evaluate(samples, params) for samples in data.values())
        sets.print_row(f"`{name}`", *map(sets.gains, reports))

    print()
    sets.print_row("input, under the default", *titles, heading=True)
    for name, convert in INPUTS.items():
        reports = (pydcrf.evaluate(map(convert, samples)) for samples in data.values())
        sets.print_row(name, *map(sets.gains, reports))


if __name__ == "__main__":
    main()
