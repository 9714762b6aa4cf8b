"""Whether a job's own GPUs and InfiniBand ports have failed since it began.

A faulty device can block any process that asks about it, so a child process does the asking
(`health_helper.py`). It checks about once a second, and at once on an Xid or a request. It writes
lines of `KIND TEXT`, and the parent reads those that are there, without ever waiting.
"""

from __future__ import annotations

import os
import time

from ..base import codec
from ..base.helpers import helper_command
from ..base.hints import TYPE_CHECKING, Iterable, Record
from .model import Device

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the wrapper module would load enum

# The kinds of line. ASKING names the device that is asked next, in case it never answers. DONE ends
# a check, and counts the requests that the child had read before it began that check.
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
    is_pending: bool = False  # a requested check is under way, and may still find a fault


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
        self._requested = self._answered = 0
        self._requested_at = self._heard_at = 0.0
        self._has_ended = False
        self._unread = b""
        self._last: list[tuple[str, str]] = []  # the lines of the last whole check
        self._current: list[tuple[str, str]] = []  # those of the check that is under way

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
            self.answers, childs_output = os.pipe()
            self._descriptors.append(self.answers)
            os.set_blocking(self.answers, False)
            self._heard_at = time.monotonic()
            try:
                self.pid = _spawn(words, childs_input, childs_output)
            finally:
                os.close(childs_output)
        except (OSError, NotImplementedError) as error:
            self._unchecked.append(f"the process that asks could not start ({error})")

    def request_check(self) -> None:
        """The health is pending until the child has finished a check that began after this call."""
        if self.pid is None:
            return
        try:
            self._requested += os.write(self._requests, b"?")
        except BlockingIOError:
            return  # the child has long stopped reading, which `health` reports
        self._requested_at = time.monotonic()

    def read(self) -> bool:
        """Call it whenever `answers` is readable. False once the child has ended."""
        try:
            data = os.read(self.answers, 1 << 16)
        except BlockingIOError:
            return True
        self._heard_at, self._has_ended = time.monotonic(), not data
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            kind, _, text = line.decode(errors="replace").partition(" ")
            if kind == DONE:
                self._last, self._current, self._answered = self._current, [], int(text)
            else:
                self._current.append((kind, text))
        return not self._has_ended

    def health(self, timeout: float) -> Health:
        """What is known now. Devices that are silent for `timeout` seconds count as unchecked."""
        if self.pid is not None:
            self.read()
        silence = self._silence(timeout)
        # A fault stays true when the child falls silent. Throttling and the rest may not.
        lasting, recent = self._last + self._current, [] if silence else self._last
        unchecked = [*self._unchecked, *_texts(UNCHECKED, recent), silence]
        return Health(
            faults=_texts(FAULT, lasting),
            throttled=tuple(codec.decode(Throttle, text) for text in _texts(THROTTLED, recent)),
            unchecked="; ".join(dict.fromkeys(filter(None, unchecked))),
            xids=tuple(codec.decode(Xid, text) for text in _texts(XID, lasting)),
            is_pending=self._answered < self._requested and not silence,
        )

    def _silence(self, timeout: float) -> str:
        """Why the child's reports are missing or late. Empty if they are not."""
        if self.pid is None:
            is_idle = not self._descriptors and (self._gpus or self._adapters)
            return "the devices are not being monitored" if is_idle else ""
        if self._has_ended:
            return "the process that asks has ended"
        since = self._heard_at
        if self._answered < self._requested:
            since = min(since, self._requested_at)
        if time.monotonic() - since < timeout:
            return ""
        subject = ("the devices", *_texts(ASKING, self._current))[-1]
        return f"{subject} gave no answer within {timeout:g} s"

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


def _texts(wanted: str, lines: list[tuple[str, str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for kind, text in lines if kind == wanted))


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
