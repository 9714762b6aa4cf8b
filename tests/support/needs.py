"""A test that lacks something skips with the reason. With REQUIRE_LABS=1, as in CI, it fails."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from unittest import SkipTest  # which pytest honours too; tests/gpu runs without pytest

from .local import PROJECT as PROJECT


def need(present, reason):
    if not present:
        raise (AssertionError if os.environ.get("REQUIRE_LABS") else SkipTest)(reason)


def need_programs(*names):
    for name in names:
        found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        need(found, f"{name} is not installed (see tests/lab/install)")


def need_modules(*names):
    for name in names:
        need(find_spec(name), f"{name} is not installed (pip install '.[test,frameworks-test]')")


def need_root():
    need(os.geteuid() == 0, "needs root")


def need_two_cores():
    siblings = {
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        for cpu in getattr(os, "sched_getaffinity", lambda _: ())(0)
    }
    need(len(siblings) >= 2, "needs Linux and two cores")


def combinations(everything, usual):
    """The `usual` ones, which between them have each kind. ALL_CASES=1 asks for `everything`."""
    return list(everything if os.environ.get("ALL_CASES") else usual)


def outside_machines():
    """Other projects' topology files, whose licences keep them out of this repository."""
    folder = os.environ.get("OUTSIDE_MACHINES")
    if not folder:
        raise SkipTest("OUTSIDE_MACHINES does not name a folder of real machines' topology files")
    return Path(folder)
