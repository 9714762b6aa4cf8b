"""PMI-1 on the socket PMI_FD, as Hydra (MPICH, Intel MPI) and Flux serve it.

Any command obliges the rank to finalize, or Hydra kills the slower ranks and exits 0. But a
finalize before the program's own MPI_Init breaks that. So we finalize after the program.
"""

from __future__ import annotations

import os
import select
import socket
import stat
import sys

from ..base import procfs
from ..base.errors import RankbindError
from ..base.text import clip, shown, whole_number
from .channel import Channel, helper_command
from .patience import ADVICE, Patience

_KEY = "rankbind-roll-call"
_MAX_REPLY = 4096
_FIX = "set MASTER_ADDR and MASTER_PORT, so that the launcher need not be asked"


def parse_reply(line: bytes, expected: str) -> dict[str, str]:
    words = (word.partition("=") for word in line.decode("ascii", "replace").split())
    reply = {key: value for key, _, value in words}
    if reply.get("cmd") != expected:
        raise RankbindError(f"the launcher's PMI said {clip(repr(line))}, not {expected}", _FIX)
    return reply


def _open(descriptor: str) -> socket.socket | None:
    """A copy of the descriptor, if it still is a socket: a wrapper may have closed or reused it."""
    number = whole_number(descriptor)
    try:
        if number is not None and stat.S_ISSOCK(os.fstat(number).st_mode):
            return socket.socket(fileno=os.dup(number))
    except (OSError, OverflowError):
        pass
    return None


def is_usable(descriptor: str) -> bool:
    sock = _open(descriptor)
    if sock:
        sock.close()
    return sock is not None


def daemon_of(descriptor: str) -> int:
    """The process that made the socket; 0 if unknown."""
    sock = _open(descriptor)
    if sock is None:
        return 0
    with sock:
        if not hasattr(socket, "SO_PEERCRED"):
            return 0
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder)


class Pmi(Channel):
    carries_cards = True

    def __init__(self, descriptor: str, by_name: bool) -> None:
        """`by_name` uses Hydra's name service instead of a barrier, which hides who is late."""
        sock = _open(descriptor)
        if sock is None:
            raise RankbindError(
                f"{shown('PMI_FD', descriptor)} is not an open socket; something between the "
                "launcher and rankbind has closed it",
                _FIX,
            )
        self._sock = sock
        self._descriptor = descriptor
        self._by_name = by_name
        self._posted = False

    def start(self) -> Pmi:
        self._ask("init pmi_version=1 pmi_subversion=1", "response_to_init")
        return self

    def _ask(self, request: str, expected: str, patience: Patience | None = None) -> dict[str, str]:
        line = b""
        try:
            self._sock.sendall(f"cmd={request}\n".encode())
            waited = 0
            while not line.endswith(b"\n") and len(line) < _MAX_REPLY:
                # No socket timeout: that would make the program's copy non-blocking too.
                pause = min(1.0, patience.left if patience else 1)
                if select.select([self._sock], [], [], pause)[0]:
                    line += (data := self._sock.recv(_MAX_REPLY))
                    if not data:
                        raise BrokenPipeError
                elif patience and patience.left:
                    patience.report(lambda: "the other ranks at the launcher's barrier")
                elif patience:
                    raise RankbindError(
                        "gave up waiting for ranks at the launcher's barrier", ADVICE
                    )
                elif (waited := waited + 1) >= 60:
                    raise RankbindError(f"the launcher did not answer PMI's {request[:20]!r}", _FIX)
        except OSError:
            raise RankbindError(
                "the launcher has closed this rank's PMI connection, as it does once an earlier "
                "MPI program in the same rank has ended",
                _FIX,
            ) from None
        return parse_reply(line, expected)

    def _store(self) -> str:
        return f"kvsname={self._ask('get_my_kvsname', 'my_kvsname').get('kvsname')} key={_KEY}"

    def post(self, card: str, patience: Patience) -> None:
        if self._by_name:
            reply = self._ask(f"publish_name service={_KEY} port={card}", "publish_result")
            self._posted = True
        else:
            reply = self._ask(f"put {self._store()} value={card}", "put_result")
            self._ask("barrier_in", "barrier_out", patience)
        if reply.get("rc", "0") != "0":
            raise RankbindError(f"the launcher refused rank 0's address: {reply.get('msg')}", _FIX)

    def read(self, patience: Patience) -> str | None:
        if self._by_name:
            return self._ask(f"lookup_name service={_KEY}", "lookup_result").get("port")
        self._ask("barrier_in", "barrier_out", patience)
        return self._ask(f"get {self._store()}", "get_result").get("value", "")

    def withdraw(self) -> None:
        if self._posted:
            self._ask(f"unpublish_name service={_KEY}", "unpublish_result")

    def close(self, status: int = 0) -> None:
        if self._whole_rank() != os.getpid():
            self.outlive()  # a script runs us, and its next program may need PMI too
        elif status == 0:
            self.finalize()
        else:  # left alone, MPICH would let the other ranks wait for this one for ever
            self._part(f"abort exitcode={status}", "", Patience(1.0, speaks=False))

    def finalize(self) -> None:
        self._part("finalize", "finalize_ack")

    def _part(self, request: str, expected: str, patience: Patience | None = None) -> None:
        try:
            self._ask(request, expected, patience)
        except RankbindError:
            pass  # the program's own MPI_Finalize may have come first

    def _whole_rank(self) -> int:
        """The process that the launcher started, whose end is this rank's end."""
        daemon = daemon_of(self._descriptor)
        line = [os.getpid(), *procfs.ancestors(os.getpid())]
        return line[line.index(daemon) - 1] if daemon in line[1:] else os.getpid()

    def outlive(self) -> None:
        import subprocess

        watcher = helper_command(
            f"{__package__}.pmi_watcher", self._descriptor, str(self._whole_rank())
        )
        subprocess.run(
            watcher, stdin=subprocess.DEVNULL, pass_fds=[int(self._descriptor)], check=False
        )
