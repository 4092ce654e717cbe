"""What `tune` gains on images that it never saw, as mIoU / boundary accuracy, and its time.

It is given one half of the images. The figures are points over no CRF on the other half.
"""

import time
from dataclasses import astuple

import scored_sets as sets

import pydcrf


def main() -> None:
    step = sets.image_step(__doc__)
    sets.print_row("set", "given / scored", "default", "tuned", "seconds", "result", heading=True)
    for name in ("camvid", "clothing"):
        given, unseen = sets.load(name, "choose", step), sets.load(name, "report", step)
        started = time.perf_counter()
        params = pydcrf.tune(given, progress=False)
        seconds = time.perf_counter() - started
        gains = (sets.gains(pydcrf.evaluate(unseen, setting)) for setting in (None, params))
        numbers = [f"{value:g}" for value in astuple(params)[:6]]
        result = "the default" if params.adaptive else "{}; {}, {}; {}, {}, {}".format(*numbers)
        sets.print_row(name, f"{len(given)} / {len(unseen)}", *gains, f"{seconds:.0f}", result)


if __name__ == "__main__":
    main()
