"""The leader's phases. `decisions.py` turns the evidence into findings and outcomes."""

from __future__ import annotations

from .. import policy
from .. import record as records
from ..evidence import ENDED
from . import Phase, time_limit
from .messages import ASK, BRIEF, HELLO, START, STOP, THOROUGH
from .state import CLOSED, DOWN, NEVER, OWN, UP, Action, Event, Outcome, Peer, Settings, State

_SLOW_ANSWER = 4.0  # a parent may take this long on a loaded host
_VERDICT_DELAY = 0.6  # so that the verdict is printed after the ranks' own tracebacks
_SIGNAL_SPREAD = 1.0  # a scheduler's signal may reach other hosts this much later
_SILENT_PARENT_TIMEOUT = 25.0  # how long past --shutdown-timeout we wait for a silent parent
_LINK_TIMEOUT = 30.0  # how long we wait for a link that is down, once all other parents are done
_REPEAT_AFTER = 15.0  # an older verdict is repeated at the end, as other output may have buried it


def begin(
    settings: Settings,
    peers: dict[int, Peer],
    record: records.JobRecord,
    now: float,
    attempt: int = 0,
) -> State:
    state = State(settings, peers, record, now)
    state.begin_attempt(attempt)
    return state


def step(before: State, event: Event, now: float) -> tuple[State, list[Action]]:
    if before.phase == Phase.OVER:
        return before, []
    state = before.copy(now)
    _absorb(state, event)
    _greet(state, before)
    phase = None
    while state.phase not in (phase, Phase.OVER) and not event.awaits_scheduler:
        phase = state.phase
        _PHASES[phase](state)
    return state, state.actions


def _absorb(state: State, event: Event) -> None:
    peers = state.peers
    for number, link in event.links:
        if peers[number].link != CLOSED:
            peers[number] = peers[number]._replace(link=link)
    for number, status in event.statuses:
        peer = peers[number]
        if status.attempt != state.attempt:
            continue
        if status.signal and not peer.status.signal:
            peer = peer._replace(signalled_at=state.now - status.signal_ago)
        if status.answers == peer.owes:
            peer = peer._replace(owes="")
        if status.evidence is not None:
            peer = peer._replace(evidence=status.evidence, heard_at=state.now)
        peers[number] = peer._replace(status=status._replace(evidence=None))
    state.limit = event.limit or state.limit


def _greet(state: State, before: State) -> None:
    """Tell each parent which ranks it would lose contact with if the leader were lost.

    One parent, if possible on another host, is made the backup. It would report that loss.
    """

    def on_our_host(of: State) -> tuple[int, ...]:
        return tuple(sorted(r for s in of.statuses if s.host == own.host for r in s.ranks))

    own = state.peers[OWN].status
    others = [n for n, peer in state.peers.items() if n != OWN and peer.link != CLOSED]
    if not others:
        return
    backup = min(others, key=lambda n: state.peers[n].status.host == own.host)
    if own.ranks != before.peers[OWN].status.ranks:
        state.send((n for n in others if n != backup), HELLO, host=own.host, ranks=own.ranks)
    ranks = on_our_host(state)
    is_news = (own.host, ranks) != (before.peers[OWN].status.host, on_our_host(before))
    if is_news or not state.peers[backup].is_backup:
        state.send([backup], HELLO, host=own.host, ranks=ranks, is_backup=True)
        state.peers[backup] = state.peers[backup]._replace(is_backup=True)


def _alarms(state: State) -> frozenset[object]:
    """The conditions whose appearance or end makes the leader collect evidence at once."""
    found: set[object] = {*state.losses.items()}
    if state.has_failed or state.is_signalled:
        found.add("ending")
    if any(peer.status.is_stalled for peer in state.busy.values()):
        found.add("stalled")
    return frozenset(found)


def _running(state: State) -> None:
    if time_limit.is_due(state):
        time_limit.begin_saving(state)
    elif _alarms(state) != state.alarms or (state.busy and state.now >= state.look_at):
        state.enter(Phase.ASKING, state.now)
    elif state.busy:
        state.wake_at = min(state.look_at, time_limit.while_running(state))
    else:
        state.wake_at = max(peer.heard_at for peer in state.peers.values()) + _LINK_TIMEOUT
        if DOWN not in state.losses.values() or state.now >= state.wake_at:
            _all_are_done(state)


def _all_are_done(state: State) -> None:
    """Every rank has ended, and none has failed while another still needed it."""
    ranks = state.evidence()
    state.note_ranks(ranks)
    state.outcome = Outcome(records.FINISHED, 0)
    if state.first_status or any(r.world or r.pace or state.is_blind(r) for r in ranks):
        from . import decisions  # only now: importing the judge would slow down a short job

        decisions.review(state)
    state.enter(Phase.STOPPING)


def _asking(state: State) -> None:
    from . import decisions

    now, alarms = state.now, _alarms(state)
    owed = [peer.asked_at for peer in state.peers.values() if peer.link == UP and peer.owes]
    # The more parents there are, the longer it takes to read their answers.
    deadline = max(owed, default=-NEVER) + _SLOW_ANSWER + len(state.peers) / 1000
    if "ending" in alarms and time_limit.is_due(state):
        time_limit.begin_saving(state)
    elif not state.is_round_open:
        if now >= state.wake_at:
            _ask(state, alarms)
    elif now < deadline:
        state.wake_at = deadline
    elif alarms != state.alarms:  # something has changed since the parents answered
        _ask(state, alarms)
    else:
        state.is_round_open = False
        if not decisions.decide(state):
            state.wake_at = now + min(0.05 + (now - state.since) / 10, 0.5)
        elif state.outcome is None:
            state.enter(Phase.RUNNING)
        elif state.outcome.is_from_outside:
            # We report at once, since SIGKILL may follow. The signal's sender stops the ranks.
            state.speak_at = now
            state.enter(Phase.STOPPING)
        else:
            state.speak_at, state.stop_at = now + _VERDICT_DELAY, now
            state.enter(Phase.STOPPING)


