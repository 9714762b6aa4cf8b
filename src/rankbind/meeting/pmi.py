"""PMI-1 on the socket PMI_FD, as Hydra (MPICH, Intel MPI) and Flux serve it.

A rank that has used PMI must finalize, or Hydra kills the slower ranks and exits 0. A finalize
before the program's own MPI_Init makes that call fail, so we finalize after the program has ended.
Flux needs no finalize, and kills the whole job if one arrives after its task has ended.

Hydra's mpiexec exits as soon as it hears of an abort, and drops the output that is still on its
way. So we abort only once the launcher has taken our output.
"""

from __future__ import annotations

import _socket
import os
import select
import stat
import sys
import time

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.helpers import helper_command
from ..base.text import clip, shown, whole_number
from .channel import Channel
from .deadline import Deadline
from .sockets import Socket

_KEY = "rankbind-roll-call"
_HYDRA = "hydra_pmi_proxy"
_REPLY_TIMEOUT = 60.0
_FLUSH_TIMEOUT, _FLUSH_POLL = 10.0, 0.002
_MAX_REPLY = 4096
_FIX = "set MASTER_ADDR and MASTER_PORT, so that the launcher need not be asked"


def parse_reply(line: bytes, expected: str) -> dict[str, str]:
    words = (word.partition("=") for word in line.decode("ascii", "replace").split())
    reply = {key: value for key, _, value in words}
    if reply.get("cmd") != expected:
        raise RankbindError(f"the launcher's PMI said {clip(repr(line))}, not {expected}", _FIX)
    return reply


def is_usable(descriptor: str) -> bool:
    """Whether it still is a socket: a wrapper may have closed or reused it."""
    number = whole_number(descriptor)
    try:
        return number is not None and stat.S_ISSOCK(os.fstat(number).st_mode)
    except (OSError, OverflowError):
        return False


def daemon_of(descriptor: str) -> int:
    """The process that made the socket; 0 if unknown."""
    if not is_usable(descriptor) or not hasattr(_socket, "SO_PEERCRED"):
        return 0
    with Socket(fileno=os.dup(int(descriptor))) as sock:
        credentials = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder)


def _has_unread_output(stream: int) -> bool:
    try:
        return stat.S_ISFIFO(os.fstat(stream).st_mode) and files.unread_bytes(stream) > 0
    except OSError:
        return False  # the stream is closed


def _wait_until_output_is_read(deadline: Deadline) -> None:
    while deadline.left and (_has_unread_output(1) or _has_unread_output(2)):
        time.sleep(_FLUSH_POLL)


