"""The channels of a program that is already running, for `init()`.

They are MPI itself, if mpi4py has initialised it, and PMIx through a helper process. The helper
stays connected, so that the PMIx library stays out of the program.
"""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import sys
import time

from ..base import codec, procfs
from ..base.errors import RankbindError
from ..base.helpers import helper_command
from ..base.hints import Any, Record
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


class Reply(Record):
    result: str | None = None
    error: str = ""
    fix: str = ""


class PmixHelper(Channel):
    def __init__(self, carries_contact: bool, deadline: Deadline) -> None:
        self.carries_contact = carries_contact
        self._owner = os.getpid()
        self._helper = subprocess.Popen(
            helper_command(__name__), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._ask("connect", str(deadline.left))

    def _ask(self, *request: str) -> str | None:
        """A request is "connect" or a method of `Pmix`, and at most one argument."""
        assert self._helper.stdin and self._helper.stdout
        try:
            print(*request, file=self._helper.stdin, flush=True)
            reply = codec.decode(Reply, self._helper.stdout.readline())
        except (OSError, RankbindError):
            raise RankbindError("the PMIx helper has ended") from None
        if reply.error:
            raise RankbindError(reply.error, reply.fix)
        return reply.result

    def post(self, contact: str, deadline: Deadline) -> None:
        self._ask("post", contact)

    def read(self, deadline: Deadline) -> str | None:
        return self._ask("read")

    def withdraw(self) -> None:
        self._ask("withdraw")

    def job_fact(self, key: str) -> str | None:
        return self._ask("job_fact", key)

    def close(self, status: int = 0) -> None:
        if os.getpid() == self._owner and self._helper.poll() is None:
            self._helper.communicate("close\n")

    def outlive(self) -> None:
        atexit.register(self._at_exit)

    def _at_exit(self) -> None:
        """The launcher must see a finalize before the program is gone, but none before MPI's.

        MPI finalizes later than this. The helper then waits for its pipe to close.
        """
        if _mpi_is_running() and self._helper.stdin:
            os.dup(self._helper.stdin.fileno())  # Python would close its own copy too soon
        else:
            self.close()


def _mpi_is_running() -> bool:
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


def main() -> None:
    """The helper process of `PmixHelper`."""
    from .pmix import Pmix

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # they are meant for the program; we end with it
    pmix = None
    for line in sys.stdin:
        action, *arguments = line.strip().split(maxsplit=1)
        if action == "close":
            break
        try:
            if action == "connect":
                pmix, reply = Pmix(True, Deadline(float(arguments[0]))), Reply()
            else:
                reply = Reply(getattr(pmix, action)(*arguments))
        except RankbindError as error:
            reply = Reply(error=error.message, fix=error.fix)
        print(codec.encode(reply), flush=True)
    if pmix:
        pmix.close()
