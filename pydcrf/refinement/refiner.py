"""`refine`, and the `Refiner` that keeps an image's lattices between calls."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import real_array
from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Shape, without
from pydcrf._base.threads import thread_count
from pydcrf._engine import Grid, Kernel, check_size
from pydcrf.params import Params, as_params
from pydcrf.refinement.arguments import PREDICTION_KEYS, sorted_arguments
from pydcrf.refinement.axes import ChannelAxis, channel_axes, find_layout
from pydcrf.refinement.image import PreparedImage, TermName, as_mask, describe_image
from pydcrf.refinement.prediction import (
    Description,
    Prediction,
    describe_prediction,
    only_prediction,
)
from pydcrf.refinement.solve import Output, solve
from pydcrf.utils import in_colour


def refine(
    image: ArrayLike,
    *,
    probs: ArrayLike | None = None,
    logits: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    params: Params | str | None = None,
    output: Output = "labels",
    class_axis: int | None = None,
    channel_axis: ChannelAxis = "auto",
    extent: ArrayLike | None = None,
    align_corners: bool = False,
    confidence: float | None = None,
    ignore: int | None = None,
    num_labels: int | None = None,
    value_range: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """Make a segmentation follow the edges of its image.

    Parameters
    ----------
    image : (H, W), (H, W, C), (D, H, W) or (D, H, W, C)
        Grey, colour or any number of bands, of any real dtype.
    probs, logits : (L, h, w) or (L, d, h, w)
        Class scores at any resolution, which are upsampled linearly. A map with no class axis,
        or with one class, is the foreground of two classes.
    labels : (H, W) or (D, H, W)
        Class ids, or scribbles together with `ignore`. Give one of `probs`, `logits`, `labels`.
    params
        A `Params` or a name in `PRESETS`. None picks values that suit the input.
    output
        "labels" or "probs".
    class_axis
        Of the scores. Left out it is 0, and scores that look class-last get an error.
    channel_axis
        Of the image; None if it has none. By default a last axis of at most 4 holds channels,
        and otherwise the prediction's shape decides.
    extent : ((start, stop), ...)
        What the scores cover along each axis, in the image's pixels. It may reach beyond the
        image, as when that was padded to a square. By default it is the image.
    align_corners
        The upsampling convention, as in PyTorch.
    confidence, ignore, num_labels
        For hard labels: the probability of the given label (0.7), the id that means unknown, and
        the number of classes if they are to be 0..num_labels-1 rather than the ids present.
    value_range : (low, high)
        The image values that map to 0..255, the scale of `bilateral_srgb`. By default 0..1 or
        0..255 if the image plainly has that scale, and otherwise its 0.1 and 99.9 percentiles.
        It may be one pair for each channel.
    spacing
        The size of a voxel along each axis, in array order. Spatial widths are in its units.
    mask : (H, W) or (D, H, W)
        Only its true points take part; the others come back as they went in.
    threads
        By default the cores that this process may use.

    Returns
    -------
    numpy.ndarray
        Labels of the image's spatial shape, in the smallest unsigned dtype that fits; hard
        labels keep their ids and dtype. Or float32 probabilities at the image's resolution, with
        the class axis as in the input.

    Examples
    --------
    >>> image = np.repeat([[0, 0, 0, 0, 255, 255, 255, 255]], 8, axis=0)
    >>> refine(image, probs=[[0.1, 0.6, 0.9]])[0]
    array([0, 0, 0, 0, 1, 1, 1, 1], dtype=uint8)
    """
    refiner = _BorrowingRefiner(
        image,
        params,
        channel_axis=channel_axis,
        value_range=value_range,
        spacing=spacing,
        mask=mask,
        threads=threads,
    )
    return refiner.refine(
        probs=probs,
        logits=logits,
        labels=labels,
        output=output,
        class_axis=class_axis,
        extent=extent,
        align_corners=align_corners,
        confidence=confidence,
        ignore=ignore,
        num_labels=num_labels,
    )


class Refiner:
    """Refines any number of predictions for one image, and builds its lattices only once.

    The arguments are those of `refine`. It keeps a copy of the image, and the four lattices
    that it used last. Threads may share it. It pickles, without the lattices.
    """

    _copies_image = True

    def __init__(
        self,
        image: ArrayLike,
        params: Params | str | None = None,
        *,
        channel_axis: ChannelAxis = "auto",
        value_range: ArrayLike | None = None,
        spacing: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        threads: int | None = None,
    ) -> None:
        self.params = as_params(params)
        self.threads = None if threads is None else thread_count(threads)
        self._pixels = real_array(in_colour(image), "image")
        self._channel_axis = channel_axis
        self._value_range = value_range
        self._spacing = spacing
        self.mask = None if mask is None else as_mask(real_array(mask, "mask"))
        self._image: PreparedImage | None = None
        if self._copies_image:
            self._pixels = self._pixels.copy()
        self._candidates = channel_axes(self._pixels.shape, channel_axis)
        if self.mask is not None:
            fitting = [
                a for a in self._candidates if without(self._pixels.shape, a) == self.mask.shape
            ]
            self._candidates = fitting or self._candidates
        if len(self._candidates) == 1:
            self._prepared()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_image": None}

    def _prepared(self) -> PreparedImage:
        """The image. If its axes are open, the first prediction settles them."""
        if self._image is None:
            pixels, mask, (axis, *others) = self._pixels, self.mask, self._candidates
            if others:
                raise InputError(
                    f"the shape of image, {pixels.shape}, does not show which axis holds channels",
                    Fix("channel_axis"),
                )
            check_size(pixels.size // (1 if axis is None else pixels.shape[axis]))
            form = describe_image(pixels, axis, self._value_range, self._spacing, mask)
            self._image = PreparedImage(pixels, form, mask, self.threads)
        return self._image

    def refine(
        self, *, output: Output = "labels", params: Params | str | None = None, **prediction: Any
    ) -> NDArray[Any]:
        """Refine one prediction, given by the arguments of `pydcrf.refine` (see `prepare`).

        `params` replaces this refiner's own for one call. Other weights, compatibilities or
        iterations need no new lattice; other widths do.
        """
        for key in prediction:
            if key not in PREDICTION_KEYS:
                valid = ", ".join([*PREDICTION_KEYS, "output", "params"])
                raise TypeError(f"Refiner.refine takes {valid}, not {key!r}")
        return self.run(self.prepare(params=params, **prediction), params, output)

    def prepare(
        self,
        *,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        class_axis: int | None = None,
        extent: ArrayLike | None = None,
        align_corners: bool = False,
        confidence: float | None = None,
        ignore: int | None = None,
        num_labels: int | None = None,
        params: Params | str | None = None,
    ) -> Prediction:
        """Check and convert a prediction once, to `run` it under many parameters.

        The result borrows the array, which must not change while it is in use.
        """
        kind, values = only_prediction(
            {"probs": probs, "logits": logits, "labels": labels}, real_array
        )
        given = Description(class_axis, extent, align_corners, confidence, ignore, num_labels)
        known = given.known(self._channel_axis, self._spacing)
        if len(self._candidates) == 1:
            known = replace(known, channel_axis=self._candidates[0])
        layout = find_layout(self._pixels, values, kind, known)
        self._candidates = [layout.channel_axis]
        image, params = self._prepared(), as_params(params) or self.params
        values, form = describe_prediction(kind, values, layout, image.mask, params, given)
        return Prediction(image, form, values, form.positions(image.form.shape), kind)

    def run(
        self, prediction: Prediction, params: Params | str | None = None, output: Output = "labels"
    ) -> NDArray[Any]:
        """Refine a prediction that this refiner's `prepare` returned."""
        if prediction.scores.grid is not self.grid:
            raise ValueError("prediction was prepared by another Refiner; prepare it with this one")
        return solve(self._prepared(), prediction, as_params(params) or self.params, output)

    @classmethod
    def from_sample(
        cls,
        sample: Mapping[str, Any],
        params: Params | str | None = None,
        threads: int | None = None,
    ) -> tuple[Self, Prediction]:
        """The refiner and prepared prediction for a dict of `refine`'s input arguments."""
        image, image_arguments, prediction = sorted_arguments(sample)
        refiner = cls(image, params, threads=threads, **image_arguments)
        return refiner, refiner.prepare(**prediction)

    @property
    def grid(self) -> Grid:
        """The image's points, as the engine knows them."""
        return self._prepared().grid

    @property
    def shape(self) -> Shape:
        """The image's spatial shape."""
        return self.grid.shape

    def kernel(self, term: TermName, params: Params) -> Kernel:
        """The lattice of the "gaussian" or "bilateral" term under `params`."""
        return self._prepared().kernel(term, params)


class _BorrowingRefiner(Refiner):
    """Lives for one call, during which the image cannot change, so it reads it in place."""

    _copies_image = False