class Pmi(Channel):
    carries_contact = True

    def __init__(self, descriptor: str, by_name: bool, needs_finalize: bool = True) -> None:
        """`by_name` uses Hydra's name service instead of a barrier, which hides who is late."""
        if not is_usable(descriptor):
            raise RankbindError(
                f"{shown('PMI_FD', descriptor)} is not an open socket; something between the "
                "launcher and rankbind has closed it",
                _FIX,
            )
        self._sock = Socket(fileno=os.dup(int(descriptor)))
        self._descriptor = descriptor
        self._by_name = by_name
        self._is_hydra = by_name or procfs.name(daemon_of(descriptor)) == _HYDRA
        self.needs_parent = needs_finalize or self._is_hydra

    def start(self, deadline: Deadline) -> Pmi:
        self._ask("init pmi_version=1 pmi_subversion=1", "response_to_init", deadline)
        return self

    def _ask(self, request: str, expected: str, deadline: Deadline | None = None) -> dict[str, str]:
        deadline = deadline or Deadline(_REPLY_TIMEOUT)
        awaited = f"the launcher to answer PMI's {request.partition(' ')[0]}"
        if request == "barrier_in":
            awaited = "the other ranks at the launcher's barrier"
        line = b""
        try:
            self._sock.sendall(f"cmd={request}\n".encode())
            while not line.endswith(b"\n") and len(line) < _MAX_REPLY:
                # No socket timeout: that would make the program's copy non-blocking too.
                if select.select([self._sock], [], [], 1.0)[0]:
                    line += (data := self._sock.recv(_MAX_REPLY))
                    if not data:
                        raise BrokenPipeError
                else:
                    deadline.check(lambda: awaited)
        except OSError:
            raise RankbindError(
                "the launcher has closed this rank's PMI connection, as it does once an earlier "
                "MPI program in the same rank has ended",
                _FIX,
            ) from None
        return parse_reply(line, expected)

    def _store(self) -> str:
        return f"kvsname={self._ask('get_my_kvsname', 'my_kvsname').get('kvsname')} key={_KEY}"

    def post(self, contact: str, deadline: Deadline) -> None:
        if self._by_name:
            request = f"publish_name service={_KEY} port={contact}"
            reply = self._ask(request, "publish_result", deadline)
        else:
            reply = self._ask(f"put {self._store()} value={contact}", "put_result")
            self._ask("barrier_in", "barrier_out", deadline)
        if reply.get("rc", "0") != "0":
            raise RankbindError(f"the launcher refused rank 0's address: {reply.get('msg')}", _FIX)

    def read(self, deadline: Deadline) -> str | None:
        if self._by_name:
            return self._ask(f"lookup_name service={_KEY}", "lookup_result", deadline).get("port")
        self._ask("barrier_in", "barrier_out", deadline)
        return self._ask(f"get {self._store()}", "get_result").get("value", "")

    def withdraw(self) -> None:
        if self._by_name:
            self._ask(f"unpublish_name service={_KEY}", "unpublish_result")

    def close(self, status: int = 0) -> None:
        if not self.needs_parent:
            return
        if self._whole_rank() != os.getpid():
            self.outlive()  # a script runs us, and its next program may need PMI too
        elif status == 0:
            self.finalize()
        else:  # left alone, MPICH would let the other ranks wait for this one for ever
            self.abort(status)

    def flush_output(self) -> None:
        deadline = Deadline(_FLUSH_TIMEOUT)
        _wait_until_output_is_read(deadline)
        if self._is_hydra and deadline.left:
            # The proxy has read our output, and sends this request to mpiexec behind it. So once
            # mpiexec has answered, it has also printed the output.
            self._try_asking(f"lookup_name service={_KEY}", "lookup_result", deadline.left)

    def abort(self, status: int) -> None:
        # The abort follows our output to mpiexec, so it needs no request as in `flush_output`. One
        # would do harm: Intel's proxy crashes if another rank's abort kills us before the answer.
        _wait_until_output_is_read(Deadline(_FLUSH_TIMEOUT))
        self._try_asking(f"abort exitcode={status}", "", 1.0)

    def finalize(self) -> None:
        self._try_asking("finalize", "finalize_ack", 10.0)

    def _try_asking(self, request: str, expected: str, timeout: float) -> None:
        try:
            self._ask(request, expected, Deadline(timeout))
        except RankbindError:
            pass  # the program's own MPI_Finalize may have come first

    def _whole_rank(self) -> int:
        """The process that the launcher started, whose end is this rank's end."""
        daemon = daemon_of(self._descriptor)
        line = [os.getpid(), *procfs.ancestors(os.getpid())]
        return line[line.index(daemon) - 1] if daemon in line[1:] else os.getpid()

    def outlive(self) -> None:
        if not self._is_hydra:
            return  # only Hydra is known to need and accept a finalize after the rank's end
        import subprocess

        finalizer = helper_command(__name__, self._descriptor, str(self._whole_rank()))
        subprocess.run(
            finalizer, stdin=subprocess.DEVNULL, pass_fds=[int(self._descriptor)], check=False
        )


def _wait_for(pid: int) -> None:
    try:
        select.select([os.pidfd_open(pid)], [], [])
    except (OSError, AttributeError):  # before Linux 5.3
        while procfs.is_running(pid):
            time.sleep(0.05)


def main() -> None:
    """The helper of `Pmi.outlive`, which finalizes PMI once its rank has ended."""
    import fcntl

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
