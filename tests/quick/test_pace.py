"""Why a job is slow, by made-up timers."""

import pytest

from rankbind.machine.health import Health
from rankbind.watch import judge
from rankbind.watch.evidence import Frame
from rankbind.watch.hook.facts_pace import Pace, Window
from rankbind.watch.resources import Resources
from support.evidence import training

WORK, DECODE = Frame("/job/train.py", 40, "main"), Frame("/job/data.py", 88, "decode")
LINES = {"own": [(WORK, 1.0)], "loader": [(DECODE, 1.0)], "paused": [(WORK, 1.0)]}


def window(seconds=100.0, waited=0.0, **shares):
    """Steps of 0.1 s. The keywords are shares of the time, but for counts and the noise."""
    sums = {
        k: v if k in ("pauses", "gc_steps", "noise") else v * seconds for k, v in shares.items()
    }
    waited *= seconds
    return Window(
        seconds, seconds * 10, waited=waited, steady=seconds, steady_waited=waited, **sums
    )


def rank(number, *windows, lines=LINES, cpus=8, **facts):
    pace = Pace(windows or (window(),), lines)
    return training(number, pace=pace, resources=Resources(cpus, **facts))


def found(*ranks):
    return judge.slowdown(judge.Job(ranks))


def alike(*windows, **facts):
    return found(*(rank(number, *windows, **facts) for number in range(4)))


@pytest.mark.parametrize(
    "windows",
    [
        [window(loader=0.05, gc=0.01)],
        [window(waited=0.6)],  # the transfers take that long, on all ranks alike
        [window(paused=0.5, pauses=1)],  # one compilation
        [window(gc=0.3, gc_steps=2)],  # the garbage of two
        [window(2.0, loader=0.9)],  # too short to tell
        [window(4.0, loader=0.9), window(1000.0, loader=0.01)],  # an epoch has just begun
    ],
)
def test_healthy_jobs(windows):
    assert alike(*windows) is None


@pytest.mark.parametrize(("seconds", "code"), [(2.0, None), (5.0, "slow-rank")])
def test_a_rank_that_is_late_for_a_moment_is_not_slow(seconds, code):
    waiting = rank(0, window(seconds, waited=0.4), window(waited=0.004 * seconds))
    slow = found(waiting, rank(1, window(seconds), window()))
    assert (slow and slow.code) == code


@pytest.mark.parametrize(
    ("facts", "loader_cpu", "doing", "fix"),
    [
        ({"workers": 2, "workers_running": 1}, 0, "compute", "to 5. Steps can get up to 2.5 times"),
        ({"workers": 2, "cpus": 2}, 0, "wait for I/O", "num_workers to 5"),
        ({}, 0.6, "has no workers, and computes", "to 2. Steps can get up to 2.5 times"),
        ({"cpus": 2, "cpus_used": 1.3}, 0.6, "computes", "to 1. Steps can get up to 1.5 times"),
        ({"cpus": 2, "cpus_used": 2.0}, 0.6, "computes", "to 1. Steps can get up to 1.4 times"),
        (
            {"workers": 6, "workers_running": 1, "cpus_used": 7.9},
            0,
            "compute",
            "would not help on 8 CPUs a rank: ask for 16",
        ),
        (
            {"workers": 2, "workers_running": 1, "workers_queued": 0.5, "cpus": 2},
            0,
            "queue for a CPU",
            "--cpus-per-task=6",
        ),
    ],
)
def test_loader_bound(facts, loader_cpu, doing, fix):
    slow = alike(window(loader=0.6, loader_cpu=loader_cpu), **facts)
    assert (slow.code, slow.ranks, slow.line) == ("loader-bound", (), 88)
    assert "60%" in slow.evidence and doing in slow.details[0] and fix in slow.fix


@pytest.mark.parametrize(
    ("late", "facts", "code"),
    [
        (window(), {}, "slow-rank"),
        (window(loader=0.3), {}, "loader-bound"),
        (window(gc=0.3), {}, "long-pauses"),
        (window(), {"queued": 0.3}, "cpu-starved"),
    ],
)
def test_a_wait_is_followed_to_its_cause(late, facts, code):
    slow = found(*(rank(n, window(waited=0.3)) for n in (0, 1, 3)), rank(2, late, **facts))
    assert (slow.code, slow.ranks) == (code, (2,))


def test_a_rank_that_waits_less_but_works_no_more_is_not_slow():
    """Batches that come in bursts make the ordinary steps of two ranks differ."""
    ranks = [
        rank(0, window(waited=0.1, loader=0.7)._replace(steady=20)),
        rank(1, window(loader=0.8)),
    ]
    assert found(*ranks).code == "loader-bound"


def test_a_rank_that_is_late_only_at_the_end():
    others = [rank(n, window(64.0, 0.4), window(6000.0, 0.02)) for n in (0, 1, 3)]
    lines = {"own": [(WORK, 0.6), (DECODE, 0.4)]}
    slow = found(*others, rank(2, window(64.0), window(6000.0), lines=lines))
    assert (slow.code, slow.ranks, slow.line) == ("slow-rank", (2,), 88)
    assert "for the last 5 min" in slow.evidence


def test_a_throttled_gpu_is_named():
    hot = rank(1)._replace(health=Health(throttled=("0000:4e:00.0",)))
    assert "GPU 0000:4e:00.0" in found(rank(0, window(waited=0.3)), hot).text()


def test_a_late_rank_that_changes_is_not_blamed():
    swings = {"noise": 0.4}
    slow = found(rank(0, window(10.0, 0.42, **swings)), rank(1, window(10.0, 0.22, **swings)))
    assert (slow.code, slow.ranks) == ("uneven-steps", ())


def test_pauses_and_quotas():
    assert alike(window(paused=0.3, pauses=5)).code == "long-pauses"
    assert alike(window(gc=0.2, gc_steps=5)).code == "long-pauses"
    starved = alike(window(loader=0.4), quota=2.0, throttled=0.8, queued=0.5)
    assert (starved.code, "limit to 4" in starved.fix) == ("cpu-starved", True)
