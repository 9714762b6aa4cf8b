"""--requeue without Slurm: its refusals, and seeded random histories on a fake clock."""

import random
from dataclasses import dataclass

import pytest

from rankbind.watch.protocol import Phase
from rankbind.watch.protocol.messages import (
    AFTER_SAVE,
    ASK,
    END,
    FINISH,
    SAVE,
    START,
    STOP,
    WATCH_FILES,
    Status,
)
from rankbind.watch.protocol.state import (
    NEVER,
    OWN,
    PREEMPTED,
    Announce,
    Event,
    ExpectRequeue,
    Limit,
    Peer,
    Requeue,
    Send,
    Settings,
)
from rankbind.watch.protocol.step import begin, step
from rankbind.watch.record import JobRecord
from support import local
from support.evidence import CORRUPT, ended, still, training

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


@dataclass
class Run:
    """One run of a job of three ranks, up to its time limit. Times are seconds from its start."""

    handles_from: float = 0.0
    saves_in: tuple = (3, 3, 3)  # each rank's time from the signal to its exit
    may_exit: bool = True  # as against Lightning, which saves and trains on
    finishes: float = NEVER  # from the start of the attempt, as is the next
    crashes: float = NEVER
    error: object = CORRUPT
    writes: tuple = (NEVER, NEVER)  # when rank 0 begins and ends writing a file
    signal_at: float = NEVER  # SIGTERM from outside
    fate: str = "cancelled"  # as Slurm explains that signal
    copies_in: float = 1.0  # --after-save
    is_refused: bool = False

    def play(self, **settings):
        self.settings = Settings(len(PARENTS), **{"requeues": 2, "save_before": 40.0} | settings)
        self.actions, self.orders, self.endings, self.attempt, self.began = [], [], {}, 0, 0.0
        peers = {parent: Peer(Status()) for parent in PARENTS}
        state, self.asked, answer = begin(self.settings, peers, JobRecord("7", ""), 0.0), {}, None
        for now in (tick * TICK for tick in range(400)):
            fate = self.fate if now >= self.signal_at else ""
            fate = fate or ("time-limit" if now >= LIMIT else "")
            statuses = tuple((parent, self.status(parent, now)) for parent in PARENTS)
            event = Event(statuses, limit=answer or Limit(LIMIT, LIMIT, fate))
            state, actions = step(state, event, now)
            self.actions += [(now, action) for action in actions]
            for action in actions:
                if isinstance(action, Requeue):
                    answer = Limit(refusal="no") if self.is_refused else Limit(fate="requeued")
                elif isinstance(action, Send):
                    self.obey(action.peer, action.order, now)
            if state.phase == Phase.OVER:
                break
        self.state, self.end = state, state.record.end
        return self

    def when(self, kind, parent=None):
        """When that order was first given."""
        times = (t for t, whom, given in self.orders if given == kind and parent in (None, whom))
        return next(times, NEVER)

    def taken(self, kind):
        return [(time, action) for time, action in self.actions if isinstance(action, kind)]

    @property
    def findings(self):
        return [(action.finding.code, action.finding.ranks) for _, action in self.taken(Announce)]

    def status(self, parent, now):
        number, age = max(parent, 0), now - self.began
        told = min(self.signal_at, max(self.when(SAVE, parent), self.handles_from))
        is_writing = number == 0 and self.writes[0] <= now < self.writes[1]
        if now >= LIMIT or (now > self.when(FINISH, parent) and not is_writing):
            self.endings.setdefault(parent, ended(number, -15, 0.0))
        elif age >= self.crashes and number == 1:
            self.endings.setdefault(parent, ended(number, error=self.error, ago=0.0))
        elif age >= self.finishes or (self.may_exit and now >= told + self.saves_in[number]):
            self.endings.setdefault(parent, ended(number, 0))
        is_saving = now > told and self.may_exit
        alive = still(number, idle=now - told) if is_saving else training(number)
        rank = self.endings.get(parent, alive)
        return Status(
            rank.host,
            self.attempt,
            (number,),
            has_failed=bool(rank.status),
            is_done=not rank.is_alive,
            status=rank.status or 0,
            signal=15 if now >= min(self.signal_at, LIMIT) else None,
            can_save=now >= self.handles_from and rank.is_alive,
            was_told=now >= told,
            may_have_saved=now >= told and self.may_exit,
            writes="/job/last.pt" * is_writing if now > self.when(WATCH_FILES, parent) else None,
            after_save="" if now >= self.when(AFTER_SAVE, parent) + self.copies_in else None,
            answers=self.asked.pop(parent, ""),
            evidence=(rank,),
        )

    def obey(self, parent, order, now):
        self.orders.append((now, parent, order.kind))
        if order.kind == ASK:
            self.asked[parent] = order.depth
        elif order.kind == STOP:
            self.endings.setdefault(parent, ended(max(parent, 0), -15, 0.0))
        elif order.kind == START:
            self.attempt, self.began, self.endings = order.attempt, now, {}


def test_the_job_is_requeued_when_the_slowest_rank_has_saved():
    run = Run(saves_in=(20, 0, 0)).play()
    assert (run.when(SAVE), run.when(STOP), run.findings) == (60, NEVER, [])
    assert (run.end, [time for time, _ in run.taken(Requeue)]) == ("requeued", [80])


