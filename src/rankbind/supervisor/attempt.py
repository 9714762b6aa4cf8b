"""One attempt: start this node's ranks, and wait until they and their children are gone."""

from __future__ import annotations

import os
import time

from ..base.errors import OWN_FAILURE, CommandError, RankbindError
from ..base.hints import TYPE_CHECKING, Collection, NoReturn
from ..base.text import say
from . import error_files
from .family import Family
from .model import Child, Ending
from .processes import send, signal
from .shared import Shared
from .signals import NOTICES
from .stopping import DYING_TIME, Shutdown, describe_leftovers

if TYPE_CHECKING:
    from typing import Protocol

    from .relay import Relay

    class Hooks(Protocol):
        """What an attempt calls. `listener.py` has the usual implementation."""

        def variables(self, attempt: Attempt, child: Child) -> dict[str, str]: ...
        def started(self, attempt: Attempt) -> None: ...
        def rank_ended(self, attempt: Attempt, ending: Ending) -> None: ...


_LEFTOVER_POLL = 0.25
_QUIET_WAIT = 2.0  # seconds before we mention leftovers; most end right after their rank


class Attempt:
    def __init__(self, parent: Shared, listener: Hooks, number: int) -> None:
        self.parent = parent
        self.number = number
        self.endings: list[Ending] = []
        self.status = 0  # of the first failure
        self.is_stopping = False
        self.family = Family(parent.own_sessions, parent.outsiders)
        self.shutdown = Shutdown(parent, self.family, self._leftovers, self.say, self._abandon)
        self._listener = listener
        self._relay: Relay | None = None

    @property
    def running(self) -> dict[int, Child]:
        """The ranks that have not ended, by process id."""
        return self.family.running

    def say(self, message: str) -> None:
        """Print a message after the ranks' output so far, so that it stands below their lines."""
        self.catch_up()
        say(message)

    def catch_up(self) -> None:
        if self._relay:
            self._relay.catch_up(timeout=1.0)

    def stop(self, spare: Collection[int | None] = ()) -> None:
        """SIGTERM to the ranks except those in `spare`, and SIGKILL to all after the timeout."""
        if self.is_stopping:
            return
        self.is_stopping = True
        if self.parent.ended_by in (signal.SIGTERM, signal.SIGINT):
            return  # the ranks have that signal already, and `Parent` decides when to kill them
        self.shutdown.start_clock()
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

    def run(self) -> None:
        parent = self.parent
        if parent.logs:
            self._relay = parent.logs.open(parent.loop, self.number)
            parent.helpers.add(self._relay.pid)
        self._start_children()
        parent.witness.start()
        self._listener.started(self)
        parent.loop.run_until(lambda: not self.running)
        self.tidy()
        if self._relay:
            self._wait_for_logs(self._relay)
            self._relay = None

    def _start_children(self) -> None:
        parent = self.parent
        parent.receiver.block()
        try:
            for child in parent.local_job.children:
                variables = self._listener.variables(self, child)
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

    def _error_file(self, child: Child) -> str | None:
        parent = self.parent
        if not parent.local_job.starts_ranks and os.environ.get(error_files.VARIABLE):
            return os.environ[error_files.VARIABLE]  # an agent above us reads it
        if parent.logs and child.local_rank in parent.logs.error_files:
            return parent.logs.error_files[child.local_rank]
        return parent.folder and f"{parent.folder}/error-{self.number}-{child.local_rank}.json"

    def _be_child(self, child: Child, variables: dict[str, str]) -> NoReturn:
        parent = self.parent
        status = OWN_FAILURE
        console: list[int] = []

        def before_exec() -> None:
            if parent.logs:
                console.append(os.dup(2))
                parent.logs.connect(child)

        try:
            try:
                if parent.own_sessions:
                    os.setsid()
                # Done in the child, so that it is never unguarded.
                parent.watchdog.guard(os.getpid())
                parent.receiver.restore_in_child()
                child.start(variables, before_exec)
            finally:
                if console:
                    os.dup2(console[0], 2)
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
        ending = Ending(
            child=child,
            pid=pid,
            status=status,
            error_file=self._error_file(child),
            log_file=parent.logs.hidden_stderr.get(child.local_rank) if parent.logs else None,
        )
        self.endings.append(ending)
        self._listener.rank_ended(self, ending)

    def _abandon(self, pid: int) -> None:
        """A rank that outlives SIGKILL counts as killed, so that the job can end."""
        self.parent.helpers.add(pid)
        self.parent.watchdog.forget(pid)
        self.child_ended(pid, -signal.SIGKILL)

    def _leftovers(self) -> list[int]:
        """The processes to wait for. Daemons, such as ssh's, count only if the job is stopped."""
        if not self.parent.tidies:
            return []
        return self.family.leftovers(with_daemons=self.is_stopping or self.shutdown.has_killed)

    @property
    def _has_succeeded(self) -> bool:
        """Every rank exited with status 0, and nobody has asked the job to stop."""
        return not (self.status or self.is_stopping or self.parent.ended_by)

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
            if self.shutdown.has_killed:
                self.shutdown.kill("they were started during the shutdown")
                if waited > parent.timeout + DYING_TIME:
                    self.say(f"gave up waiting for {describe_leftovers(leftovers)}")
                    break
            elif self._has_succeeded:
                if waited > parent.timeout:
                    self.say(
                        f"no longer waiting for {describe_leftovers(leftovers)}. rankbind kills "
                        "nothing after a success, but a scheduler may; to wait longer, raise "
                        "--shutdown-timeout"
                    )
                    break
            elif not parent.is_in_schedulers_grace:
                self.shutdown.start_clock()
            if waited > _QUIET_WAIT and not (has_said or self.shutdown.has_killed):
                has_said = True
                limit = "" if parent.is_in_schedulers_grace else f" up to {parent.timeout:g} s"
                self.say(f"waiting{limit} for {describe_leftovers(leftovers)}")
            parent.loop.run_until(lambda: False, pause)
            pause = min(2 * pause, _LEFTOVER_POLL)
        for pid in guarded:
            parent.watchdog.forget(pid)
        self.shutdown.cancel()

    def _wait_for_logs(self, relay: Relay) -> None:
        """Wait until all output is written, or briefly after a signal. The relay exits later."""
        parent = self.parent
        relay.ask_to_catch_up()
        parent.loop.run_until(lambda: relay.has_caught_up or parent.ended_by)
        parent.loop.run_until(lambda: relay.has_caught_up, min(parent.timeout, DYING_TIME))
        relay.close()
