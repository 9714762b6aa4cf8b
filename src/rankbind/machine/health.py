"""Whether a job's own GPUs and InfiniBand ports have failed since it began.

A sick device can block whoever asks about it, so a child asks (`health_helper.py`). The parent
sends it the number of a check, and gets lines of `NUMBER KIND TEXT` back.
"""

from __future__ import annotations

import os
import select
import time

from ..base.helpers import helper_command
from ..base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    import signal
    from collections.abc import Iterable, Iterator

    from .model import Device
else:
    import _signal as signal  # the wrapper module would load enum

ASKING, FAULT, THROTTLED, UNCHECKED, DONE = "asking", "fault", "throttled", "unchecked", "done"
_EXIT_WAIT = 0.2  # seconds; a process that is asleep in a driver outlives SIGKILL


class Health(Record):
    faults: tuple[str, ...] = ()  # clauses, such as "InfiniBand port mlx5_0/1 went down"
    throttled: tuple[str, ...] = ()  # PCI addresses of GPUs that are slowed by hardware or heat
    unchecked: str = ""  # why some devices were not checked


class Monitor:
    """Faults count from `start`, so each attempt of a job takes a new one."""

    def __init__(self, devices: Iterable[Device], nics: Iterable[str] = (), root: str = "") -> None:
        """`nics` are names, as in `Rank.nics`. Ranks may share either. `root` stands for /."""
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
        self.pid: int | None = None  # of the child, which is none of the ranks' processes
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
        said: dict[str, list[str]] = {FAULT: [], THROTTLED: [], UNCHECKED: [*self._unchecked]}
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
        unchecked = "; ".join(dict.fromkeys(said[UNCHECKED]))
        return Health(tuple(said[FAULT]), tuple(said[THROTTLED]), unchecked)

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
    """Out of reach of the signals that a launcher or a terminal sends to the job."""
    streams = [
        (os.POSIX_SPAWN_DUP2, stdin, 0),
        (os.POSIX_SPAWN_DUP2, stdout, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    blocked = signal.valid_signals()
    return os.posix_spawn(
        words[0], words, os.environ, file_actions=streams, setsid=True, setsigmask=blocked
    )
