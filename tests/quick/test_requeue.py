"""--requeue without Slurm: its refusals, and seeded random histories on a fake clock."""

import random

import pytest

from rankbind.watch.protocol.messages import ASK, END, SAVE, START, STOP, Status
from rankbind.watch.protocol.state import (
    NEVER,
    OVER,
    OWN,
    PREEMPTED,
    Event,
    Limit,
    Peer,
    Requeue,
    Send,
    Settings,
)
from rankbind.watch.protocol.step import begin, step
from rankbind.watch.record import JobRecord
from support import local
from support.evidence import CORRUPT, ended, training

PARENTS = (OWN, 1, 2)
LIMIT, TICK = 100.0, 0.5


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--requeue", 1], 125, "only in a Slurm job"),
        (["--save-before", 9], 2, "without --requeue"),
        (["--requeue", 1, "--save-signal", "KILL"], 2, "a signal that a script can handle"),
    ],
)
def test_what_cannot_work_is_refused(flags, status, words):
    local.refused(local.rankbind("run", *flags, "echo", "ran"), status, words)


class History:
    """One run of a job, up to its time limit."""

    def __init__(self, seed):
        pick = random.Random(seed)

        def sometimes(low, high):
            return pick.uniform(low, high) if pick.random() < 0.3 else NEVER

        self.finishes, self.crashes = sometimes(1, 120), sometimes(1, 120)
        self.signal_at = sometimes(1, LIMIT)
        self.fate = pick.choice(["cancelled", "requeued", PREEMPTED])
        self.saves_in = [pick.choice([0, 3, 10, NEVER]) for _ in PARENTS]
        self.is_refused = pick.random() < 0.1
        self.settings = Settings(
            len(PARENTS),
            max_restarts=pick.choice([0, 2]),
            requeues=2,
            requeued=pick.randrange(3),
            save_before=pick.choice([None, 20.0]),
        )
        self.requeues, self.saves, self.ends = [], [], []
        self.attempt, self.began, self.endings = 0, 0.0, {}

    def status(self, parent, now, answers):
        number, age = max(parent, 0), now - self.began
        told = min([self.signal_at, *(time for time, whom in self.saves if whom == parent)])
        if now >= LIMIT:
            self.endings.setdefault(parent, ended(number, -15, 0.0))
        elif age >= self.crashes and number == 1:
            self.endings.setdefault(parent, ended(number, error=CORRUPT, ago=0.0))
        elif age >= self.finishes or now >= told + self.saves_in[number]:
            self.endings.setdefault(parent, ended(number, 0))
        rank = self.endings.get(parent, training(number))
        return Status(
            rank.host,
            self.attempt,
            (number,),
            has_failed=bool(rank.status),
            is_done=not rank.is_alive,
            status=rank.status or 0,
            signal=15 if now >= min(self.signal_at, LIMIT) else None,
            answers=answers,
            evidence=(rank,),
        )

    def run(self):
        peers = {parent: Peer(Status()) for parent in PARENTS}
        state, asked, answer = begin(self.settings, peers, JobRecord("7", ""), 0.0), {}, None
        for now in (tick * TICK for tick in range(400)):
            fate = self.fate if now >= self.signal_at else "time-limit" if now >= LIMIT else ""
            statuses = tuple((p, self.status(p, now, asked.pop(p, ""))) for p in PARENTS)
            event = Event(statuses, limit=answer or Limit(LIMIT, LIMIT, fate))
            state, actions = step(state, event, now)
            for action in actions:
                if isinstance(action, Requeue):
                    self.requeues.append(now)
                    answer = Limit(refusal="no") if self.is_refused else Limit(fate="requeued")
                elif isinstance(action, Send):
                    self.obey(action.peer, action.order, now, asked)
            if state.phase == OVER:
                break
        return state

    def obey(self, parent, order, now, asked):
        if order.kind == ASK:
            asked[parent] = order.depth
        elif order.kind == SAVE:
            self.saves.append((now, parent))
        elif order.kind == STOP:
            self.endings.setdefault(parent, ended(max(parent, 0), -15, 0.0))
        elif order.kind == START:
            self.attempt, self.began, self.endings = order.attempt, now, {}
        elif order.kind == END:
            self.ends.append(parent)


def test_random_histories():
    seen = set()
    for seed in range(80):
        history = History(seed)
        state, settings = history.run(), history.settings
        end = state.record.end
        seen.add(end)
        assert (state.phase, history.ends) == (OVER, list(PARENTS)), seed
        assert [parent for _, parent in history.saves] in ([], list(PARENTS)), seed
        assert len(history.requeues) <= (settings.requeued < settings.requeues), seed
        for time in history.requeues:
            assert time < history.signal_at or history.fate == PREEMPTED, seed
            assert end == ("time-limit" if history.is_refused else "requeued"), seed
        assert end != "finished" or not history.saves, seed
        if min(history.finishes, history.crashes, history.signal_at) == NEVER:
            assert history.saves, seed
            assert settings.requeued == settings.requeues or history.requeues[0] < LIMIT, seed
    assert seen == {"finished", "failed", "cancelled", "requeued", "time-limit"}
