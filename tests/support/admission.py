"""A pytest plugin that lets a worker start a real job only when the machine has room for it.

Real jobs alternate between importing torch, which needs the CPUs, and waiting out a timeout, which
does not. With few workers the CPUs idle. With many, the imports crowd each other until healthy
jobs look stuck. So there are many workers, and each waits here before a test. It goes on when
fewer tests are running than there are CPUs, or when the CPUs have just been partly idle.
"""

import fcntl
import os
import time
from pathlib import Path

import pytest

_SAMPLE, _POLL = 0.3, 0.02  # seconds
_SAMPLE_FOR_LIGHT_JOB = 0.1  # Those in cluster/ hardly import torch, so a short lull is enough.
_SPARE_CPUS = 0.3  # how much must have been idle during a sample


def _idle_seconds(cpus):
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    names = {f"cpu{cpu}" for cpu in cpus}
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)  # idle and iowait
    return ticks / os.sysconf("SC_CLK_TCK")


def _wait_for_room(folder, sample):
    cpus = os.sched_getaffinity(0)
    since, idle = time.monotonic(), _idle_seconds(cpus)
    while len(list(folder.glob("running-*"))) >= max(2, len(cpus)):
        time.sleep(_POLL)
        if (seconds := time.monotonic() - since) >= sample:
            if _idle_seconds(cpus) - idle >= _SPARE_CPUS * seconds:
                return
            since, idle = time.monotonic(), _idle_seconds(cpus)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    kind = item.path.parent.name
    if not worker or kind == "quick" or not hasattr(os, "sched_getaffinity"):
        return (yield)
    folder = Path(item.config.option.basetemp).parent  # which all workers share
    mark = folder / f"running-{worker}"
    # One worker waits at a time, so that a single idle moment admits only one test.
    with (folder / "admission").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _wait_for_room(folder, _SAMPLE_FOR_LIGHT_JOB if kind == "cluster" else _SAMPLE)
        mark.touch()
    try:
        return (yield)
    finally:
        mark.unlink()
