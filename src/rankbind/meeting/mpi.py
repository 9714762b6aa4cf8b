"""MPI itself as the channel, in a program that has already initialised it through mpi4py."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

from ..base import procfs
from .channel import MAX_CONTACT, Channel
from .deadline import Deadline


def initialised_world() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def is_running() -> bool:
    """Whether this process is between MPI_Init and MPI_Finalize, whoever called them."""
    import ctypes

    for path in procfs.libraries("self", "/libmpi.so"):
        begun, ended = ctypes.c_int(), ctypes.c_int()
        try:
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            library.MPI_Initialized(ctypes.byref(begun))
            library.MPI_Finalized(ctypes.byref(ended))
        except (OSError, AttributeError):
            continue
        if begun.value and not ended.value:
            return True
    return False


class Mpi(Channel):
    carries_contact = True

    def __init__(self) -> None:
        self._contact = bytearray(MAX_CONTACT)
        self._request: Any = None

    def _done(self) -> bool:
        """A broadcast that does not block, so that our deadline holds."""
        if self._request is None:
            self._request = initialised_world().Ibcast(self._contact, root=0)
        return any(self._request.Test() for _ in range(100))

    def post(self, contact: str, deadline: Deadline) -> None:
        self._contact[: len(contact)] = contact.encode()
        while not self._done() and deadline.left:  # the roll call then names the missing
            time.sleep(deadline.pause())

    def read(self, deadline: Deadline) -> str | None:
        return self._contact.rstrip(b"\0").decode() if self._done() else None