def _ask(state: State, alarms: frozenset[object]) -> None:
    """Ask for evidence. A parent that has yet to answer is skipped, so its socket cannot fill."""
    depth = THOROUGH if alarms else BRIEF
    asked = [n for n, peer in state.peers.items() if peer.link == UP and peer.owes != depth]
    state.peers |= {n: state.peers[n]._replace(owes=depth, asked_at=state.now) for n in asked}
    state.is_round_open, state.alarms, state.wake_at = True, alarms, state.now
    state.send(asked, ASK, depth=depth)


def _stopping(state: State) -> None:
    now, outcome = state.now, state.outcome
    assert outcome
    is_left_running = state.stop_at == NEVER and "stopped" not in state.said
    if outcome.is_from_outside and is_left_running and state.has_failed:
        state.stop_at = now + _SIGNAL_SPREAD
    if now >= state.stop_at:
        for number, peer in state.peers.items():
            state.send([number], STOP, ranks=tuple(outcome.spared.intersection(peer.status.ranks)))
        state.stop_at, state.said = NEVER, state.said | {"stopped"}
    # We give up only on silent parents, as a rank in a debugger may take any time.
    gives_up_at = state.since + state.settings.shutdown_timeout + _SILENT_PARENT_TIMEOUT
    is_busy = any(now < gives_up_at or not peer.owes for peer in state.busy.values())
    if state.spoke_at == NEVER and (now >= state.speak_at or not is_busy):
        _speak(state, outcome)
    if is_busy:
        times = (state.speak_at, state.stop_at, gives_up_at)
        state.wake_at = min((time for time in times if time > now), default=NEVER)
    else:
        _after_attempt(state, outcome)


def _may_restart(state: State, outcome: Outcome) -> bool:
    return outcome.may_restart and state.attempt < state.settings.max_restarts


def _speak(state: State, outcome: Outcome) -> None:
    state.spoke_at, state.speak_at = state.now, NEVER
    if not _may_restart(state, outcome):
        # Record the job's end now, since a launcher may kill us before the ranks have stopped.
        state.note_jobs_end(outcome.end, outcome.status)
    if outcome.finding:
        state.announce(outcome.finding)
    if outcome.remark:
        state.say(outcome.remark)


def _after_attempt(state: State, outcome: Outcome) -> None:
    ranks = state.evidence()
    status = state.first_status if outcome.is_from_outside else outcome.status
    for rank in ranks:  # a failed rank that was still exiting has its real status by now
        if rank.rank in outcome.spared and rank.state == ENDED and rank.status and rank.status > 0:
            status = rank.status
    # The ranks' last steps came after the evidence on which the attempt was judged.
    state.note_ranks([rank._replace(stack=(), error=None) for rank in ranks])
    state.note_attempts_end(outcome.end, status)
    is_whole = all(peer.link == UP and peer.status.is_done for peer in state.peers.values())
    if _may_restart(state, outcome) and is_whole and not state.is_signalled:
        spares = state.settings.spares
        bad = policy.bad_hosts(state.record) if spares is not None else {}
        if bad and len(bad) <= (spares or 0):  # `launch` starts the next attempt, on other hosts
            _end(state, outcome, status)
        else:
            _announce_restart(state, bad)
        return
    ago = state.now - state.spoke_at
    is_buried = ago > _REPEAT_AFTER or any(own.has_killed for own in state.statuses)
    if outcome.summary and is_buried and ago > 0:
        state.say(f"the job ended with status {status}: {outcome.summary}")
    _end(state, outcome, status)


def _end(state: State, outcome: Outcome, status: int) -> None:
    state.note_jobs_end(outcome.end, status)
    state.dismiss(None if outcome.is_from_outside or not status else status)


def _announce_restart(state: State, bad_hosts: dict[str, str]) -> None:
    for host, why in bad_hosts.items():
        state.say(f"no spare is left for {host}, although {why}")
    pause = policy.pause_before_restart(state.record)
    when = f" in {pause:g} s" if pause else ""
    count = f"restart {state.attempt + 1} of at most {state.settings.max_restarts}"
    state.say(f"restarting all ranks{when}: {count}")
    state.enter(Phase.RESTARTING, min(state.now + pause, time_limit.save_at(state)))


def _restarting(state: State) -> None:
    assert state.outcome
    if state.is_signalled or any(peer.link != UP for peer in state.peers.values()):
        _end(state, state.outcome, state.outcome.status)
    elif state.now >= time_limit.save_at(state) and time_limit.has_requeues(state):
        time_limit.leave(state, "the time limit is too near for a restart")
    elif state.now >= state.wake_at:
        port = max(status.port for status in state.statuses)
        state.begin_attempt(state.attempt + 1)
        state.send(state.peers, START, port=port)


_PHASES = {
    Phase.RUNNING: _running,
    Phase.ASKING: _asking,
    Phase.STOPPING: _stopping,
    Phase.RESTARTING: _restarting,
    Phase.SAVING: time_limit.saving,
    Phase.LAST_CALL: time_limit.last_call,
    Phase.AFTER_SAVING: time_limit.after_saving,
    Phase.REQUEUING: time_limit.requeuing,
}
