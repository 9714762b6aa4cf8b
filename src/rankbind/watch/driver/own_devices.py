"""The health of the devices and network ports that a parent's own ranks use, in one attempt."""

from __future__ import annotations

import os
import time

from ...base import codec
from ...base.helpers import helper_command
from ...base.hints import Mapping, Sequence
from ...machine.health import ASKING, DONE, FAULT, THROTTLED, UNCHECKED, XID, Health, Throttle, Xid
from ...machine.model import Device
from ...supervisor.attempt import Attempt
from ...supervisor.processes import fork_helper, signal
from ..evidence import Evidence
from .loop import GuardedLoop

_ANSWER_TIMEOUT = 2.0  # seconds; the devices are asked about once a second
_START_DELAY = 0.25  # seconds, so that the child's start-up does not delay the ranks'
_EXIT_WAIT = 0.2  # seconds; a process that is asleep in a driver outlives SIGKILL


class OwnDevices:
    """Runs the child that asks the devices. It reports only what has happened since it started."""

    def __init__(self, loop: GuardedLoop, attempt: Attempt) -> None:
        self._loop, self._attempt = loop, attempt
        self._addresses: dict[int | None, set[str | None]] = {}  # of each rank's devices
        self._unchecked: list[str] = []  # why some devices cannot be asked
        self._command: list[str] = []  # of the child, until it has been started
        self.pid: int | None = None  # of the child
        self._descriptors: list[int] = []
        self._checked_for: set[int] | None = None  # the ranks that had failed at the last request
        self._requested = self._answered = 0
        self._requested_at = self._heard_at = 0.0
        self._has_ended = self._is_closed = False
        self._unread = b""
        self._last: list[tuple[str, str]] = []  # the lines of the last whole check
        self._current: list[tuple[str, str]] = []  # those of the check that is under way

    def monitor(
        self, by_local_rank: Mapping[int, Sequence[Device]], nics: Sequence[str], root: str = ""
    ) -> None:
        """Devices and the names in `nics` may repeat. `root` is a folder that stands for /."""
        for child in self._attempt.running.values():
            self._addresses[child.rank] = {d.pci for d in by_local_rank.get(child.local_rank, ())}
        gpus = {}
        for device in (device for own in by_local_rank.values() for device in own):
            if device.vendor != "nvidia":
                why = f"rankbind cannot ask {device.vendor} devices about their health"
                self._unchecked.append(why)
            elif device.pci:
                gpus[device.pci] = f"{device.order}={device.pci}"
            else:
                self._unchecked.append("the GPUs' addresses are unknown")
        adapters = {name for name in nics if os.path.isdir(f"{root}/sys/class/infiniband/{name}")}
        if gpus or adapters:
            arguments = (root, ",".join(gpus.values()), *sorted(adapters))
            self._command = helper_command("rankbind.machine.health_helper", *arguments)
            self._loop.call_later(_START_DELAY, self._start)

    def _start(self) -> None:
        """Returns at once; the child then takes the baseline."""
        command, self._command = self._command, []
        if not command or self._is_closed:
            return

        def execute() -> None:
            os.dup2(childs_input, 0)
            os.dup2(childs_output, 1)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.execv(command[0], command)

        try:
            # We keep the child's end of this pipe too, so that no request can raise SIGPIPE.
            self._descriptors += os.pipe()
            self._descriptors += os.pipe()
            childs_input, self._requests, self._answers, childs_output = self._descriptors
            self.pid = fork_helper(execute, [0, 1, 2, childs_input, childs_output])
        except OSError as error:
            self._unchecked.append(f"the process that asks could not start ({error})")
            return
        os.close(self._descriptors.pop())  # the child's output, or we would not see it end
        os.set_blocking(self._requests, False)
        os.set_blocking(self._answers, False)
        self._heard_at = time.monotonic()
        self._attempt.parent.helpers.add(self.pid)
        self._loop.add_reader(self._answers, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._answers, 1 << 16)
        except BlockingIOError:
            return
        self._heard_at, self._has_ended = time.monotonic(), not data
        if self._has_ended:
            self._loop.remove_reader(self._answers)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            kind, _, text = line.decode(errors="replace").partition(" ")
            if kind == DONE:
                self._last, self._current, self._answered = self._current, [], int(text)
            else:
                self._current.append((kind, text))

    def request_check(self) -> None:
        """The health is pending until the child has finished a check that began after this call."""
        try:
            if self.pid:
                self._requested += os.write(self._requests, b"?")
                self._requested_at = time.monotonic()
        except BlockingIOError:
            pass  # the child has long stopped reading, which `health` reports

    def with_health(self, ranks: list[Evidence], thorough: bool) -> list[Evidence]:
        """Returns at once, with health that is about a second old at most.

        A rank may die of a newer fault. So the first `thorough` look, and the first after each of
        our ranks' failures, requests a check. The health is pending until that check is done.
        """
        if self._is_closed:
            return ranks
        self._start()
        failed = {rank.rank for rank in ranks if rank.error or rank.status} if thorough else None
        if thorough and failed != self._checked_for:
            self.request_check()
        self._checked_for = failed
        health = self.health(_ANSWER_TIMEOUT)
        return [rank._replace(health=self._own_part(rank.rank, health)) for rank in ranks]

    def health(self, timeout: float) -> Health:
        """What is known now. Devices that are silent for `timeout` seconds count as unchecked."""
        silence = ""
        if self.pid:
            self._read()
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
        if self._has_ended:
            return "the process that asks has ended"
        since = self._heard_at
        if self._answered < self._requested:
            since = min(since, self._requested_at)
        if time.monotonic() - since < timeout:
            return ""
        subject = ("the devices", *_texts(ASKING, self._current))[-1]
        return f"{subject} gave no answer within {timeout:g} s"

    def _own_part(self, rank: int, health: Health) -> Health:
        """Faults count against the whole host. The rest goes only to the ranks that use the GPU."""
        own = self._addresses.get(rank)
        if own is None:  # a worker of an agent such as torchrun may use any of the node's GPUs
            return health
        return health._replace(
            throttled=tuple(throttle for throttle in health.throttled if throttle.pci in own),
            xids=tuple(xid for xid in health.xids if xid.pci in own),
        )

    def close(self) -> None:
        self._is_closed = True
        pid, self.pid = self.pid, None
        while self._descriptors:
            self._loop.remove_reader(self._descriptors[-1])
            os.close(self._descriptors.pop())
        deadline = time.monotonic() + _EXIT_WAIT
        try:
            while pid and not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                os.kill(pid, signal.SIGKILL)
                time.sleep(0.001)
        except OSError:
            pass  # the supervisor has already reaped it


def _texts(wanted: str, lines: list[tuple[str, str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for kind, text in lines if kind == wanted))
