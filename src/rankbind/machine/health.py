"""Whether a job's own GPUs and InfiniBand ports have failed since it began.

A faulty device can block any process that asks about it, so a child process does the asking
(`health_helper.py`). The parent sends it the number of a check, and reads lines of
`NUMBER KIND TEXT` back.
"""

from __future__ import annotations

import os
import select
import time

from ..base import codec
from ..base.helpers import helper_command
from ..base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    import signal
    from collections.abc import Iterable, Iterator

    from .model import Device
else:
    import _signal as signal  # the wrapper module would load enum

# The kinds of line. The first names the device that is asked next, in case it never answers.
ASKING, DONE = "asking", "done"
FAULT, XID, THROTTLED, UNCHECKED = "fault", "xid", "throttled", "unchecked"
_EXIT_WAIT = 0.2  # seconds; a process that is asleep in a driver outlives SIGKILL


class Xid(Record):
    """An error that a GPU has reported, and that does not make it unfit for another attempt."""

    pci: str
    number: int


class Throttle(Record):
    """A GPU's clocks were lowered for this share of the last `seconds`."""

    pci: str
    cause: str  # such as "heat"
    share: float
    seconds: float


class Health(Record):
    faults: tuple[str, ...] = ()  # clauses, such as "InfiniBand port mlx5_0/1 went down"
    throttled: tuple[Throttle, ...] = ()
    unchecked: str = ""  # why some devices were not checked
    xids: tuple[Xid, ...] = ()


class Monitor:
    """Reports only what has happened since `start`, so each attempt needs its own monitor."""

    def __init__(self, devices: Iterable[Device], nics: Iterable[str] = (), root: str = "") -> None:
        """Devices and the names in `nics` may repeat. `root` is a folder that stands for /."""
        devices = list(devices)
        self._root = root
        self._gpus = {gpu.pci: gpu.order for gpu in devices if gpu.vendor == "nvidia" and gpu.pci}
        self._adapters = [
            name
            for name in sorted(set(nics))
            if os.path.isdir(f"{root}/sys/class/infiniband/{name}")
        ]
        self._unchecked = [
            "the GPUs' addresses are unknown"
            if device.vendor == "nvidia"
            else f"rankbind cannot ask {device.vendor} devices about their health"
            for device in devices
            if device.pci not in self._gpus
        ]
        self.pid: int | None = None  # of the child process that asks
        self._descriptors: list[int] = []
        self._checks = 0
        self._unread = b""

    def start(self) -> None:
        """Returns at once; the child then takes the baseline."""
        if self._descriptors or not (self._gpus or self._adapters):
            return
        gpus = ",".join(f"{order}={address}" for address, order in self._gpus.items())
        words = helper_command(f"{__name__}_helper", self._root, gpus, *self._adapters)
        try:
            # We keep the child's end of this pipe too, so that no request can raise SIGPIPE.
            self._descriptors += os.pipe()
            childs_input, self._requests = self._descriptors
            os.set_blocking(self._requests, False)
            self._answers, childs_output = os.pipe()
            self._descriptors.append(self._answers)
            try:
                self.pid = _spawn(words, childs_input, childs_output)
            finally:
                os.close(childs_output)
        except (OSError, NotImplementedError) as error:
            self._unchecked.append(f"the process that asks could not start ({error})")

    def check(self, timeout: float) -> Health:
        """What is known within `timeout` seconds."""
        said: dict[str, list[str]] = {FAULT: [], XID: [], THROTTLED: []}
        said[UNCHECKED] = [*self._unchecked]
        if self.pid is not None:
            subject = "the devices"
            try:
                for kind, text in self._ask(time.monotonic() + timeout):
                    if kind == ASKING:
                        subject = text
                    else:
                        said[kind].append(text)
            except (TimeoutError, BlockingIOError):
                said[UNCHECKED].append(f"{subject} gave no answer within {timeout:g} s")
            except (OSError, EOFError):
                said[UNCHECKED].append("the process that asks has ended")
        elif not self._descriptors and (self._gpus or self._adapters):
            said[UNCHECKED].append("the devices are not being monitored")
        return Health(
            faults=tuple(said[FAULT]),
            throttled=tuple(codec.decode(Throttle, text) for text in said[THROTTLED]),
            unchecked="; ".join(dict.fromkeys(said[UNCHECKED])),
            xids=tuple(codec.decode(Xid, text) for text in said[XID]),
        )

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
        pid, self.pid = self.pid, None
        deadline = time.monotonic() + _EXIT_WAIT
        try:
            while pid and not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                os.kill(pid, signal.SIGKILL)
                time.sleep(0.001)
        except OSError:
            pass  # the supervisor has already reaped it

    def _ask(self, deadline: float) -> Iterator[tuple[str, str]]:
        self._checks += 1
        os.write(self._requests, b"%d\n" % self._checks)
        while True:
            number, _, answer = self._line(deadline).partition(" ")
            kind, _, text = answer.partition(" ")
            if number != str(self._checks):
                continue  # a late answer to an earlier check
            if kind == DONE:
                return
            yield kind, text

    def _line(self, deadline: float) -> str:
        poll = select.poll()
        poll.register(self._answers, select.POLLIN)
        while b"\n" not in self._unread:
            left = deadline - time.monotonic()
            if left <= 0 or not poll.poll(left * 1000):
                raise TimeoutError
            if not (data := os.read(self._answers, 1 << 16)):
                raise EOFError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")


def _spawn(words: list[str], stdin: int, stdout: int) -> int:
    """The child has its own process group and blocks all signals, so that the job's miss it.

    A session of its own is not possible: conda's Pythons lack `setsid` in `posix_spawn`.
    """
    streams = [
        (os.POSIX_SPAWN_DUP2, stdin, 0),
        (os.POSIX_SPAWN_DUP2, stdout, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    blocked = signal.valid_signals()
    return os.posix_spawn(
        words[0], words, os.environ, file_actions=streams, setpgroup=0, setsigmask=blocked
    )
