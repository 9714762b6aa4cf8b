"""Other releases of torch than the pinned one, each in its own Python environment."""

import os
import sys

from .cluster import LAB
from .needs import need, need_modules

PINNED = "2.13"
# As in tests/lab/install. A test over all of them runs with those that it was told to install.
VERSIONS = (*os.environ.get("LAB_TORCHES", "2.5 2.10 2.16").split(), PINNED)


def python(version):
    """The interpreter that has torch `version`, such as "2.10". It has numpy, but no rankbind."""
    if version == PINNED:
        need_modules("torch")
        return sys.executable
    folder = LAB / f"torch{version}"
    need((folder / "ready").exists(), f"torch {version} is not installed (see tests/lab/install)")
    return str(folder / "bin/python")
