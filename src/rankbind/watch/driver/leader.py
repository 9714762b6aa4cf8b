"""Runs the protocol: turns the parents' messages into events, and carries out its actions."""

from __future__ import annotations

import os
import time

from ...base.errors import RankbindError
from ...base.hints import TYPE_CHECKING, Any, Callable
from ...base.text import count, say
from ...supervisor.loop import Timer
from ..evidence import Evidence
from ..protocol import Phase
from ..protocol import state as protocol
from ..protocol.messages import END, Order, Status
from ..protocol.state import CLOSED, DOWN, NEVER, OUTAGE, OWN, UP, Action, Event, Limit, State
from ..protocol.step import step
from .loop import GuardedLoop
from .output import Output

if TYPE_CHECKING:
    from ...meeting.link import Connection
    from .slurm_job import SlurmJob

_STEP_COST = 2e-5  # events are collected for this many seconds a peer before each step
_CHECK_COST = 5e-4
_FIRST_SAVE = 0.5
_LAST_QUESTION = 1.5  # for Slurm to explain a signal, after which it may soon kill us
_SHORTEST_POLL, _LONGEST_POLL = 2.0, 60.0  # of the time limit
_STEPS_POLL = 0.5
_SECOND_STEP_WAITS = 3.0  # for the step that was first to requeue the job


