"""The hook's steps, lines and device's clock, on a clock that the tests move themselves."""

import threading
import types

import pytest

from rankbind.watch import time_split
from rankbind.watch.hook import frames, timers, timing
from rankbind.watch.hook.facts_pace import LOADER, WAITED
from rankbind.watch.hook.line_log import fetches_from_device, locate
from rankbind.watch.hook.step_log import COLLECTIVE, OPTIMIZER, REPLAY, StepLog
from support import local
from support.evidence import training

TICK = 0.0005
LIBRARY = "/venv/site-packages/transformers"


class Loop:
    """A training thread and, if `has_device`, one stream that runs what is queued in order."""

    sample_cost = 0.0
    is_crowded = False  # samples are late for want of a CPU, not of the GIL

    def __init__(self, monkeypatch, has_device):
        self.now = self.cpu = self.free_at = self.wakes_at = 0.0
        self.timed_events = self.sleeps = 0
        for module in (timers, timing):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)
        monkeypatch.setattr(timing, "clock_gettime", lambda _: self.cpu)
        monkeypatch.setattr(timing.Sleeps, "count", lambda _: self.sleeps)
        device = types.SimpleNamespace(
            is_idle=lambda: self.free_at <= self.now if has_device else None,
            is_usable=lambda: has_device,
            mark=self._mark,
            stream_id=lambda: 0,
            has_reached=lambda event: event.at <= self.now,
            seconds_between=lambda first, second: second.at - first.at,
        )
        monkeypatch.setattr(timing.Timing, "device", device)
        self.timing = timing.Timing(lambda: 0.0)

    def _mark(self, timing=False):
        self.timed_events += timing
        return types.SimpleNamespace(at=max(self.free_at, self.now))

    def at(self, line, seconds, computes=False, gil=0.0):
        """`gil` is for how long a sample has to wait."""
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            self.cpu += TICK * computes
            if self.now >= self.wakes_at + gil:
                self._sample(line)

    def hold_gil(self, line, seconds, gil=0.0):
        self.now, self.cpu = self.now + seconds, self.cpu + seconds
        if self.now >= self.wakes_at + gil:
            self._sample(line)

    def _sample(self, line):
        self.sleeps += 1 + (self.now > self.wakes_at + 2 * TICK and not self.is_crowded)
        self.timing.sample([("/job/train.py", line, "<module>")])
        self.timing.note_cost(self.sample_cost)
        self.wakes_at = self.now + self.timing.interval

    def launch(self, seconds):
        self.free_at = max(self.free_at, self.now) + seconds

    def synchronize(self, line=99):
        self.at(line, self.free_at - self.now, computes=True)

    def fetch(self, seconds):
        self.timing.enter(LOADER)
        self.at(1, seconds)
        self.timing.leave()
        self.timing.step()

    def wait_on_device(self, seconds):
        self.timing.enter(WAITED)
        self.launch(seconds)
        self.timing.leave()

    def step(self, optimizer="only"):
        self.timing.may_end_step(OPTIMIZER, optimizer)

    @property
    def window(self):
        return self.timing.pace().windows[-1]

    @property
    def split(self):
        return time_split.of_ranks([training(0, pace=self.timing.pace())])[0]


@pytest.fixture
def cpu(monkeypatch):
    return Loop(monkeypatch, has_device=False)


@pytest.fixture
def gpu(monkeypatch):
    return Loop(monkeypatch, has_device=True)


def test_batches_that_are_fetched_together_make_one_step(cpu):
    for _ in range(20):
        for _ in range(8):
            cpu.fetch(0.001)
        cpu.at(2, 0.4)
        cpu.step()
    assert (cpu.split.steps, cpu.window.pauses, cpu.split.start.batches) == (20, 0, 8)
    assert cpu.split.step_seconds == pytest.approx(0.408)


@pytest.mark.parametrize(("order", "steps"), [("ab", 10), ("abcdefg", 10), ("aaab", 30)])
def test_several_optimizers_make_one_step(cpu, order, steps):
    for optimizer in order * 10:
        cpu.at(2, 0.01)
        cpu.step(optimizer)
    assert cpu.split.steps == steps


def test_steps_go_on_with_a_new_optimizer_and_with_a_captured_one(cpu):
    for optimizer in "a" * 5 + "b" * 6:
        cpu.step(optimizer)
    assert cpu.split.steps == 10
    cpu.timing.forget_optimizer()
    for _ in range(7):
        cpu.timing.may_end_step(REPLAY, "graph")
        cpu.timing.may_end_step(COLLECTIVE, 1)
    assert cpu.split.steps == 7


