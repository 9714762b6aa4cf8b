"""One attempt: start this node's ranks, and wait until they and their children are gone."""

from __future__ import annotations

import os
import time

from ..base import procfs
from ..base.cpulist import format_list
from ..base.errors import OWN_FAILURE, CommandError, RankbindError
from ..base.hints import TYPE_CHECKING, Callable, Collection, NoReturn, Sequence
from ..base.text import say
from . import error_files
from .family import Family
from .loop import Loop, Timer
from .model import Child, Ending
from .processes import send, signal, signal_trees
from .shared import Shared
from .signals import NOTICES

if TYPE_CHECKING:
    from .logs import Relay

_DYING_TIME = 10.0  # seconds that we wait after SIGKILL, which a process stuck in a driver outlives
_LEFTOVER_POLL = 0.25
_QUIET_WAIT = 2.0  # seconds before we mention leftovers; most end right after their rank


class Attempt:
    def __init__(
        self, parent: Shared, number: int, on_ending: Callable[[Attempt, Ending], None]
    ) -> None:
        self.parent = parent
        self.status = 0  # of the first failure
        self.is_stopping = False
        self.has_killed = False
        self.family = Family(parent)
        self.running = self.family.running  # the ranks that have not ended, by process id
        self._number = number
        self._on_ending = on_ending
        self._relay: Relay | None = None
        self._kill_timer: Timer | None = None

    def say(self, message: str) -> None:
        """Print a message after the ranks' output so far, so that it stands below their lines."""
        self.catch_up()
        say(message)

    def catch_up(self) -> None:
        if self._relay:
            self._relay.catch_up(Loop(), timeout=1.0, is_hurried=lambda: True)

    def start(self, variables_for: Callable[[Attempt, Child], dict[str, str]]) -> None:
        parent = self.parent
        if parent.logs:
            self._relay = parent.logs.open(self._number)
            parent.helpers.add(self._relay.pid)
        parent.receiver.block()
        try:
            for child in parent.local_job.children:
                variables = variables_for(self, child)
                if path := self._error_file(child):
                    variables = {error_files.VARIABLE: path, **variables}
                if (pid := os.fork()) == 0:
                    self._be_child(child, variables)
                self.running[pid] = child
        except OSError as error:
            say(f"error: cannot start another rank: {error.strerror}")
            self.status = OWN_FAILURE
            self.stop()
        finally:
            parent.receiver.unblock()
            if parent.logs:
                parent.logs.close_writers()
        parent.witness.start()

    def wait(self) -> None:
        """Wait for the ranks, for what they leave behind, and until all their output is written."""
        parent = self.parent
        parent.loop.run_until(lambda: not self.running)
        self.tidy()
        if self._relay:
            # After a signal we wait only briefly. The relay goes on without us.
            timeout = min(parent.timeout, _DYING_TIME)
            self._relay.catch_up(parent.loop, timeout, is_hurried=lambda: parent.ended_by)
            self._relay.close()
            self._relay = None

    def _error_file(self, child: Child) -> str | None:
        parent = self.parent
        if not parent.local_job.starts_ranks and os.environ.get(error_files.VARIABLE):
            return os.environ[error_files.VARIABLE]  # an agent above us reads it
        if parent.logs and child.local_rank in parent.logs.error_files:
            return parent.logs.error_files[child.local_rank]
        return parent.folder and f"{parent.folder}/error-{self._number}-{child.local_rank}.json"

    def _be_child(self, child: Child, variables: dict[str, str]) -> NoReturn:
        parent = self.parent
        status = OWN_FAILURE
        try:
            if parent.own_sessions:
                os.setsid()
            parent.watchdog.guard(os.getpid())  # done in the child, so that it is never unguarded
            parent.receiver.restore_in_child()
            if parent.logs:
                parent.logs.start(child, variables)
            else:
                child.start(variables, lambda: None)
        except RankbindError as error:
            say(f"error: {error}")
            status = error.status if isinstance(error, CommandError) else OWN_FAILURE
        except Exception as error:
            say(f"error: cannot start a rank: {error!r}")
        finally:
            os._exit(status)

    def child_ended(self, pid: int, status: int) -> None:
        parent = self.parent
        child = self.running.pop(pid)
        self.family.ended.append(pid)
        if not (parent.own_sessions and send(-pid, 0)):
            parent.watchdog.forget(pid)
        if -status in parent.received and not self.is_stopping and parent.ended_by is None:
            parent.ended_by = -status
        self.status = self.status or status
        if status < 0 and not self.is_stopping:
            self.catch_up()  # after an abort, the watcher reads the cause from the rank's log
        log_file = parent.logs.hidden_stderr.get(child.local_rank) if parent.logs else None
        self._on_ending(self, Ending(child, status, self._error_file(child), log_file))

    def stop(self, spare: Collection[int | None] = ()) -> None:
        """SIGTERM to the ranks except those in `spare`, and SIGKILL to all after the timeout."""
        if self.is_stopping:
            return
        self.is_stopping = True
        if self.parent.ended_by in (signal.SIGTERM, signal.SIGINT):
            return  # the ranks have that signal already, and `Parent` decides when to kill them
        self.start_kill_timer()
        leftovers = self._leftovers()
        ranks = [pid for pid, child in self.running.items() if child.rank not in spare]
        self.family.postpone_descendants()
        self.family.terminate(ranks, only_if_caught=self._may_be_saving())
        for pid in leftovers:
            send(pid, signal.SIGTERM)

    def _may_be_saving(self) -> bool:
        since = time.monotonic() - self.parent.timeout
        notices = (*NOTICES, self.parent.ended_by)
        return any(n in notices and when > since for n, when in self.parent.received.items())

    def start_kill_timer(self) -> None:
        """Kill what still runs after the shutdown timeout. A running timer is left as it is."""
        if self._kill_timer is None:
            timeout = self.parent.timeout
            reason = f"still running after the {timeout:g} s of --shutdown-timeout"
            self._kill_timer = self.parent.loop.call_later(timeout, lambda: self.kill(reason))

    def kill(self, reason: str) -> None:
        leftovers = self._leftovers()
        victims = [_name_ranks(self.running.values())] if self.running else []
        if leftovers:
            victims.append(_name_leftovers(leftovers))
        signal_trees([*self.running, *leftovers], signal.SIGKILL)
        if victims and not self.has_killed:
            self.say(f"killed {' and '.join(victims)} on {self.parent.local_job.host}: {reason}")
            self.parent.loop.call_later(_DYING_TIME, self._give_up)
        self.has_killed = True

    def _give_up(self) -> None:
        """A rank that outlives SIGKILL counts as killed, so that the job can end."""
        parent = self.parent
        for pid, child in list(self.running.items()):
            state = procfs.state(pid) or "unknown"
            self.say(
                f"gave up on {child.name} on {parent.local_job.host} (pid {pid}, state {state}): "
                f"it is still there {_DYING_TIME:g} s after SIGKILL, as when a driver or a file "
                "system hangs. Fix: have the host checked."
            )
            parent.helpers.add(pid)
            parent.watchdog.forget(pid)
            self.child_ended(pid, -signal.SIGKILL)

    def _leftovers(self) -> list[int]:
        """The processes to wait for. Daemons, such as ssh's, count only if the job is stopped."""
        if not self.parent.tidies:
            return []
        return self.family.leftovers(with_daemons=self.is_stopping or self.has_killed)

    def tidy(self) -> None:
        """Give the processes that the ranks left behind the shutdown time to finish.

        After a failure or a stop they are then killed. After a success they may be uploading the
        results, so they are left running, as under torchrun. Call it again after a later `stop`.
        """
        parent = self.parent
        self.family.terminate_postponed()
        start = time.monotonic()
        guarded = set(self.family.ended)
        has_said = self.is_stopping
        pause = 0.005
        while leftovers := self._leftovers():
            for pid in map(abs, leftovers):
                if pid not in guarded:
                    parent.watchdog.guard(pid)
                    guarded.add(pid)
            waited = time.monotonic() - start
            has_succeeded = not (self.status or self.is_stopping or parent.ended_by)
            if self.has_killed:
                self.kill("they were started during the shutdown")
                if waited > parent.timeout + _DYING_TIME:
                    self.say(f"gave up waiting for {_name_leftovers(leftovers)}")
                    break
            elif has_succeeded:
                if waited > parent.timeout:
                    self.say(
                        f"no longer waiting for {_name_leftovers(leftovers)}. rankbind kills "
                        "nothing after a success, but a scheduler may; to wait longer, raise "
                        "--shutdown-timeout"
                    )
                    break
            elif not parent.is_in_schedulers_grace:
                self.start_kill_timer()
            if waited > _QUIET_WAIT and not (has_said or self.has_killed):
                has_said = True
                limit = "" if parent.is_in_schedulers_grace else f" up to {parent.timeout:g} s"
                self.say(f"waiting{limit} for {_name_leftovers(leftovers)}")
            parent.loop.run_until(lambda: False, pause)
            pause = min(2 * pause, _LEFTOVER_POLL)
        for pid in guarded:
            parent.watchdog.forget(pid)
        if self._kill_timer:
            self._kill_timer.cancel()
            self._kill_timer = None


def _name_ranks(children: Collection[Child]) -> str:
    ranks = [child.rank for child in children if child.rank is not None]
    return f"ranks {format_list(ranks)}" if len(ranks) > 1 else next(iter(children)).name


def _name_leftovers(pids: Sequence[int]) -> str:
    """Show only the programs' names, since their arguments may hold passwords."""
    listed = "; ".join(f"pid {abs(pid)} {procfs.name(pid)}".strip() for pid in pids[:3])
    processes = "1 process" if len(pids) == 1 else f"{len(pids)} processes"
    return f"{processes} that the ranks left behind ({listed})"
