"""The leader's phases. `decisions.py` turns the evidence into findings and outcomes."""

from __future__ import annotations

from ...base.errors import shell_status
from ...base.records import TYPE_CHECKING
from .. import policy
from .. import record as records
from ..evidence import ENDED
from . import time_limit
from .messages import ASK, BRIEF, END, HELLO, START, STOP, THOROUGH, Order, Status
from .state import (
    AFTER_SAVING,
    ASKING,
    CLOSED,
    DOWN,
    LAST_CALL,
    NEVER,
    OVER,
    OWN,
    REQUEUING,
    RESTARTING,
    RUNNING,
    SAVING,
    STOPPING,
    UP,
    Action,
    Event,
    Outcome,
    Peer,
    Save,
    Send,
    Settings,
    State,
    Step,
    announce,
    clock_time,
    evidence_of,
    is_blind,
    say,
    to_all,
)

if TYPE_CHECKING:
    from ..record import JobRecord

_FIRST_LOOK = 3.0
_SLOW_ANSWER = 4.0  # a parent may take this long on a loaded host
_VERDICT_DELAY = 0.6  # so that the verdict is printed after the ranks' own tracebacks
_SIGNAL_SPREAD = 1.0  # a scheduler's signal may reach other hosts this much later
_SILENT_PARENT_TIMEOUT = 25.0  # how long past --shutdown-timeout we wait for a silent parent
_LINK_TIMEOUT = 30.0  # how long we wait for a link that is down, once all other parents are done
_REPEAT_AFTER = 15.0  # an older verdict is repeated at the end, as other output may have buried it


def begin(
    settings: Settings, peers: dict[int, Peer], record: JobRecord, now: float, attempt: int = 0
) -> State:
    state = State(settings, peers, record, trained_since=settings.trained_since)
    return _new_attempt(state, attempt, now)


def step(state: State, event: Event, now: float) -> Step:
    if state.phase == OVER:
        return state, []
    state, actions = _greet(_absorb(state, event, now), state)
    phase = None
    while phase != state.phase and state.phase != OVER:
        phase = state.phase
        state, more = _PHASES[phase](state, now)
        actions += more
    return state, actions


def _absorb(state: State, event: Event, now: float) -> State:
    peers = dict(state.peers)
    for number, link in event.links:
        if peers[number].link != CLOSED:
            peers[number] = peers[number]._replace(link=link)
    for number, status in event.statuses:
        peer = peers[number]
        if status.attempt != state.attempt:
            continue
        if status.signal and not peer.status.signal:
            peer = peer._replace(signalled_at=now - status.signal_ago)
        if status.answers == peer.owes:
            peer = peer._replace(owes="")
        if status.evidence is not None:
            peer = peer._replace(evidence=status.evidence, heard_at=now)
        peers[number] = peer._replace(status=status._replace(evidence=None))
    return state._replace(peers=peers, limit=event.limit or state.limit)


def _greet(state: State, before: State) -> Step:
    """Tell each parent which ranks it would lose contact with if the leader were lost.

    One parent, if possible on another host, is made the backup. It would report that loss.
    """

    def hello(of: State) -> Order:
        host = of.peers[OWN].status.host
        ranks = (
            r for peer in of.peers.values() if peer.status.host == host for r in peer.status.ranks
        )
        return Order(HELLO, host=host, ranks=tuple(sorted(ranks)))

    order = hello(state)
    others = [n for n, peer in state.peers.items() if n != OWN and peer.link != CLOSED]
    backup = min(others, key=lambda n: state.peers[n].status.host == order.host, default=None)
    actions: list[Action] = []
    if state.peers[OWN].status.ranks != before.peers[OWN].status.ranks:
        own = order._replace(ranks=state.peers[OWN].status.ranks)
        actions += [Send(number, own) for number in others if number != backup]
    if backup is not None and (order != hello(before) or not state.peers[backup].is_backup):
        actions.append(Send(backup, order._replace(is_backup=True)))
        peers = {**state.peers, backup: state.peers[backup]._replace(is_backup=True)}
        state = state._replace(peers=peers)
    return state, actions


def _alarms(state: State) -> frozenset[object]:
    """The conditions whose appearance or end makes the leader collect evidence at once."""
    found: set[object] = set()
    for number, peer in state.peers.items():
        status = peer.status
        if status.has_failed or (status.signal and not status.is_notice):
            found.add("ending")
        if peer.link != UP and not status.is_done:
            found.add((peer.link, number))
        elif status.is_stalled and not status.is_done:
            found.add("stalled")
    return frozenset(found)


def _running(state: State, now: float) -> Step:
    alarms = _alarms(state)
    busy = [peer for peer in state.peers.values() if not peer.status.is_done]
    if time_limit.is_due(state, now):
        return time_limit.begin_saving(state, now)
    if alarms == state.alarms and all(peer.link != UP for peer in busy):
        done_at = max(peer.heard_at for peer in state.peers.values())
        is_waiting = any(peer.link == DOWN for peer in busy) and now < done_at + _LINK_TIMEOUT
        if is_waiting:
            return state._replace(wake_at=done_at + _LINK_TIMEOUT), []
        return _all_are_done(state, now)
    if alarms == state.alarms and now < state.look_at:
        state, actions, due_at = time_limit.while_running(state, now)
        return state._replace(wake_at=min(state.look_at, due_at)), actions
    return state._replace(phase=ASKING, since=now, wake_at=now), []