def test_the_collectives_of_the_set_up_are_no_steps(cpu):
    for site in (1, 1, 1, 2):
        cpu.timing.may_end_step(COLLECTIVE, site)
    cpu.at(1, 5.0)
    for _ in range(12):
        cpu.at(2, 0.1)
        cpu.timing.may_end_step(COLLECTIVE, 3)
    assert cpu.split.start.seconds > 5 and cpu.window.seconds == pytest.approx(1.0)


def test_each_line_has_its_share_and_says_whether_it_computes(cpu):
    for step in range(200):
        cpu.at(1, 0.03)
        cpu.at(2, 0.05, computes=True)
        if step % 20 == 10:
            cpu.at(3, 0.4)
        cpu.step()
    cpu.at(4, 5.0)  # the job's ending
    found = [(n.frame.line, n.seconds / cpu.window.seconds, n.doing) for n in cpu.split.lines]
    expected = (2, 0.5, "computes"), (1, 0.3, "io"), (3, 0.2, "io")
    assert found == [(n, pytest.approx(share, abs=0.03), doing) for n, share, doing in expected]
    assert cpu.window.pauses == 10 and cpu.split.since_last_step == pytest.approx(5.0)


def test_lines_that_hold_the_gil_get_no_more_and_no_less_than_their_share(cpu):
    for _ in range(400):
        cpu.hold_gil(1, 0.04)  # as a long call into C does
        cpu.at(2, 0.01)
        cpu.at(3, 0.02, computes=True, gil=0.005)  # as Python code does
        cpu.at(4, 0.03)
        cpu.step()
    found = {n.frame.line: (n.seconds / cpu.window.seconds, n.doing) for n in cpu.split.lines}
    expected = {1: (0.4, "computes"), 2: (0.1, "io"), 3: (0.2, "computes"), 4: (0.3, "io")}
    assert found == {n: (pytest.approx(s, abs=0.02), doing) for n, (s, doing) in expected.items()}


def test_short_lines_that_hold_the_gil_one_after_the_other(cpu):
    for _ in range(1000):
        cpu.at(1, 0.01)
        cpu.at(2, 0.01, computes=True, gil=0.005)
        cpu.hold_gil(3, 0.01, gil=0.005)
        cpu.step()
    found = {n.frame.line: n.seconds / cpu.window.seconds for n in cpu.split.lines}
    assert found == dict.fromkeys((1, 2, 3), pytest.approx(1 / 3, abs=0.03))


def test_very_short_steps_are_all_counted(cpu):
    for step in range(5003):
        cpu.at(2, 0.5 if step % 1000 == 500 else 0.001)
        cpu.step()
    assert (cpu.split.steps, cpu.window.pauses) == (5003, 5)
    assert cpu.split.step_seconds == pytest.approx(0.001)
    assert cpu.window.paused == pytest.approx(2.5, abs=0.05)


def test_a_sample_that_is_late_for_want_of_a_cpu_stays_with_its_line(cpu):
    cpu.is_crowded = True
    for step in range(300):
        cpu.at(1, 0.01, computes=True, gil=0.006)
        cpu.at(2, 0.09, gil=step % 5 / 1000)
        cpu.step()
    longest = cpu.split.lines[0]
    assert (longest.frame.line, longest.doing) == (2, "io")
    assert longest.seconds / cpu.window.seconds > 0.85


def test_a_line_that_fetches_from_the_device():
    def wait(tensor):
        tensor.item(lock.acquire())
        lock.acquire()

    def answer(line):
        place = __file__, wait.__code__.co_firstlineno + line, "wait"
        local.wait_until(lambda: frames.of_thread(thread.ident)[:1] == [place], "the thread")
        found = fetches_from_device(thread.ident, place)
        lock.release()
        return found

    lock = threading.Lock()
    lock.acquire()
    thread = threading.Thread(target=wait, args=(types.SimpleNamespace(item=bool),), daemon=True)
    thread.start()
    assert [answer(1), answer(2)] == [True, False]
    thread.join()


def test_an_evaluation_is_no_pause(cpu):
    for step in range(100):
        for _ in range(30 if step % 20 == 10 else 1):
            cpu.fetch(0.001)
            cpu.at(2, 0.02)
        cpu.step()
    assert cpu.window.pauses == 0


