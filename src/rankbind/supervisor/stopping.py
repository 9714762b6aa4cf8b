"""The shutdown timer: how long ranks and their leftover processes have before they are killed."""

from __future__ import annotations

from ..base import procfs
from ..base.cpulist import format_list
from ..base.hints import Callable, Sequence
from .family import Family
from .loop import Timer
from .processes import signal, signal_trees
from .shared import Shared

DYING_TIME = 10.0  # seconds that we wait after SIGKILL, which a process stuck in a driver outlives


class Shutdown:
    def __init__(
        self,
        parent: Shared,
        family: Family,
        leftovers: Callable[[], list[int]],
        say: Callable[[str], None],
        abandon: Callable[[int], None],
    ) -> None:
        self._parent = parent
        self._family = family
        self._leftovers = leftovers
        self._host = parent.local_job.host
        self._say = say
        self._abandon = abandon
        self._clock: Timer | None = None
        self.has_killed = False

    def start_clock(self) -> None:
        """Start the timer, unless it is running already."""
        if self._clock is None:
            reason = f"still running after the {self._parent.timeout:g} s of --shutdown-timeout"
            self._clock = self._parent.loop.call_later(
                self._parent.timeout, lambda: self.kill(reason)
            )

    def cancel(self) -> None:
        if self._clock:
            self._clock.cancel()
            self._clock = None

    def kill(self, reason: str) -> None:
        ranks, leftovers = self._family.running, self._leftovers()
        victims = [_ranks([child.rank for child in ranks.values()])] if ranks else []
        if leftovers:
            victims.append(describe_leftovers(leftovers))
        signal_trees([*ranks, *leftovers], signal.SIGKILL)
        if victims and not self.has_killed:
            self._say(f"killed {' and '.join(victims)} on {self._host}: {reason}")
        if ranks and not self.has_killed:
            self._parent.loop.call_later(DYING_TIME, self._give_up)
        self.has_killed = True

    def _give_up(self) -> None:
        for pid, child in list(self._family.running.items()):
            state = procfs.state(pid) or "unknown"
            self._say(
                f"gave up on {_ranks([child.rank])} on {self._host} (pid {pid}, state {state}): it "
                f"is still there {DYING_TIME:g} s after SIGKILL, as when a driver or a file system "
                "hangs. Fix: have the host checked."
            )
            self._abandon(pid)


def _ranks(numbers: Sequence[int | None]) -> str:
    known = [number for number in numbers if number is not None]
    if not known:
        return "the command"
    return f"rank {known[0]}" if len(known) == 1 else f"ranks {format_list(known)}"


def describe_leftovers(pids: Sequence[int]) -> str:
    """By their programs' names alone, since their arguments may hold passwords."""
    listed = "; ".join(f"pid {abs(pid)} {procfs.name(pid)}".strip() for pid in pids[:3])
    processes = "1 process" if len(pids) == 1 else f"{len(pids)} processes"
    return f"{processes} that the ranks left behind ({listed})"
