"""Refining from files to a file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydcrf.io.formats import ARRAY, FilePath, check_writable, suffix_of
from pydcrf.io.pair import Pair
from pydcrf.io.reading import Options, Reading
from pydcrf.params import Params
from pydcrf.refinement import Refiner

_NO_CRF = Params(iterations=0, gaussian_weight=0, bilateral_weight=0)


class Outcome(NamedTuple):
    """What refining a file did."""

    points: int
    changed: int  # points whose label is not the prediction's
    unknown: int  # points that the prediction left unknown; they count as changed
    reading: Reading


def refine_file(
    image: FilePath,
    prediction: FilePath,
    out: FilePath,
    params: Params | str | None = None,
    *,
    options: Options | Reading | None = None,
    preview: FilePath | None = None,
    threads: int | None = None,
) -> Outcome:
    """Refine a prediction file along the edges of its image, as `pydcrf refine` does.

    Parameters
    ----------
    image, prediction
        The files to read.
    out
        The file to write, in the prediction's own form. Scores give labels with a palette, or
        probabilities if it ends in `.npy` or `.npz`. It appears whole or not at all.
    params, threads
        As in `pydcrf.refine`.
    options
        What is known about the files, or the `Reading` that `survey` took of their folder.
    preview
        A PNG or JPEG file for a picture of the image, before, after and what changed.
    """
    check_outputs(out, preview, [image, prediction])
    pair = Pair(image, prediction, options)
    pair.reading.check_label_options()
    refiner, prepared = Refiner.from_sample(pair.sample, params, threads)
    if pair.labels is None and suffix_of(out) in ARRAY:
        result = refiner.run(prepared, output="probs")
        after = _best_classes(result, pair.layout.class_axis)
    else:
        result = after = refiner.run(prepared)
    pair.write(out, result)
    before = refiner.run(prepared, _NO_CRF) if pair.labels is None else pair.sample["labels"]
    if preview is not None:
        from pydcrf.io.preview import draw_pair, save_picture

        save_picture(preview, draw_pair(pair, before, after))
    ignore = pair.sample.get("ignore")
    unknown = 0 if ignore is None else np.count_nonzero(before == ignore)
    return Outcome(after.size, int(np.count_nonzero(before != after)), int(unknown), pair.reading)


def _best_classes(probs: NDArray[Any], class_axis: int | None) -> NDArray[Any]:
    if class_axis is not None and probs.shape[class_axis] > 1:
        return probs.argmax(class_axis)
    foreground = probs if class_axis is None else probs.squeeze(class_axis)
    return (foreground > 0.5).view(np.uint8)


def check_outputs(out: FilePath, preview: FilePath | None, inputs: Iterable[FilePath]) -> None:
    """Refuse, before any work, outputs that would be lossy or would replace another file."""
    check_writable(out)
    if preview is None:
        refuse_overwriting([out], inputs)
        return
    if suffix_of(preview) not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"cannot write the preview to {preview}; end its name in .png")
    if Path(preview).resolve() == Path(out).resolve():
        raise ValueError(f"the preview and the output are both {out}; give them different names")
    refuse_overwriting([out, preview], inputs)


def refuse_overwriting(outputs: Iterable[FilePath], inputs: Iterable[FilePath]) -> None:
    """Refuse an output that is one of the inputs, under any name or link."""
    existing = {_identity(path): path for path in outputs if Path(path).exists()}
    for path in inputs if existing else ():
        if Path(path).exists() and _identity(path) in existing:
            raise ValueError(
                f"the output {existing[_identity(path)]} is also an input; write to another place"
            )


def _identity(path: FilePath) -> object:
    status = Path(path).stat()
    # Some network file systems number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else Path(path).resolve()