def test_a_line_that_grows(cpu):
    for step in range(200):
        cpu.at(1, 0.05)
        cpu.at(2, step / 1000)
        cpu.step()
    pace = cpu.timing.pace()
    growth = {part.frame.line: part.growth for part in pace.totals}
    assert abs(growth[1]) < 0.01 < 0.1 < growth[2]
    assert pace.periods[-1].usual_step > 2 * pace.periods[0].usual_step


@pytest.mark.parametrize(("load", "idle"), [(0.05, 0.0), (0.3, 2 / 3)])
def test_a_fetch_costs_only_what_the_device_idles_for_it(gpu, load, idle):
    for step in range(100):
        gpu.fetch(load)
        gpu.launch(0.1)
        gpu.step()
        if step % 10 == 9 and not idle:
            gpu.at(99, gpu.free_at - gpu.now - load)
    window = gpu.window
    assert window.idle / window.seconds == pytest.approx(idle, abs=0.03)
    assert window.loader == pytest.approx(window.idle) and window.pauses == 0
    assert gpu.split.step_seconds == pytest.approx(max(load, 0.1), rel=0.02)


def test_waits_are_the_devices_and_only_some_steps_are_timed(gpu):
    for step in range(400):
        gpu.launch(0.07)
        gpu.wait_on_device(0.03)
        gpu.step()
        if step % 10 == 9:
            gpu.synchronize()
    assert gpu.window.waited / gpu.window.seconds == pytest.approx(0.3, abs=0.02)
    assert gpu.window.measured_steps <= 200


def test_rare_samples_are_no_sign_of_a_wait(gpu):
    gpu.sample_cost = 0.001  # so dear that there are only four a second
    for step in range(800):
        gpu.launch(0.07)
        gpu.wait_on_device(0.0)
        gpu.step()
        if step % 3 == 0:
            gpu.at(9, gpu.free_at - gpu.now - 0.01)
    assert gpu.window.waited == 0


def test_rare_long_waits_count_in_whichever_step_they_come(gpu):
    for step in range(120):
        gpu.launch(0.1)
        gpu.wait_on_device(3.0 if step % 21 == 10 else 0.0)
        gpu.step()
        gpu.synchronize()
    assert gpu.window.waited == pytest.approx(18.0, abs=0.5)
    assert gpu.window.steady_waited == 0


def test_the_first_step_ends_when_the_device_has_ended_it(gpu):
    gpu.launch(30.0)  # another rank evaluates first
    for step in range(50):
        gpu.launch(0.1)
        gpu.step()
        if step >= 2:
            gpu.synchronize()
    assert gpu.split.start.seconds == pytest.approx(30.1, abs=0.1)
    assert gpu.window.seconds == pytest.approx(4.9, abs=0.2)


def test_the_wait_that_empties_the_queue_is_known(gpu):
    for _ in range(50):
        gpu.launch(0.2)
        gpu.step()
        gpu.synchronize(line=7)
        gpu.at(8, 0.08)
    assert [line.frame.line for line in gpu.split.lines][:1] == [8]
    assert gpu.timing.pace().lines["draining"][0][0].line == 7


def test_events_are_bounded_while_the_device_is_stuck(gpu):
    gpu.at(1, 0.2)
    gpu.launch(1e6)
    for _ in range(5000):
        gpu.now += 0.1
        gpu.wait_on_device(0.0)
        gpu.step()
    assert len(gpu.timing.clock._spans) < 600


def test_the_librarys_function_below_the_users_line():
    stack = [
        ("/usr/lib/python3.11/typing.py", 1, "cast"),
        (f"{LIBRARY}/tokenization.py", 1, "<listcomp>"),
        (f"{LIBRARY}/tokenization.py", 1, "_pad"),
        (f"{LIBRARY}/tokenization.py", 1, "pad"),
        (f"{LIBRARY}/collator.py", 1, "__call__"),
        (f"{LIBRARY}/collator.py", 1, "fetch"),
        (f"{LIBRARY}/trainer.py", 1, "train"),
        ("/job/train.py", 9, "<module>"),
    ]
    assert locate(stack) == (stack[-1], "fetch > pad")
    assert locate([stack[0], stack[-1]]) == (stack[-1], "cast")


def test_one_sample_that_stands_for_many_short_steps_is_no_pause():
    log = StepLog(0.0)
    for step in range(1, 101):
        log.measure(0.008, 0.0, 1.0)
        log.sums["idle"] += 0.08 * (step % 10 == 0)
        log.count(step * 0.008)
        log.close(has_device=True, may_pause=True)
    assert log.sums["pauses"] == 0
