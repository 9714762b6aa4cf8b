"""A parent under --watch or --max-restarts: it reports on its ranks, and stops them when told.

It does not exit before the leader has given its verdict, since launchers kill the rest of a job
when the first process fails.
"""

from __future__ import annotations

import os
import time

from ...base.errors import OWN_FAILURE, RankbindError
from ...base.hints import TYPE_CHECKING, Callable, Sequence
from ...base.options import Options
from ...base.text import say
from ...meeting import ports
from ...supervisor.attempt import Attempt
from ...supervisor.listener import Listener
from ...supervisor.model import Child, Ending, LocalJob
from ...supervisor.parent import Parent
from ...supervisor.processes import signal
from ...supervisor.signals import NOTICES
from .. import folder as folders
from ..collect.collector import Collector, Process
from ..evidence import STALE, Evidence
from ..hook.facts import REQUEUE_VARIABLE
from ..protocol.messages import ASK, END, START, STOP, THOROUGH, WATCH_FILES, Order, Status
from ..record import REQUEUED
from . import setup
from .loop import GuardedLoop
from .output import Output, record_paths
from .own_devices import OwnDevices
from .setup import ParentInfo as ParentInfo
from .uplink import Uplink

if TYPE_CHECKING:
    from .saver import Saver

_SHORTEST_POLL, _LONGEST_POLL = 0.5, 2.0
_SAMPLING_POLL = 0.1
_NOTICE_LASTS = 600.0


def watch(
    local_job: LocalJob,
    options: Options,
    info: ParentInfo,
    children: Callable[[int, int], Sequence[Child]],
) -> int:
    """Like `supervise`. `children(attempt, port)` gives the ranks to start in a later attempt."""
    if options.requeue:
        if not (admitted := setup.admit(local_job, options, info)):
            return OWN_FAILURE
        info = admitted
    folder = _make_folder(options)
    with Parent(local_job, options, folder.path if folder else None) as parent:
        watcher = Watcher(parent, options, info, folder)
        attempt = parent.run(watcher, info.step.attempt)
        while (order := watcher.await_order(attempt)) and order.kind == START:
            parent.local_job = local_job._replace(children=children(order.attempt, order.port))
            attempt = parent.run(watcher, order.attempt)
        if folder:
            folder.close()  # after an exception the watchdog removes it
        if info.admitted:
            info.admitted.end_step(is_for_good=watcher.uplink.end != REQUEUED)
        status = order.status if order else None
        return parent.exit_status(attempt.status if status is None else status)


def _make_folder(options: Options) -> folders.Folder | None:
    """The folder that puts the hook into the ranks. Without --watch they get no hook."""
    if not options.watch:
        return None
    folders.tell_outer_watcher(os.environ)
    try:
        return folders.Folder()
    except OSError as error:
        say(f"warning: --watch sees only exit statuses here: /tmp: {error.strerror}")
        return None


