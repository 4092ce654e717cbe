"""`refine`, and the `Refiner` that keeps an image's lattices between calls."""

from __future__ import annotations  # `help` would spell out NumPy's types.

from collections.abc import Mapping
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from pydcrf._base.checks import real_array
from pydcrf._base.errors import Fix, InputError
from pydcrf._base.lazy import Shape, without
from pydcrf._engine import check_size
from pydcrf._engine.threads import thread_count
from pydcrf.inputs.arguments import PREDICTION_KEYS, sorted_arguments
from pydcrf.inputs.axes import ChannelAxis, Held, Layout, channel_axes, find_layout
from pydcrf.inputs.image import as_mask, describe_image
from pydcrf.inputs.placement import ExtentName
from pydcrf.inputs.prediction import Description, describe_prediction, only_prediction
from pydcrf.params import FIELDS, Params, ParamsLike, as_params
from pydcrf.refinement.lattices import PreparedImage
from pydcrf.refinement.planner import WholePrediction
from pydcrf.refinement.solve import Output, solve
from pydcrf.utils import in_colour


def refine(
    image: ArrayLike,
    *,
    probs: ArrayLike | None = None,
    logits: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    params: ParamsLike = None,
    strength: float | None = None,
    output: Output = "labels",
    class_axis: int | None = None,
    channel_axis: ChannelAxis = "auto",
    extent: ArrayLike | ExtentName | None = None,
    align_corners: bool = False,
    confidence: float | None = None,
    ignore: int | None = None,
    num_labels: int | None = None,
    value_range: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    threads: int | None = None,
    **changes: Any,
) -> NDArray[Any]:
    """Make a segmentation follow the edges of its image.

    It runs mean-field inference in a dense conditional random field [1]_.

    Parameters
    ----------
    image : array of shape (H, W), (H, W, C), (D, H, W) or (D, H, W, C)
        Grey, colour or any number of bands, of any real dtype.
    probs, logits : array of shape (L, h, w) or (L, d, h, w), optional
        Class scores at any resolution, which are upsampled linearly. A map with no class axis,
        or with one class, is the foreground of two classes.
    labels : array of shape (h, w) or (d, h, w), optional
        Class ids at any resolution, or scribbles together with `ignore`. Give one of `probs`,
        `logits` and `labels`.
    params : Params, str or path, optional
        The setting, a name in `PRESETS` or a saved file. By default, `DEFAULT`.
    strength : float, default 1
        How far and how firmly the default may move edges. 0 returns the prediction, and 2 to 3
        suit activation maps, masks of patches and rough polygons.
    output : {"labels", "probs"}, default "labels"
        What to return.
    class_axis : int, optional
        Of the scores. Left out it is 0, and scores that may be class-last get an error.
    channel_axis : int, None or "auto", default "auto"
        Of the image; None if it has none. By default a last axis of at most 4 holds channels,
        and otherwise the prediction's shape decides.
    extent : {"image", "pad", "letterbox"} or sequence of (start, stop), optional
        What the prediction covers: by default the image; the image padded to the prediction's
        proportions at the right or bottom, or on both sides; or these pixels along each axis.
    align_corners : bool, default False
        The upsampling convention, as in PyTorch. False matches `cv2.resize`.
    confidence : float, default 0.7
        For hard labels: the probability of the given label, above 1 / L and at most 1.
    ignore : int, optional
        For hard labels: the id that means unknown.
    num_labels : int, optional
        For hard labels: makes the classes 0 to `num_labels` - 1, rather than the ids present.
    value_range : (low, high), optional
        The image values that map to 0..255, or one such pair for each channel. By default 0..1 or
        0..255 if the image plainly has that scale, and otherwise its 0.1 and 99.9 percentiles.
    spacing : sequence of float, optional
        The size of a voxel along each axis, in array order. Spatial widths are in its units.
    mask : array of shape (H, W) or (D, H, W), optional
        Only its nonzero pixels or voxels take part. The others come back as they went in, and
        the image may hold NaN there.
    threads : int, optional
        By default the cores that this process may use. It never changes the result.
    **changes
        Any field of `Params`, such as `iterations=3`. It changes that one value of the setting,
        in pixels or logits.

    Returns
    -------
    numpy.ndarray
        Labels of the image's spatial shape, in the smallest unsigned dtype that fits; hard
        labels keep their ids and dtype. Or float32 probabilities at the image's resolution, with
        the class axis as in the input.

    References
    ----------
    .. [1] P. Krähenbühl and V. Koltun, "Efficient Inference in Fully Connected CRFs with Gaussian
       Edge Potentials", NIPS 2011.

    Examples
    --------
    >>> image = np.repeat([[0] * 13 + [255] * 19], 32, axis=0)
    >>> pydcrf.refine(image, probs=[[0.2, 0.8]])[0, 10:18]
    array([0, 0, 0, 1, 1, 1, 1, 1], dtype=uint8)
    """
    refiner = BorrowingRefiner(
        image,
        params,
        channel_axis=channel_axis,
        value_range=value_range,
        spacing=spacing,
        mask=mask,
        threads=threads,
        **changes,
        **({} if strength is None else {"strength": strength}),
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


def default_params(image: ArrayLike, **inputs: Any) -> Params:
    """The setting that `refine` would use for this input, in pixels and logits.

    Parameters
    ----------
    image : array
        As for `refine`.
    **inputs
        The prediction, and any other arguments of `refine` but `output`.

    Returns
    -------
    Params

    Examples
    --------
    >>> image, logits = np.zeros((480, 640, 3)), np.linspace(-4, 4, 12).reshape(3, 4)
    >>> small, large = (pydcrf.default_params(image[::n, ::n], logits=logits) for n in (2, 1))
    >>> round(large.spread / small.spread)
    2
    """
    changes = {key: inputs.pop(key) for key in FIELDS if key in inputs}
    params, threads = as_params(inputs.pop("params", None), **changes), inputs.pop("threads", None)
    _, prediction = BorrowingRefiner.from_sample({"image": image, **inputs}, params, threads)
    return prediction.planner.settled(params)


class Refiner:
    """Refines any number of predictions for one image. Under a preset, they share lattices.

    It keeps a copy of the image, and the six lattices that it used last. Threads may share it. It
    pickles, without the lattices.

    Parameters
    ----------
    image, params, channel_axis, value_range, spacing, mask, threads, **changes
        As for `refine`.

    Examples
    --------
    >>> refiner = pydcrf.Refiner(np.repeat([[0] * 13 + [255] * 19], 32, axis=0))
    >>> refiner.refine(probs=[[0.2, 0.8]])[0, 10:18]
    array([0, 0, 0, 1, 1, 1, 1, 1], dtype=uint8)
    >>> refiner.refine(probs=[[0.2, 0.8]], strength=0)[0, 10:18]
    array([0, 0, 0, 0, 0, 0, 1, 1], dtype=uint8)
    """

    _copies_image = True

    def __init__(
        self,
        image: ArrayLike,
        params: ParamsLike = None,
        *,
        channel_axis: ChannelAxis = "auto",
        value_range: ArrayLike | None = None,
        spacing: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        threads: int | None = None,
        **changes: Any,
    ) -> None:
        self.params = as_params(params, **changes)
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
        self, *, output: Output = "labels", params: ParamsLike = None, **prediction: Any
    ) -> NDArray[Any]:
        """Refine one prediction, given by the arguments of `pydcrf.refine` (see `prepare`).

        `params` replaces this refiner's own for one call, and a field of `Params` changes one
        value. Other weights, compatibilities or iterations need no new lattice; other widths do.
        """
        changes = {key: prediction.pop(key) for key in list(prediction) if key in FIELDS}
        for key in prediction:
            if key not in PREDICTION_KEYS:
                valid = ", ".join([*PREDICTION_KEYS, "output", "params"])
                raise TypeError(
                    f"Refiner.refine takes {valid} and the fields of Params, not {key!r}"
                )
        setting = self._setting(params, **changes)
        ready = self.prepare(params=setting, **prediction)
        return solve(ready.image, ready, ready.planner.plan(setting), output)

    def _setting(self, params: ParamsLike, **changes: Any) -> Params:
        return as_params(self.params if params is None else params, **changes)

    def prepare(
        self,
        *,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        class_axis: int | None = None,
        extent: ArrayLike | ExtentName | None = None,
        align_corners: bool = False,
        confidence: float | None = None,
        ignore: int | None = None,
        num_labels: int | None = None,
        params: ParamsLike = None,
    ) -> WholePrediction:
        """Check a prediction once, to `run` it under many parameters.

        The result borrows the array, which must not change while it is in use.
        """
        kind, values = only_prediction(
            {"probs": probs, "logits": logits, "labels": labels}, real_array
        )
        given = Description(class_axis, extent, align_corners, confidence, ignore, num_labels)
        layout = self.lay_out(values, kind, class_axis, extent)
        image = self._prepared()
        values, form = describe_prediction(
            kind, values, layout, image.mask, self._setting(params), given
        )
        return WholePrediction(image, form, values)

    def lay_out(
        self, values: Any, kind: Held, class_axis: int | None, extent: Any, name: str = ""
    ) -> Layout:
        """How a prediction lies on the image. The first one settles the image's own axes."""
        known = Description(class_axis, extent).known(self._channel_axis, self._spacing)
        if len(self._candidates) == 1:
            known = known._replace(channel_axis=self._candidates[0])
        layout = find_layout(self._pixels, values, kind, known, name)
        self._candidates = [layout.channel_axis]
        return layout

    def run(
        self, prediction: WholePrediction, params: ParamsLike = None, output: Output = "labels"
    ) -> NDArray[Any]:
        """Refine a prediction that this refiner's `prepare` returned."""
        if prediction.image is not self._prepared():
            raise ValueError("prediction was prepared by another Refiner; prepare it with this one")
        return solve(
            prediction.image, prediction, prediction.planner.plan(self._setting(params)), output
        )

    @classmethod
    def from_sample(
        cls,
        sample: Mapping[str, Any],
        params: ParamsLike = None,
        threads: int | None = None,
    ) -> tuple[Self, WholePrediction]:
        """The refiner and prepared prediction for a dict of `refine`'s input arguments."""
        image, image_arguments, prediction = sorted_arguments(sample)
        refiner = cls(image, params, threads=threads, **image_arguments)
        return refiner, refiner.prepare(**prediction)

    @property
    def shape(self) -> Shape:
        """The image's spatial shape."""
        return self._prepared().shape


class BorrowingRefiner(Refiner):
    """Lives for one call, in which the image cannot change, so it reads it in place."""

    _copies_image = False