def _all_are_done(state: State, now: float) -> Step:
    """Every rank has ended, and none has failed while another still needed it."""
    ranks = evidence_of(state, now)
    state = state._replace(
        record=records.with_ranks(state.record, ranks, state.settings.epoch + now)
    )
    outcome = Outcome(records.FINISHED, 0)
    actions: list[Action] = []
    has_status = any(peer.status.status for peer in state.peers.values())
    if has_status or any(r.world or r.pace or is_blind(state, r, now) for r in ranks):
        from . import decisions  # only now: importing the judge would slow down a short job

        state, actions = decisions.review(state, now)
        outcome = decisions.late_failure(state, now) if has_status else outcome
    return state._replace(phase=STOPPING, since=now, outcome=outcome), actions


def _asking(state: State, now: float) -> Step:
    from . import decisions

    alarms = _alarms(state)
    if "ending" in alarms and time_limit.is_due(state, now):
        return time_limit.begin_saving(state, now)
    if not state.is_round_open:
        return _ask(state, alarms, now) if now >= state.wake_at else (state, [])
    owed = [peer.asked_at for peer in state.peers.values() if peer.link == UP and peer.owes]
    # The more parents there are, the longer it takes to read their answers.
    deadline = max(owed, default=-NEVER) + _SLOW_ANSWER + len(state.peers) / 1000
    if now < deadline:
        return state._replace(wake_at=deadline), []
    if alarms != state.alarms:  # something has changed since the parents answered
        return _ask(state, alarms, now)
    state = state._replace(is_round_open=False)
    decided = decisions.decide(state, now)
    if decided is None:
        return state._replace(wake_at=now + min(0.05 + (now - state.since) / 10, 0.5)), []
    state, actions = decided
    outcome = state.outcome
    if outcome is None:
        return state._replace(phase=RUNNING, since=now), actions
    # After a signal from outside we report at once, since SIGKILL may follow. Its sender also
    # stops the ranks, so we need not.
    speak_at, stop_at = (now, NEVER) if outcome.is_from_outside else (now + _VERDICT_DELAY, now)
    return state._replace(phase=STOPPING, since=now, speak_at=speak_at, stop_at=stop_at), actions


def _ask(state: State, alarms: frozenset[object], now: float) -> Step:
    """Ask for evidence. A parent that has yet to answer is skipped, so its socket cannot fill."""
    depth = THOROUGH if alarms else BRIEF
    asked = [n for n, peer in state.peers.items() if peer.link == UP and peer.owes != depth]
    peers = state.peers | {n: state.peers[n]._replace(owes=depth, asked_at=now) for n in asked}
    state = state._replace(peers=peers, is_round_open=True, alarms=alarms, wake_at=now)
    return state, [Send(number, Order(ASK, state.attempt, depth=depth)) for number in asked]


def _stopping(state: State, now: float) -> Step:
    outcome, peers = state.outcome, state.peers.values()
    assert outcome
    actions: list[Action] = []
    is_left_running = state.stop_at == NEVER and "stopped" not in state.said
    if outcome.is_from_outside and is_left_running and any(p.status.has_failed for p in peers):
        state = state._replace(stop_at=now + _SIGNAL_SPREAD)
    if now >= state.stop_at:
        for number, peer in state.peers.items():
            spared = tuple(outcome.spared.intersection(peer.status.ranks))
            actions.append(Send(number, Order(STOP, state.attempt, ranks=spared)))
        state = state._replace(stop_at=NEVER, said=state.said | {"stopped"})
    gives_up_at = state.since + state.settings.shutdown_timeout + _SILENT_PARENT_TIMEOUT
    busy = [peer for peer in peers if peer.link == UP and not peer.status.is_done]
    if now >= gives_up_at:  # on silent parents only, as a rank in a debugger may take any time
        busy = [peer for peer in busy if not peer.owes]
    if state.spoke_at == NEVER and (now >= state.speak_at or not busy):
        state, spoken = _speak(state, outcome, now)
        actions += spoken
    if busy:
        times = (state.speak_at, state.stop_at, gives_up_at)
        return state._replace(wake_at=min((t for t in times if t > now), default=NEVER)), actions
    state, last = _after_attempt(state, outcome, now)
    return state, actions + last


def _speak(state: State, outcome: Outcome, now: float) -> Step:
    state = state._replace(spoke_at=now, speak_at=NEVER)
    actions: list[Action] = []
    if not outcome.may_restart or state.attempt >= state.settings.max_restarts:
        # Record the job's end now, since a launcher may kill us before the ranks have stopped.
        state = _with_end(state, outcome, outcome.status, now)
    if outcome.finding:
        state, actions = announce(state, outcome.finding, now)
    if outcome.remark:
        state, more = say(state, outcome.remark, now)
        actions += more
    return state, actions


