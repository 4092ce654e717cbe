"""Build the manual and the reference with `sphinx-build -W docs build/docs`."""

import os

from pydcrf import __version__

os.environ.setdefault("KERAS_BACKEND", "torch")

project, release = "pydcrf", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
numpydoc_show_class_members = False
