"""Images too large for memory, refined block by block on Dask."""

from pydcrf.cluster import require_dask

require_dask()

from pydcrf.tiled.arrays import refine_tiled  # noqa: E402
from pydcrf.tiled.files import refine_files  # noqa: E402

__all__ = ["refine_files", "refine_tiled"]
