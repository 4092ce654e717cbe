"""What `tune` and `fit` gain on images that they never saw, and their time.

They get one half of a set, with default arguments. The figures are points over no CRF on the other
half, and each range is the 95% interval over those images.
"""

import time

import scored_sets as sets

import pydcrf

SETS = ("camvid", "camvid/espnet", "clothing", "flood")


def print_rows(name: str, step: int) -> None:
    given, unseen = sets.load(name, "choose", step), sets.load(name, "report", step)
    for method in None, pydcrf.tune, pydcrf.fit:
        started = time.perf_counter()
        params = method and method(given, progress=False)
        seconds = f"{time.perf_counter() - started:.0f}" if method else ""
        report = pydcrf.evaluate(unseen, params)
        ends = " to ".join(f"{end:+.1f}" for end in report.intervals.get("miou", ()))
        title = f"`{method.__name__}`" if method else "default"
        figures = sets.gains(report), ends, f"{report.gain('accuracy'):+.2f}"
        sets.print_row(name, f"{len(given)} / {len(unseen)}", title, *figures, seconds)


def main() -> None:
    step = sets.image_step(__doc__)
    titles = "mIoU / boundary", "range of mIoU", "accuracy", "seconds"
    sets.print_row("set", "given / scored", "setting", *titles, heading=True)
    for name in SETS:
        print_rows(name, step)


if __name__ == "__main__":
    main()