def test_a_script_without_a_handler_may_yet_finish():
    run = Run(handles_from=NEVER, finishes=85).play()
    assert (run.end, run.when(SAVE), run.when(FINISH)) == ("finished", NEVER, NEVER)


def test_a_script_without_a_handler_is_ended_only_for_a_requeue():
    assert 90 <= Run(handles_from=NEVER).play().when(FINISH) <= 91
    last = Run(handles_from=NEVER, finishes=99).play(requeued=2)
    assert (last.end, last.when(FINISH)) == ("finished", NEVER)


def test_a_script_that_gets_its_handler_late_is_told_then():
    run = Run(handles_from=70).play()
    assert (run.when(SAVE), run.end) == (70, "requeued")


def test_no_rank_is_ended_while_one_writes_a_file():
    run = Run(handles_from=NEVER, writes=(80, 95)).play()
    assert (run.when(FINISH), run.end, run.findings) == (95, "requeued", [])


def test_a_file_that_outlasts_the_limit_is_named():
    run = Run(handles_from=NEVER, writes=(80, NEVER)).play()
    ((time, _),), ((_, said),) = run.taken(Requeue), run.taken(Announce)
    assert 98 <= time < LIMIT and "/job/last.pt is still being written" in said.finding.evidence


def test_a_save_that_hangs_is_named_and_the_job_requeued():
    run = Run(saves_in=(3, NEVER, 3)).play()
    assert (run.findings, run.end) == ([("cannot-save", (1,))], "requeued")
    assert run.state.record.findings[0].line == 88


def test_a_rank_that_raises_while_saving_gets_its_verdict():
    run = Run(crashes=61).play()
    assert (run.findings, run.end) == ([("rank-failed", (1,)), ("cannot-save", (1,))], "failed")


def test_a_script_whose_own_requeue_was_forbidden_has_saved():
    error = CORRUPT._replace(kind="CalledProcessError", message="Command 'scontrol ...' failed")
    run = Run(crashes=61, error=error).play(has_after_save=True)
    assert (run.findings, run.end) == ([], "requeued")


def test_status_0_means_finished_if_the_handler_never_ends_the_script():
    assert Run(may_exit=False, finishes=70).play(requeued=2).end == "finished"
    assert Run(saves_in=(10, 10, 10)).play(requeued=2).end == "time-limit"


@pytest.mark.parametrize(("copies_in", "findings"), [(5, []), (NEVER, [("cannot-save", ())])])
def test_after_save_runs_once_a_host_between_the_ranks_and_the_requeue(copies_in, findings):
    run = Run(copies_in=copies_in).play(has_after_save=True)
    assert [(time, who) for time, who, kind in run.orders if kind == AFTER_SAVE] == [
        (63, 2),
        (63, OWN),
    ]
    assert 68 <= run.taken(Requeue)[0][0] < LIMIT and run.findings == findings
    assert run.taken(ExpectRequeue)[0][1].forbids_others


def test_a_preemption_needs_no_requeue_left_and_forbids_none():
    run = Run(signal_at=10, fate=PREEMPTED).play(requeued=2)
    assert (run.end, run.taken(ExpectRequeue)) == ("requeued", [])
    assert not run.taken(Requeue)[0][1].is_counted


def test_slurms_own_early_sigterm_leads_to_a_requeue():
    assert Run(signal_at=50, fate="").play().end == "requeued"
    assert Run(signal_at=50, fate="cancelled").play().end == "cancelled"


def test_a_failure_near_the_limit_is_restarted_if_no_requeue_is_left():
    run = Run(handles_from=NEVER, crashes=65).play(requeued=2, max_restarts=1)
    assert len(run.state.record.attempts) == 2


def test_random_histories():
    seen = set()
    for seed in range(80):
        pick = random.Random(seed)

        def sometimes(low, high, pick=pick):
            return pick.uniform(low, high) if pick.random() < 0.3 else NEVER

        run = Run(
            handles_from=pick.choice([0, 0, 85, NEVER]),
            saves_in=tuple(pick.choice([0, 3, 10, NEVER]) for _ in PARENTS),
            finishes=sometimes(1, 120),
            crashes=sometimes(1, 120),
            writes=(sometimes(50, 100), pick.uniform(80, 110)),
            signal_at=sometimes(1, LIMIT),
            fate=pick.choice(["cancelled", "requeued", PREEMPTED, ""]),
            copies_in=pick.choice([1, 8, NEVER]),
            is_refused=pick.random() < 0.1,
        ).play(
            max_restarts=pick.choice([0, 2]),
            requeued=pick.randrange(3),
            save_before=pick.choice([None, 20.0]),
            has_after_save=pick.random() < 0.3,
        )
        seen.add(run.end)
        requeues, has_requeues = run.taken(Requeue), run.settings.requeued < run.settings.requeues
        assert [parent for _, parent, kind in run.orders if kind == END] == list(PARENTS), seed
        assert [parent for _, parent, kind in run.orders if kind == SAVE] in ([], [*PARENTS]), seed
        assert len(requeues) <= (has_requeues or run.fate == PREEMPTED), seed
        assert not requeues or run.end == ("time-limit" if run.is_refused else "requeued"), seed
        assert run.when(FINISH) == NEVER or has_requeues or run.fate == PREEMPTED, seed
        if min(run.finishes, run.crashes, run.signal_at) == NEVER:
            assert not has_requeues or requeues[0][0] < LIMIT, seed
    assert seen == {"finished", "failed", "cancelled", "requeued", "time-limit"}
