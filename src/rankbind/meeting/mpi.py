"""MPI itself as the channel, in a program that has already initialised it through mpi4py."""

from __future__ import annotations

import sys
import time

from ..base.hints import Any
from .channel import MAX_CONTACT, Channel
from .deadline import Deadline


def initialised_world() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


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
