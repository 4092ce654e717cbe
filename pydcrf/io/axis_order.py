"""Which way a file's spatial axes run against those of its image."""

from collections.abc import Sequence
from itertools import permutations

from pydcrf._base.errors import Doubt, Fix, InputError
from pydcrf._base.lazy import Shape
from pydcrf.inputs.placement import is_scaled, keeps_proportions


def find_order(grid: Shape, shape: Shape, may_be_reversed: bool) -> Shape:
    """For each axis of the image, the axis of a file's grid that runs along it.

    `may_be_reversed` is for files whose formats count axes from opposite ends, as NIfTI does.
    """
    same = tuple(range(len(grid)))
    orders = {order: tuple(grid[axis] for axis in order) for order in permutations(same)}
    fitting = [order for order, turned in orders.items() if turned == shape]
    is_exact = bool(fitting)
    fitting = fitting or [o for o in (same, same[::-1]) if keeps_proportions(orders[o], shape)]
    if same in fitting or not fitting:
        if not may_be_reversed or (fitting and same[::-1] not in fitting):
            return same
        fitting = [same[::-1]]
    elif len(fitting) == 1 and len(grid) == 3 and (is_exact or may_be_reversed):
        return fitting[0]  # A picture, unlike a volume, may as well have been rotated.
    raise _order_doubt(grid, shape, fitting, may_be_same=not is_exact or grid == shape)


def _order_doubt(grid: Shape, shape: Shape, orders: list[Shape], may_be_same: bool) -> Doubt:
    swapped = "width and height look swapped" if len(grid) == 2 else "their axes may run either way"
    return Doubt(
        f"its grid is {grid} and the image's {shape}, so {swapped}",
        *(Fix("axis_order", spell_order(order), "if it is transposed so") for order in orders),
        *[Fix("axis_order", "same", "if it is not")] * may_be_same,
    )


def spell_order(order: Shape) -> str | Shape:
    same = tuple(range(len(order)))
    return {same: "same", same[::-1]: "reversed"}.get(order, order)


def checked_order(order: str | Sequence[int], rank: int) -> Shape:
    """The permutation that "same", "reversed" or a list of axes stands for."""
    given = order if isinstance(order, str) else tuple(order)
    for candidate in permutations(range(rank)):
        if given in (candidate, spell_order(candidate)):
            return candidate
    raise InputError(
        f"must be 'same', 'reversed', the numbers 0 to {rank - 1} in some order, or 'ras' for "
        f"nnU-Net's scores of a scan, not {order!r}",
        about="axis_order",
    )


def require_upright(grid: Shape, shape: Shape, orientation: int) -> None:
    """Refuse a grid that may belong to a photograph as it was before this EXIF orientation."""
    as_displayed = is_scaled(grid, shape)
    as_stored = is_scaled(grid, shape[::-1] if orientation > 4 else shape)
    if as_displayed and not as_stored:
        return
    fixes = [Fix("exif", "ignore", "if it was made on the pixels as PIL.Image.open gives them")]
    fits = "only its unrotated pixels"
    if as_displayed or not as_stored:
        fixes.append(Fix("exif", "apply", "if on the photograph as it is displayed"))
        fits = "it either way"
    raise Doubt(
        f"the photograph's EXIF orientation turns it, and the prediction fits {fits}", *fixes
    )
