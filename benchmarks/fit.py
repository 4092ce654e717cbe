"""What `fit` gains on images that it never saw, as mIoU / boundary accuracy, and its time.

It learns from one half of the images, at every `stride`th pixel. The figures are points over no
CRF on the other half, at full size. The last row takes far longer than the others.
"""

import time

import scored_sets as sets

import pydcrf

# The first two check the target, a gain of 1.5 mIoU on each set.
ROWS = [("camvid", 1), ("clothing", 3), ("clothing", 1)]


def thinned(sample: sets.Sample, stride: int) -> sets.Sample:
    """Every `stride`th pixel. With `spacing`, widths stay in the pixels of the whole image."""
    every = (slice(stride // 2, None, stride),) * 2
    image, truth = sample["image"][every], sample["truth"][every]
    return {**sample, "image": image, "truth": truth, "spacing": stride}


def print_result(name: str, stride: int, step: int) -> None:
    given, unseen = sets.load(name, "choose", step), sets.load(name, "report", step)
    started = time.perf_counter()
    params = pydcrf.fit([thinned(sample, stride) for sample in given], progress=False)
    seconds = time.perf_counter() - started
    default, fitted = (pydcrf.evaluate(unseen, setting) for setting in (None, params))
    sizes, accuracy = f"{len(given)} / {len(unseen)}", f"{fitted.gain('accuracy'):+.2f}"
    gains = sets.gains(default), sets.gains(fitted)
    sets.print_row(name, stride, sizes, *gains, accuracy, f"{seconds:.0f}")


def main() -> None:
    step = sets.image_step(__doc__)
    titles = "set", "stride", "given / scored", "default", "fitted", "its accuracy", "seconds"
    sets.print_row(*titles, heading=True)
    for name, stride in ROWS:
        print_result(name, stride if step == 1 else 4 * stride, step)


if __name__ == "__main__":
    main()
