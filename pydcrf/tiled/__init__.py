"""Images too large for memory, refined tile by tile on Dask."""

from typing import TYPE_CHECKING, Any

from pydcrf.cluster import missing_libraries, require_dask

if TYPE_CHECKING or not missing_libraries():
    from pydcrf.io import survey as survey_blocks
    from pydcrf.tiled.arrays import refine_tiled
    from pydcrf.tiled.files import refine_files
else:
    # `from pydcrf import *` and `help(pydcrf)` must work without the extra.
    def refine_tiled(*arguments: Any, **options: Any) -> None:
        """Needs the `dask` extra."""
        require_dask()

    def __getattr__(name: str) -> None:
        if name in __all__:
            require_dask()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["refine_files", "refine_tiled", "survey_blocks"]
