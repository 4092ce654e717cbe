"""From a label file's pixels to class ids, and from class ids back to a file's form."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydcrf.io.colours import (
    Colour,
    class_palette,
    distinct,
    grey_plane,
    has_colour_channels,
    matches,
    pack,
    split_alpha,
    unpack,
)
from pydcrf.io.formats.raster import Raster


class LabelMap:
    """The class ids of a label file.

    Attributes
    ----------
    ids
        Palette indices or grey levels; or, if `packed`, one number per colour.
    unknown
        The id that stands for `ignore`; None if no point has it.
    """

    def __init__(self, raster: Raster, ignore: int | Colour | None, coloured: bool) -> None:
        self._raster = raster
        self.packed = False
        ids = raster.pixels
        if has_colour_channels(raster):
            greys = None if coloured else grey_plane(raster)
            self.packed = greys is None
            ids = pack(raster) if greys is None else greys
        self.ids, self.unknown = ids, None
        ignored = [] if ignore is None else self._ids_of(ignore)
        if len(ignored):
            self.unknown = int(ignored[0])
        if len(ignored) > 1:  # A palette may repeat a colour.
            self.ids = np.where(np.isin(ids, ignored), ignored[0], ids)

    def _ids_of(self, ignore: int | Colour) -> Any:
        present = distinct(self.ids)
        if isinstance(ignore, int) and not self.packed:
            return present[present == ignore]
        colour = (ignore,) * 3 if isinstance(ignore, int) else ignore
        return present[matches(self.colours(present), colour)]

    def colours(self, ids: NDArray[Any]) -> NDArray[Any]:
        """The RGBA colours, (..., 4), in which the file shows these ids."""
        if self.packed:
            return unpack(ids)
        if self._raster.palette is not None:
            return self._raster.palette[ids]
        if ids.dtype not in (np.uint8, np.uint16):
            ids = (ids * 255 if ids.dtype == bool else np.clip(ids, 0, 255)).astype(np.uint8)
        return np.stack([ids, ids, ids, np.full_like(ids, np.iinfo(ids.dtype).max)], axis=-1)

    @property
    def has_colours(self) -> bool:
        return self.packed or self._raster.palette is not None

    def painted(self, ids: NDArray[Any]) -> Raster:
        """A raster like this file's, which holds `ids`."""
        raster = self._raster
        if raster.channel_axis is None or not has_colour_channels(raster):
            return replace(raster, pixels=ids.reshape(raster.pixels.shape))
        count = raster.pixels.shape[raster.channel_axis]
        colour_count = split_alpha(raster)[0].shape[-1]
        channels = [*range(colour_count), 3][:count]
        colours = self.colours(ids.reshape(self.ids.shape))[..., channels]
        return replace(raster, pixels=np.moveaxis(colours, -1, raster.channel_axis))


def paint_classes(classes: NDArray[Any], image: Raster, soft_mask: bool) -> Raster:
    """A raster for the classes that scores gave, with the image's place in space."""
    raster = Raster(classes, spacing=image.spacing, header=None if image.bare else image.header)
    if not soft_mask:
        is_picture = classes.dtype == np.uint8 and classes.ndim == 2
        return replace(raster, palette=class_palette()) if is_picture else raster
    return replace(raster, pixels=classes * np.uint8(255))
