"""The parents' talk on a fake clock: by hand, and in seeded random orders of events and delays."""

import heapq
import itertools
import random
from dataclasses import dataclass, field

import pytest

from rankbind.watch.protocol import Phase
from rankbind.watch.protocol.messages import ASK, END, START, STOP, Status
from rankbind.watch.protocol.state import (
    CLOSED,
    DOWN,
    NEVER,
    OUTAGE,
    OWN,
    UP,
    Announce,
    Event,
    Peer,
    Say,
    Send,
    Settings,
)
from rankbind.watch.protocol.step import begin, step
from rankbind.watch.record import JobRecord, runs, totals
from support.evidence import CORRUPT, cut_off, ended, still, training, waiting
from support.made_up_jobs import MadeUpJob

SIZE, STALL, RUN_TIME = 4, 5.0, 100.0
PARENTS = (OWN, 1, 2, 3)  # of ranks 0 to 3


@dataclass
class Plan:
    """What happens to each attempt, in seconds from its start."""

    fault: str = ""  # "crash", "hang", "pause" or "late-crash"
    culprit: int = 2
    at: float = 20.0
    error: object = CORRUPT
    signal_at: float = NEVER  # from the start of the job, as are the next
    outage: tuple[int, float, float] | None = None  # a parent, from, until
    closed: tuple[int, float] | None = None
    delay: float = 0.01  # of a message, at most


@dataclass
class Simulation:
    """Four parents of one rank each. Messages between two of them keep their order."""

    plan: Plan
    settings: Settings
    seed: int = 0
    said: list = field(default_factory=list)  # (time, finding or text)
    stops: list = field(default_factory=list)  # (time, seconds into the attempt)

    def run(self):
        self.random, self.queue, self.order = random.Random(self.seed), [], itertools.count()
        self.now, self.arrival, self.sent = 0.0, {}, {}
        self.attempts = dict.fromkeys(PARENTS, (0, 0.0))
        self.stopped = set()
        peers = {parent: Peer(Status()) for parent in PARENTS}
        self.state = begin(self.settings, peers, JobRecord(None, ""), 0.0)
        for parent in PARENTS:
            self.at(0.0, self.poll, parent)
        if (outage := self.plan.outage) and outage[2] > outage[1] + OUTAGE:
            self.at(outage[1] + OUTAGE, self.lead, Event(links=((outage[0], DOWN),)))
            self.at(outage[2], self.lead, Event(links=((outage[0], UP),)))
        if closed := self.plan.closed:
            self.at(closed[1], self.lead, Event(links=((closed[0], CLOSED),)))
        while self.state.phase != Phase.OVER and self.now < 2000:
            if self.state.wake_at < (self.queue[0][0] if self.queue else NEVER):
                self.now = max(self.now + 1e-3, self.state.wake_at)
                self.lead(Event())
            else:
                self.now, _, action, arguments = heapq.heappop(self.queue)
                action(*arguments)
        return self

    def at(self, time, action, *arguments):
        heapq.heappush(self.queue, (time, next(self.order), action, arguments))

    def transmit(self, parent, direction, action, *arguments):
        plan, time = self.plan, self.now + self.random.uniform(0, self.plan.delay)
        if plan.closed and plan.closed[0] == parent and time >= plan.closed[1]:
            return
        if plan.outage and plan.outage[0] == parent and plan.outage[1] <= time < plan.outage[2]:
            time = plan.outage[2]
        time = self.arrival[parent, direction] = max(time, self.arrival.get((parent, direction), 0))
        self.at(time, action, *arguments)

    def lead(self, event):
        self.state, actions = step(self.state, event, self.now)
        for action in actions:
            if isinstance(action, Send):
                self.transmit(action.peer, "down", self.obey, action.peer, action.order)
                if action.order.kind == STOP:
                    self.stops.append((self.now, self.now - self.attempts[OWN][1]))
            elif isinstance(action, Say | Announce):
                self.said.append((self.now, action[0]))

    def rank(self, parent):
        plan, number = self.plan, max(parent, 0)
        age = self.now - self.attempts[parent][1]
        since = age - plan.at
        if self.now >= plan.signal_at:
            return ended(number, -15, self.now - plan.signal_at)
        if plan.fault == "crash" and since >= 0:
            facts = {"ago": since, "pace": None}
            if number == plan.culprit:
                return ended(number, error=plan.error, **facts)
            return cut_off(number, **facts) if since > 0.3 else waiting(number, waited=since)
        if parent in self.stopped:
            return ended(number, -15, 0.0)
        if since >= 0 and (plan.fault == "hang" or (plan.fault == "pause" and since < 12)):
            times = {"idle": since, "still": since}
            is_culprit = number == plan.culprit
            return still(number, **times) if is_culprit else waiting(number, waited=since, **times)
        if plan.fault == "late-crash" and since >= 0 and number == plan.culprit:
            return ended(number, -6)._replace(finished=True)
        return ended(number, 0) if age >= RUN_TIME else training(number)

    def report(self, parent, answers=""):
        rank, is_told = self.rank(parent), self.now >= self.plan.signal_at
        status = Status(
            host=rank.host,
            attempt=self.attempts[parent][0],
            ranks=(rank.rank,),
            has_failed=bool(rank.status) and not rank.finished,
            is_stalled=rank.is_alive and rank.stalled >= STALL,
            is_done=not rank.is_alive,
            status=rank.status or 0,
            signal=15 if is_told else None,
        )
        if answers or status != self.sent.get(parent):
            self.sent[parent] = status
            status = status._replace(
                answers=answers,
                evidence=(rank,) if answers or status.is_done else None,
                signal_ago=self.now - self.plan.signal_at if is_told else 0.0,
            )
            self.transmit(parent, "up", self.lead, Event(((parent, status),)))

    def poll(self, parent):
        self.report(parent)
        self.at(self.now + self.random.uniform(0.2, 1.0), self.poll, parent)

    def obey(self, parent, order):
        if order.kind == ASK:
            self.report(parent, order.depth)
        elif order.kind == STOP:
            self.stopped.add(parent)
        elif order.kind == START:
            self.attempts[parent] = order.attempt, self.now
            self.stopped.discard(parent)
        assert order.kind != END or self.state.phase == Phase.OVER

    @property
    def findings(self):
        return [(f.attempt, f.code, f.ranks) for _, f in self.said if not isinstance(f, str)]

    @property
    def lines(self):
        return [said for _, said in self.said if isinstance(said, str)]

    @property
    def end(self):
        return self.state.record.end, self.state.record.status


