"""Real Apptainer, with the labs' Debian 13 root as the image."""

import sys
import sysconfig
from pathlib import Path

from .cluster import LAB
from .needs import PROJECT, need

APPTAINER = LAB / "apptainer/bin/apptainer"
IMAGE = LAB / "trixie"


def apptainer_exec(*flags, libpmix=True):
    """The words `apptainer exec FLAGS IMAGE`, for this machine or a host of the test cluster.

    The tests' Python, its packages, this project and /tmp lie at the same paths inside, also with
    --cleanenv or --containall. PATH is the image's, so name programs in full.
    """
    need(APPTAINER.exists(), "Apptainer is not installed (see tests/lab/install)")
    binds = _shared_paths()
    if not libpmix:
        libraries = {path.resolve() for path in IMAGE.glob("usr/lib/*/pmix*/lib/libpmix.so*")}
        assert libraries
        binds += [f"/dev/null:/{path.relative_to(IMAGE.resolve())}" for path in libraries]
    return [APPTAINER, "--silent", "exec", "--bind", ",".join(binds), *flags, IMAGE]


def _shared_paths():
    wanted = (PROJECT, sys.prefix, sys.base_prefix, "/tmp", *sys.path)
    folders = {Path(path).absolute() for path in wanted if Path(path).is_dir()}
    folders = {path for path in folders if not path.is_relative_to("/usr")}
    # The image keeps its own /usr, so of the system's Python only the parts go in.
    folders |= {Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))}
    return sorted(str(path) for path in folders if folders.isdisjoint(path.parents))