class Watcher(Listener):
    # `started` sets these before the loop first runs.
    _attempt: Attempt
    _collector: Collector
    _devices: OwnDevices
    _has_failed: bool

    def __init__(
        self, parent: Parent, options: Options, info: ParentInfo, folder: folders.Folder | None
    ) -> None:
        self._parent, self._options, self._info, self._folder = parent, options, info, folder
        record = setup.first_record(parent.local_job, options, info)
        self._settings = settings = setup.settings_for(parent, options, info, record)
        self._status = Status(parent.local_job.host, info.step.attempt)
        self._order: Order | None = None  # START or END
        self._stop: Order | None = None
        self._saver: Saver | None = None  # under --requeue
        self._is_saving = False
        self._was_thorough = self._has_said_debugger = False
        self._reservation: ports.Reservation | None = None
        self._loop = loop = GuardedLoop(parent.loop, parent.helpers, self._give_up)
        output = Output(
            record_paths(record, options),
            catch_up=lambda: self._attempt.catch_up(),
            is_muted=lambda: folder is not None and folder.has_inner_watcher,
            flush=info.flush_output,
        )
        if options.notify:
            from .notifier import Notifier

            output.notifier = Notifier(loop, options.notify)
        self.uplink = Uplink(loop, info, settings, record, output, self._obey)
        loop.call_later(_SHORTEST_POLL, self._poll)
        if folder:
            loop.add_reader(folder.wake_up, lambda: self._wake_up(folder.wake_up))

    def _give_up(self, error: Exception) -> None:
        """A bug in the watcher must not end the job, so we go on as a plain parent."""
        say(f"warning: the job runs on unwatched, after an internal error: {error!r}")
        self.uplink.close()
        if self._attempt.status:
            self._attempt.stop()

    # The supervisor's calls.

    def variables(self, attempt: Attempt, child: Child) -> dict[str, str]:
        hook = self._folder.variables(os.environ) if self._folder else {}
        return {**hook, REQUEUE_VARIABLE: "1"} if self._options.requeue else hook

    def started(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._has_failed = bool(attempt.status)  # a child could not be forked
        self._loop.call(lambda: self._begin(attempt))

    def rank_ended(self, attempt: Attempt, ending: Ending) -> None:
        self._loop.call(lambda: self._note_end(ending))
        if self._loop.has_failed:
            super().rank_ended(attempt, ending)

    def signalled(self, attempt: Attempt, number: int) -> None:
        if self._saver and number in (*NOTICES, signal.SIGTERM):
            self._saver.note_signal(number)
        if self._parent.ended_by or (self._saver and number in NOTICES):
            self._loop.call(self._report)

    # Following our own ranks.

    def _begin(self, attempt: Attempt) -> None:
        local_job = self._parent.local_job
        self._collector = Collector(local_job.host, local_job.world_size, self._folder)
        self._collector.children = {c.rank: Process(pid) for pid, c in attempt.running.items()}
        self._collector.on_grandchild = self._follow
        self._devices = OwnDevices(self._loop, attempt)
        self._devices.monitor(self._info.devices, self._info.nics)
        if self._options.requeue:
            from .saver import Saver

            self._saver = Saver(self._loop, attempt, self._folder, self._options, self._report)
            if self._is_saving:  # the order to save came before this attempt had started
                self._saver.tell_in(0.0)
        self._report()

    def _follow(self, process: Process) -> None:
        """Watch an agent's worker, to read its status before the agent reaps it."""

        def ended() -> None:
            self._collector.note_unreaped(process)
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

        try:
            descriptor = os.pidfd_open(process.pid or 0)
        except (OSError, AttributeError):
            return  # before Linux 5.3 there is no pidfd, so only the heartbeat tells
        self._loop.add_reader(descriptor, ended)

    def _look(self) -> list[Evidence]:
        ranks = self._collector.gather()
        self._has_failed |= any(rank.has_raised and not rank.in_debugger for rank in ranks)
        return ranks

    def _wake_up(self, pipe: int) -> None:
        """A rank's hook has written to the pipe, as it does when it starts and when it ends."""
        os.read(pipe, 4096)
        if self._attempt.running and not self._stop:
            if any(beat.error for beat in self._collector.beats().values()):
                self._look()  # full evidence is taken only if a rank has raised
            self._report()

    def _note_end(self, ending: Ending) -> None:
        number = ending.child.rank
        child = self._collector.children[number]
        child.log = ending.log_file or ""
        self._collector.note_end(child, ending.status)
        # A crash after the script's end harms no other rank, and one may be saving the model.
        if ending.status:
            finished = [rank.rank for rank in self._look() if rank.finished and rank.status]
            self._has_failed |= number not in finished
        self._report()

    # Reporting to the leader.

    def _report(self, **news: object) -> None:
        """Send our status, with the fields in `news`, if it differs from the last one sent."""
        parent, now = self._parent, time.monotonic()
        notices = [n for n in NOTICES if now - parent.received.get(n, -1e9) < _NOTICE_LASTS]
        number = parent.ended_by or next(iter(notices), None)
        # If a signal has ended our ranks, we report a failure, so that the others stop theirs too.
        is_ended = bool(parent.ended_by and (self._attempt.status or not self._attempt.running))
        status = self._status._replace(
            ranks=self._collector.numbers,
            has_failed=self._has_failed or is_ended,
            status=self._attempt.status,
            signal=number,
            is_notice=bool(number) and not parent.ended_by,
            has_killed=self._attempt.has_killed,
        )._replace(**news, **(self._saver.news if self._saver else {}))  # type: ignore[arg-type]
        if status != self._status:
            self._status = status._replace(evidence=None, answers="")
            self.uplink.send(
                status._replace(signal_ago=now - parent.received.get(number or 0, now))
            )

    def _poll(self) -> None:
        interval = min(max(self._settings.stall / 4, _SHORTEST_POLL), _LONGEST_POLL)
        if self._attempt.running and self._stop:
            self._stop_unless_debugged(self._stop)
            self._stop_blocked_exits(self._stop)
            interval = _SHORTEST_POLL
        elif self._attempt.running:
            ranks = self._look()
            if self._saver:
                self._saver.update(ranks)
            longest = max((r.without_progress for r in ranks if r.is_alive), default=0.0)
            left = self._settings.stall - longest
            self._report(is_stalled=self._settings.watches and left <= 0)
            if self._settings.watches and self._collector.wants_samples:
                interval = _SAMPLING_POLL
            elif left > 0:
                interval = min(interval, max(left, _SHORTEST_POLL))
        self._loop.call_later(interval, self._poll)
        is_signalled = self._parent.ended_by and self._options.requeue
        is_answered = self._stop or self._is_saving or is_signalled
        self.uplink.check(awaits_order=self._status.has_failed and not is_answered)

    # Carrying out the leader's orders.

    def _obey(self, order: Order) -> None:
        if order.kind == ASK:
            self._answer(order.depth)
        elif order.kind == STOP:
            self._stop = order
            self._stop_unless_debugged(order)
        elif order.kind in (START, END):
            self._order = order
        elif self._saver:
            self._is_saving = True
            if order.kind == WATCH_FILES:
                self._answer(THOROUGH)  # for the lines of a save that hangs
            self._saver.obey(order, self._look)

    def _answer(self, depth: str) -> None:
        self._was_thorough = depth == THOROUGH
        evidence = self._evidence(self._was_thorough)
        if self._saver:
            self._saver.update(evidence)
        self._report(answers=depth, evidence=evidence)

    def _evidence(self, thorough: bool) -> tuple[Evidence, ...]:
        return tuple(self._devices.with_health(self._collector.gather(thorough), thorough))

    def _stop_unless_debugged(self, order: Order) -> None:
        if self._attempt.is_stopping:
            return
        may_stay = self._attempt.running and self._settings.hang_timeout is None
        paused = [rank for rank in self._look() if rank.in_debugger] if may_stay else []
        if not paused:
            self._attempt.stop(spare=order.ranks)
        elif not self._has_said_debugger:
            self._has_said_debugger = True
            rank = paused[0]
            say(f"rank {rank.rank} on {rank.host} is left running while it is in a debugger")

    def _stop_blocked_exits(self, order: Order) -> None:
        """Stop a rank that was left to exit, if it waits for stopped ranks, as in MPI_Finalize."""
        if not (order.ranks and self._attempt.is_stopping):
            return
        beats, now = self._collector.beats(), time.monotonic()
        over = {rank for rank, beat in beats.items() if beat.exiting and now - beat.at > STALE}
        if blocked := [pid for pid, child in self._attempt.running.items() if child.rank in over]:
            self._attempt.family.terminate(blocked)
            self._stop = order._replace(ranks=tuple({*order.ranks} - over))

    # Between attempts.

    def await_order(self, attempt: Attempt) -> Order | None:
        """START or END, or None if we must leave without one."""
        parent = self._parent
        if self._status.has_failed and self._settings.max_restarts:
            # Processes that the ranks left behind must be gone before a restart.
            parent.loop.run_until(
                lambda: self._stop or self._is_saving or parent.ended_by or self._loop.has_failed
            )
            attempt.tidy()
        while not self._loop.has_failed:
            self._loop.call(self._report_done)
            self._wait()
            if attempt.is_stopping:
                attempt.tidy()
            order, self._order = self._order, None
            self._devices.close()
            if order is None or order.kind == END:
                return order
            self._status, self._stop = Status(parent.local_job.host, order.attempt), None
            self._was_thorough = False
            if not parent.ended_by:  # otherwise a signal came after the leader sent START
                if self._folder:
                    self._folder.forget()
                return order
        return None

    def _wait(self) -> None:
        """Wait for an order, or for a second Ctrl-C."""
        parent = self._parent
        parent.loop.run_until(
            lambda: self._order or self._loop.has_failed or signal.SIGINT in parent.received
        )
        first = parent.received.get(signal.SIGINT)
        parent.loop.run_until(
            lambda: self._order or self._loop.has_failed or parent.received[signal.SIGINT] != first
        )

    def _report_done(self) -> None:
        # After a failure the leader bases its verdict on this evidence, so it must be thorough.
        is_needed = self._was_thorough or self._status.has_failed
        evidence = self._evidence(thorough=True) if is_needed else tuple(self._collector.gather())
        if is_needed:  # once all parents are done, any of them may make the launcher abort the job
            self._info.flush_output()
        has_port = self._info.has_first_rank and self._settings.max_restarts
        port = self._reserve_port() if has_port else 0
        self._report(is_done=True, is_stalled=False, evidence=evidence, port=port)

    def _reserve_port(self) -> int:
        """Reserve a MASTER_PORT for the next attempt. 0 means that the old one is used again."""
        try:
            fresh = ports.reserve_any(self._options.port_range)
        except RankbindError:
            return 0
        if self._reservation:
            self._reservation.release()
        self._reservation = fresh
        return fresh.port