def simulate(plan, seed=0, **settings):
    return Simulation(plan, Settings(SIZE, stall=STALL, **settings), seed).run()


def test_a_healthy_job():
    run = simulate(Plan(), hang_timeout=8)
    assert (run.said, run.stops, run.end) == ([], [], ("finished", 0))
    assert [row.line for row in run.state.record.ranks] == [88] * SIZE


def test_a_crash():
    run = simulate(Plan("crash"))
    assert (run.findings, run.end) == ([(0, "rank-failed", (2,))], ("failed", 1))
    assert run.said[0][0] < 23


def test_a_pause_is_said_and_taken_back():
    run = simulate(Plan("pause"), hang_timeout=30)
    assert (run.findings, run.stops, run.end) == ([(0, "rank-stuck", (2,))], [], ("finished", 0))
    assert run.lines[0].startswith("rank 2 went on after about 1")


def test_a_hang_ends_at_its_time_out():
    run = simulate(Plan("hang"), hang_timeout=30)
    assert (run.findings, run.end) == ([(0, "rank-stuck", (2,))], ("hung", 124))
    assert 25 <= run.said[0][0] < 27 and 50 <= run.stops[0][0] < 52


def test_a_crash_after_the_script_stops_nobody_and_restarts_nothing():
    run = simulate(Plan("late-crash"), max_restarts=3)
    assert (run.findings, run.stops, run.end) == ([(0, "rank-killed", (2,))], [], ("failed", 134))


def test_an_outage_is_said_and_taken_back():
    run = simulate(Plan(outage=(2, 10.0, 36.0)), hang_timeout=8)
    assert (len(run.findings), run.stops, run.end) == (1, [], ("finished", 0))
    assert run.lines == ["node02 is not lost after all: it answers again"]
    assert run.state.record.findings == ()