def _with_end(state: State, outcome: Outcome, status: int, now: float) -> State:
    ending = {"ended": clock_time(state, now), "end": outcome.end, "status": status}
    return state._replace(record=state.record._replace(**ending))  # type: ignore[arg-type]


def _after_attempt(state: State, outcome: Outcome, now: float) -> Step:
    peers, ranks = state.peers.values(), evidence_of(state, now)
    status = outcome.status
    if outcome.is_from_outside:
        status = next(filter(None, (shell_status(peer.status.status) for peer in peers)), 0)
    for rank in ranks:  # a failed rank that was still exiting has its real status by now
        if rank.rank in outcome.spared and rank.state == ENDED and (rank.status or 0) > 0:
            status = rank.status or 0
    ended = clock_time(state, now)
    attempt = state.record.attempts[-1]._replace(ended=ended, end=outcome.end, status=status)
    # The ranks' last steps came after the evidence on which the attempt was judged.
    stackless = [rank._replace(stack=(), error=None) for rank in ranks]
    record = records.with_ranks(state.record, stackless, state.settings.epoch + now)
    state = state._replace(record=records.with_attempt(record, attempt))
    actions: list[Action] = []
    is_whole = all(peer.link == UP and peer.status.is_done for peer in peers)
    is_told = any(peer.status.signal and not peer.status.is_notice for peer in peers)
    if (
        outcome.may_restart
        and state.attempt < state.settings.max_restarts
        and is_whole
        and not is_told
    ):
        spares = state.settings.spares
        bad = policy.bad_hosts(state.record) if spares is not None else {}
        if bad and len(bad) <= (spares or 0):  # `launch` starts the next attempt, on other hosts
            return _end(state, outcome, status, now, [])
        for host, why in bad.items():
            state, more = say(state, f"no spare is left for {host}, although {why}", now)
            actions += more
        state, more = _announce_restart(state, now)
        return state, actions + more
    is_buried = now - state.spoke_at > _REPEAT_AFTER or any(
        peer.status.has_killed for peer in peers
    )
    if outcome.summary and is_buried and now > state.spoke_at:
        state, more = say(state, f"the job ended with status {status}: {outcome.summary}", now)
        actions += more
    return _end(state, outcome, status, now, actions)


def _end(state: State, outcome: Outcome, status: int, now: float, actions: list[Action]) -> Step:
    for_all = None if outcome.is_from_outside or not status else status
    state = _with_end(state, outcome, status, now)._replace(phase=OVER, wake_at=NEVER)
    return state, [*actions, Save(), *to_all(state, Order(END, state.attempt, status=for_all))]


def _announce_restart(state: State, now: float) -> Step:
    pause = policy.pause_before_restart(state.record)
    when = f" in {pause:g} s" if pause else ""
    count = f"restart {state.attempt + 1} of at most {state.settings.max_restarts}"
    state, actions = say(state, f"restarting all ranks{when}: {count}", now)
    wake_at = min(now + pause, time_limit.save_at(state))
    return state._replace(phase=RESTARTING, since=now, wake_at=wake_at), actions


def _restarting(state: State, now: float) -> Step:
    peers = state.peers.values()
    assert state.outcome
    if any(p.link != UP or (p.status.signal and not p.status.is_notice) for p in peers):
        return _end(state, state.outcome, state.outcome.status, now, [])
    if now >= time_limit.save_at(state) and time_limit.has_requeues(state):
        return time_limit.leave(state, "the time limit is too near for a restart", now)
    if now < state.wake_at:
        return state, []
    port = max(peer.status.port for peer in peers)
    state = _new_attempt(state, state.attempt + 1, now)
    return state, to_all(state, Order(START, state.attempt, port=port))


def _new_attempt(state: State, number: int, now: float) -> State:
    peers = {
        key: Peer(Status(p.status.host, number, p.status.ranks), p.link, is_backup=p.is_backup)
        for key, p in state.peers.items()
    }
    record = records.with_attempt(state.record, records.Attempt(number, clock_time(state, now)))
    look_at = now + _FIRST_LOOK if state.settings.watches else NEVER
    return State(
        state.settings,
        peers,
        record,
        since=now,
        attempt=number,
        began=now,
        wake_at=look_at,
        look_at=look_at,
        limit=state.limit,
        pauses=state.pauses,
        said=state.said & {"split-job", "not-watched", "cannot-save", "not-resumed"},
        trained_since=state.trained_since,
        should_resume=state.trained_since is not None,
    )


_PHASES = {
    RUNNING: _running,
    ASKING: _asking,
    STOPPING: _stopping,
    RESTARTING: _restarting,
    SAVING: time_limit.saving,
    LAST_CALL: time_limit.last_call,
    AFTER_SAVING: time_limit.after_saving,
    REQUEUING: time_limit.requeuing,
}