class Leader:
    def __init__(
        self,
        loop: GuardedLoop,
        state: State,
        connections: dict[int, Connection],
        output: Output,
        obey: Callable[[Order], None],
        job: SlurmJob | None = None,
    ) -> None:
        """`obey` gets the orders for the leader's own ranks. `job` is given under --requeue."""
        self._loop, self._output, self._obey = loop, output, obey
        self.state, self._job = state, job
        self._limit: Limit | None = None
        self._has_explained_signal = False
        self._questions = 0  # to Slurm, for whose answers the protocol waits
        self._connections = dict(connections)
        self._statuses: list[tuple[int, Status]] = []
        self._links: list[tuple[int, str]] = []
        self._shared: dict[Any, Any] = {}
        self._timer: Timer | None = None
        self._checked_at = time.monotonic()
        for number, connection in connections.items():
            connection.outlast_outages()
            self._listen(number, connection)
        self._step_at(0.0)
        loop.call_later(_FIRST_SAVE, self._save_early)
        if job:
            self._follow_limit(job, job.first_limit)

    def _save_early(self) -> None:
        """Write a first record, in case the job is killed before any evidence is collected."""
        if self.state.phase != Phase.OVER:
            self._output.save(self.state.record, is_last=False)

    def _listen(self, number: int, connection: Connection) -> None:
        def read() -> None:
            try:
                for status in connection.receive(Status):
                    self.hear(status, number)
            except RankbindError:
                self._lose(number)

        self._loop.add_reader(connection.fileno(), read)

    def hear(self, status: Status, number: int = OWN) -> None:
        if status.evidence:
            status = status._replace(evidence=tuple(map(self._share, status.evidence)))
        if self.state.peers[number].link == DOWN:
            self._links.append((number, UP))
        self._statuses.append((number, status))
        self._step_soon()

    def _share(self, rank: Evidence) -> Evidence:
        """Thousands of ranks have the same stacks and calls, which are kept once."""
        if len(self._shared) > 10 * len(self.state.peers) + 1000:
            self._shared.clear()
        keep: Any = self._shared.setdefault
        groups = tuple(g._replace(history=keep(g.history, g.history)) for g in rank.groups)
        return rank._replace(
            stack=keep(rank.stack, rank.stack),
            error=keep(rank.error, rank.error),
            waits_at=keep(rank.waits_at, rank.waits_at),
            groups=keep(groups, groups),
        )

    def check_links(self) -> None:
        """Called regularly to find silent connections. TCP keep-alives provide the traffic."""
        if time.monotonic() - self._checked_at < _CHECK_COST * len(self._connections):
            return
        self._checked_at = time.monotonic()
        silences = {number: line.silence() for number, line in self._connections.items()}
        # The parents of one host were last heard at different times, but are lost together.
        is_outage = max(silences.values(), default=0.0) >= OUTAGE
        for number, silence in silences.items():
            link = DOWN if is_outage and silence >= OUTAGE / 2 else UP
            if link != self.state.peers[number].link:
                self._links.append((number, link))
                self._step_soon()

    def _lose(self, number: int) -> None:
        if connection := self._connections.pop(number, None):
            self._loop.remove_reader(connection.fileno())
            connection.close()
            self._links.append((number, CLOSED))
            self._step_soon()

    def _step_soon(self) -> None:
        self._step_at(time.monotonic() + _STEP_COST * len(self._connections))

    def _step_at(self, when: float) -> None:
        if when == NEVER or (self._timer and self._timer.is_pending and self._timer.due <= when):
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(max(0.0, when - time.monotonic()), self._step)

    def _step(self) -> None:
        self._explain_signal()
        event = Event(tuple(self._statuses), tuple(self._links), self._limit, self._questions > 0)
        self._statuses, self._links, self._limit = [], [], None
        before = self.state
        self.state, actions = step(before, event, time.monotonic())
        job, since = self._job, self.state.trained_since
        if job and since and not before.trained_since and self.state.phase != Phase.OVER:
            self._loop.in_background(lambda: job.note_training(since), lambda _: None)
        for action in actions:
            if isinstance(action, protocol.Say):
                self._output.say(action.text)
            elif isinstance(action, protocol.Announce):
                self._output.announce(action.finding)
        # Save before sending orders: once one parent has exited, a launcher may kill the rest.
        if any(isinstance(action, protocol.Save) for action in actions):
            self._output.save(self.state.record, is_last=self.state.phase in Phase.FINAL)
        notifier = self._output.notifier
        if actions and notifier and self._output.speaks_for_job:
            notifier.tell(self.state, actions, self._output.whole, lambda: self._carry_out(actions))
        else:
            self._carry_out(actions)
        if not self._questions:
            self._step_at(self.state.wake_at)

    def _carry_out(self, actions: list[Action]) -> None:
        job = self._job
        orders = (action.order for action in actions if isinstance(action, protocol.Send))
        if any(order.kind == END and order.status for order in orders):
            self._output.flush()  # or the first parent to exit could cut off the verdict
        for position, action in enumerate(actions):
            if isinstance(action, protocol.Send):
                self._send(action.peer, action.order)
            elif job and isinstance(action, protocol.Requeue):
                self._requeue(job, action)
            elif job and isinstance(action, protocol.ExpectRequeue):
                self._expect_requeue(job, action.forbids_others, actions[position + 1 :])
                return

    def _send(self, number: int, order: Order) -> None:
        if number == OWN:
            self._loop.call_later(0, lambda: self._obey(order))
        elif connection := self._connections.get(number):
            try:
                connection.send(order)
            except RankbindError:
                self._lose(number)

    def close(self) -> None:
        self.state.enter(Phase.OVER)
        for number in list(self._connections):
            self._lose(number)

    # Questions and requests to Slurm.

    def _hear_limit(self, limit: Limit | None) -> None:
        """Once the job's fate is known, a late answer that says it still runs is ignored."""
        if limit and (limit.fate or limit.refusal or not (self._limit or self.state.limit).fate):
            self._limit = limit
            self._step_soon()

    def _follow_limit(self, job: SlurmJob, limit: Limit) -> None:
        """The limit may be changed at any time. The nearer it is, the more often we ask."""

        def answered(description: str) -> None:
            self._follow_limit(job, job.limit(description) or limit)

        self._hear_limit(limit)
        pause = min(max((limit.ends_at - time.monotonic()) / 20, _SHORTEST_POLL), _LONGEST_POLL)
        self._loop.call_later(pause, lambda: self._loop.in_background(job.describe, answered))

    def _ask_slurm(self, question: Callable[[], str], then: Callable[[str], None]) -> None:
        """The protocol decides nothing until the answer has come, but the loop goes on."""

        def answered(answer: str) -> None:
            self._questions -= 1
            then(answer)
            self._step_soon()

        self._questions += 1
        self._loop.in_background(question, answered)

    def _explain_signal(self) -> None:
        is_told = any(status.signal and not status.is_notice for _, status in self._statuses)
        if not is_told or self._has_explained_signal or not self._output.speaks_for_job:
            return
        self._has_explained_signal = True
        # Without a slurm.conf, as in a container, scontrol would search DNS for a controller.
        is_in_reach = "SLURM_JOB_ID" in os.environ and os.path.isfile(os.getenv("SLURM_CONF", ""))
        if self._job or is_in_reach:
            from .slurm_job import SlurmJob  # only now, to keep the start quick

            job = self._job or SlurmJob(os.environ)
            self._ask_slurm(
                lambda: job.describe(_LAST_QUESTION),
                lambda description: self._hear_limit(job.after_signal(description)),
            )

    def _expect_requeue(self, job: SlurmJob, forbids_others: bool, rest: list[Action]) -> None:
        """`rest` has the orders to save, which must wait until Slurm would refuse a requeue."""

        def done(answer: str) -> None:
            job.has_forbidden |= answer == "forbidden"
            self._carry_out(rest)

        self._ask_slurm(lambda: job.expect_requeue(forbids_others), done)

    def _requeue(self, job: SlurmJob, action: protocol.Requeue) -> None:
        def await_other_steps() -> None:
            """A requeue would end them too, perhaps in the middle of a checkpoint."""
            if job.other_steps() and time.monotonic() < action.deadline:
                self._loop.call_later(_STEPS_POLL, await_other_steps)
            else:
                self._loop.call_later(0 if job.is_first_to_requeue() else _SECOND_STEP_WAITS, ask)

        def ask() -> None:
            # This blocks the loop on purpose. The ranks have ended or are out of time. And the
            # SIGTERM that the requeue brings must not let us exit before bad hosts are excluded.
            self._hear_limit(job.requeue())

        if action.is_counted:
            job.count_requeue()
        job.end_step()
        if others := job.other_steps():
            say(f"the requeue waits for {count(others, 'other step')} with --requeue")
        await_other_steps()
