"""A small process that finalizes PMI once its rank has ended. See `Pmi.outlive`."""

from __future__ import annotations

import fcntl
import os
import select
import sys
import time

from ..base import procfs
from .pmi import Pmi


def _wait_for(pid: int) -> None:
    try:
        select.select([os.pidfd_open(pid)], [], [])
    except (OSError, AttributeError):  # before Linux 5.3
        while procfs.is_running(pid):
            time.sleep(0.05)


def main() -> None:
    descriptor, pid = sys.argv[1], int(sys.argv[2])
    if os.fork():
        return  # as an orphan, the finalizer is no child that the program could wait for
    # It keeps the rank's stdout, so the launcher waits for it.
    channel = Pmi(descriptor, by_name=True)
    try:
        fcntl.lockf(int(descriptor), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return  # an earlier program of this rank has left a finalizer
    _wait_for(pid)
    channel.finalize()
