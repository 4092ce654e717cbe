"""An image file and its prediction file, read into the arguments of `refine`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.io.colours import grey_plane
from pydcrf.io.evidence import examine
from pydcrf.io.formats import ARRAY, FilePath, read_raster, suffix_of, write_raster
from pydcrf.io.formats.nifti import check_same_orientation
from pydcrf.io.formats.raster import Raster
from pydcrf.io.images import read_guide
from pydcrf.io.labels import LabelMap, paint_classes
from pydcrf.io.layout import Layout, find_layout, plane_shape
from pydcrf.io.reading import Options, Reading, decide


class Pair:
    """An image and its prediction, read from disk.

    Parameters
    ----------
    image, prediction
        Paths.
    options
        What is known about the files, or the `Reading` that `survey` took of their folder.

    Attributes
    ----------
    sample : dict
        The arguments for `pydcrf.refine`.
    reading : Reading
        How the prediction was read.

    Examples
    --------
    >>> pair = Pair("photo.jpg", "mask.png", Options(ignore="black"))  # doctest: +SKIP
    >>> pair.write("refined.png", pydcrf.refine(**pair.sample))  # doctest: +SKIP
    """

    def __init__(
        self, image: FilePath, prediction: FilePath, options: Options | Reading | None = None
    ) -> None:
        self._image = read_guide(image)
        raster = read_raster(prediction, "prediction")
        check_same_orientation(self._image, raster)
        reading = _settle(raster, options or Options())
        self.layout = find_layout(self._image, plane_shape(raster), reading)
        volume = len(self.layout.image_shape) == 3
        self.reading = replace(reading, class_axis=self.layout.class_axis, volume=volume)
        self._prediction = raster
        self.labels: LabelMap | None = None
        if reading.kind == "labels":
            self.labels = LabelMap(raster, reading.ignore, reading.coloured)
        self.sample = {**self._image_arguments(), **self._prediction_arguments(raster)}

    def _image_arguments(self) -> dict[str, Any]:
        return {
            "image": self._image.pixels,
            "channel_axis": self.layout.channel_axis,
            "value_range": self.reading.options.value_range,
            "spacing": self._image.spacing,
        }

    def _prediction_arguments(self, raster: Raster) -> dict[str, Any]:
        options, shape = self.reading.options, self.layout.shape
        if self.labels is None:
            return {
                self.reading.kind: score_values(raster, self.reading).reshape(shape),
                "class_axis": self.layout.class_axis,
                "align_corners": options.align_corners,
            }
        given = {} if options.confidence is None else {"confidence": options.confidence}
        return {"labels": self.labels.ids.reshape(shape), "ignore": self.labels.unknown, **given}

    def write(self, path: FilePath, result: NDArray[Any]) -> None:
        """Save what `refine` returned for this pair, in the prediction's own form.

        Labels from scores get a palette, and those from a soft mask are 0 and 255.
        """
        if self.labels is not None and result.shape == self.layout.image_shape:
            raster = self.labels.painted(result)
        elif result.dtype.kind != "f":
            raster = paint_classes(result, self._image, self.reading.soft_mask)
        elif suffix_of(path) in ARRAY:
            raster = Raster(result, header="probs")
        else:
            raise ValueError(f"cannot write probabilities to {path}; end its name in .npy")
        if suffix_of(path) not in ARRAY:
            raster = placed(raster, self._image, self._prediction, self.layout)
        write_raster(path, raster)


def placed(result: Raster, image: Raster, prediction: Raster, layout: Layout) -> Raster:
    """`result` with the header and spacing of either file, if it has none of its own."""
    on_the_points = layout.grid == layout.image_shape
    for source in (result, image, *[prediction] * on_the_points):
        if source.header is not None and not source.bare:
            return replace(result, header=source.header, spacing=source.spacing)
    return result


def _settle(raster: Raster, options: Options | Reading) -> Reading:
    """The reading to take, checked against this file."""
    is_float = raster.pixels.dtype.kind == "f"
    if isinstance(options, Reading) and options.kind != "labels" and is_float:
        return options  # `refine` refuses logits as probabilities, and the reverse.
    found = examine(raster)
    reading = options if isinstance(options, Reading) else decide([found], options)
    reading.check_fits(found)
    return reading


def score_values(raster: Raster, reading: Reading) -> NDArray[Any]:
    """A raster's scores. A picture's grey levels become probabilities from 0 to 1."""
    if raster.bare or raster.pixels.dtype not in (np.uint8, np.uint16):
        return raster.pixels
    greys = grey_plane(raster)
    if greys is None:
        raise ValueError("it holds colour labels, not scores; leave out --kind")
    if reading.kind == "logits" or reading.greatest_id == 1:
        return greys
    return np.divide(greys, np.iinfo(greys.dtype).max, dtype=np.float32)


def read_sample(
    image: FilePath, prediction: FilePath, options: Options | Reading | None = None
) -> dict[str, Any]:
    """The arguments of `pydcrf.refine` for an image file and its prediction file."""
    return Pair(image, prediction, options).sample