def test_a_stall_that_outlasts_an_outage_is_said_once():
    run = simulate(Plan("hang", culprit=0, outage=(2, 30.0, 56.0)), hang_timeout=60)
    assert run.findings == [(0, "rank-stuck", (0,)), (0, "host-lost", (2,))]
    assert [found.code for found in run.state.record.findings] == ["rank-stuck"]
    assert "rank 0 on node01 is stuck" in run.lines[-1] and run.end == ("hung", 124)


def test_a_rank_that_is_cut_off_is_not_called_killed():
    run = simulate(Plan("hang", outage=(2, 10.0, 1e9)), hang_timeout=30)
    assert (run.findings, run.end) == ([(0, "host-lost", (2,))], ("hung", 124))
    closed = simulate(Plan("hang", closed=(2, 10.0)), hang_timeout=30)
    assert closed.findings == [(0, "rank-killed", (2,))]


def test_a_failure_that_keeps_coming_back_gets_all_its_restarts_at_once():
    run = simulate(Plan("crash", at=1.0), max_restarts=6)
    assert (len(run.state.record.attempts), run.end) == (7, ("failed", 1))
    assert all(line.startswith("restarting all ranks: ") for line in run.lines)


def test_a_refused_connection_is_tried_again_ever_later():
    refused = CORRUPT._replace(kind="ConnectionRefusedError")
    run = simulate(Plan("crash", at=1.0, error=refused), max_restarts=5)
    assert [line.split()[4] for line in run.lines] == ["1", "2", "4", "8", "16"]


def test_a_parent_that_takes_over_from_the_leader_continues_its_attempt():
    made = MadeUpJob().start(5).train(100)
    left = runs.taken_over(made.record)
    made.record = begin(Settings(SIZE), {OWN: Peer(Status())}, left, made.now).record
    made.ranks = made.ranks[2:]  # it hears nothing from the other host
    record = made.train(0).train(30).end()
    assert [(attempt.number, attempt.nodes) for attempt in record.attempts] == [(0, 2)]
    assert (totals.steps(record).number, totals.of_job(record).seconds) == (131, 135)


def random_plan(pick):
    def sometimes(value):
        return value if pick.random() < 0.3 else None

    start = pick.uniform(1, 110)
    return Plan(
        fault=pick.choice(["", "crash", "hang", "pause", "late-crash"]),
        culprit=pick.randrange(SIZE),
        at=pick.uniform(2, 90),
        signal_at=sometimes(pick.uniform(1, 150)) or NEVER,
        outage=sometimes((pick.randrange(1, SIZE), start, start + pick.choice([3, 26, 60, 1e9]))),
        closed=sometimes((pick.randrange(1, SIZE), pick.uniform(1, 150))),
        delay=pick.choice([0.01, 0.3, 1.5]),
    )


@pytest.mark.parametrize("batch", range(10))
def test_random_histories(batch):
    for seed in range(12 * batch, 12 * batch + 12):
        pick = random.Random(seed)
        plan, restarts = random_plan(pick), pick.choice([0, 2])
        limit = pick.choice([20, 40]) if plan.fault == "hang" else pick.choice([None, 20, 40])
        run = simulate(plan, seed, hang_timeout=limit, max_restarts=restarts)
        assert run.state.phase == Phase.OVER, (seed, plan)
        assert len(run.state.record.attempts) <= restarts + 1
        # Never a stop without a fact.
        for time, age in run.stops:
            is_due = {"crash": age >= plan.at - 2, "hang": age >= plan.at + (limit or NEVER) - 2}
            assert time >= plan.signal_at or is_due.get(plan.fault), (seed, plan)
        # At most one verdict in an attempt, and none about an innocent rank that can be reached.
        out_of_reach = {loss[0] for loss in (plan.outage, plan.closed) if loss}
        verdicts = [found for found in run.findings if out_of_reach.isdisjoint(found[2])]
        named = [(attempt, ranks) for attempt, _, ranks in verdicts if ranks]
        assert len(named) == len(set(named)), (seed, plan, run.findings)
        assert all(ranks == (plan.culprit,) for _, ranks in named), (seed, plan, run.findings)
        # A rank that is only cut off is not called killed, and its loss is reported once.
        if not plan.closed:
            codes = [code for _, code, _ in run.findings]
            assert plan.fault == "late-crash" or "rank-killed" not in codes, (seed, plan)
            assert codes.count("host-lost") <= 1, (seed, plan, run.findings)
