"""What a worker process imports as pydensecrf, once its parent has put this folder on the path."""

from pydcrf import install_as_pydensecrf

install_as_pydensecrf()
