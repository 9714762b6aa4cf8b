"""Why a job is slow, by made-up timers."""

import pytest

from rankbind.machine.health import Health, Throttle
from rankbind.watch import judge, time_split
from rankbind.watch.evidence import Frame, Resources
from rankbind.watch.hook.facts_pace import CallTime, LineTime, Pace, Period, Window
from support.evidence import training

WORK, DECODE = Frame("/job/train.py", 40, "main"), Frame("/job/data.py", 88, "decode")
COUNTS = ("pauses", "gc_steps", "noise", "compiling_steps", "updates", "reductions")
LINES = {"own": [(WORK, 1.0)], "loader": [(DECODE, 1.0)], "paused": [(WORK, 1.0)]}


def window(seconds=100.0, waited=0.0, **shares):
    """Steps of 0.1 s. The keywords are shares of the time, but for counts and the noise."""
    sums = {name: value if name in COUNTS else value * seconds for name, value in shares.items()}
    steps, waited = seconds * 10, waited * seconds
    steady = {"steady": seconds, "steady_steps": steps, "measured_steps": steps}
    return Window(seconds, steps, waited=waited, steady_waited=waited, **steady, **sums)


def rank(number, *windows, lines=LINES, cpus=8, pace=(), **facts):
    pace = Pace(windows or (window(),), lines, **dict(pace))
    return training(number, pace=pace, resources=Resources(cpus, **facts))


def found(*ranks):
    return judge.slowdown(judge.Job(ranks))


def alike(*windows, **facts):
    return found(*(rank(number, *windows, **facts) for number in range(4)))


@pytest.mark.parametrize(
    "windows",
    [
        [window(loader=0.05, gc=0.01)],
        [window(waited=0.6)],  # a benchmark of collectives, with no optimizer
        [window(paused=0.5, pauses=1)],  # one compilation
        [window(gc=0.3, gc_steps=2)],  # the garbage of two
        [window(compiling=0.5, compiling_steps=2)],  # for a second shape, and for an evaluation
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
    hot = rank(1)._replace(health=Health(throttled=(Throttle("0000:4e:00.0", "heat", 0.4, 60.0),)))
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


GPU = {"has_device": True}
REDUCE = CallTime(WORK, "all_reduce", 50.0, calls=8000, size=8000 * 25e6)


def test_a_busy_gpu_hides_what_its_host_suffers():
    busy = window(fetching=0.5, idle=0.01)
    assert alike(busy, pace=GPU, queued=0.6, quota=2.0, throttled=0.8) is None
    for computing, code in (20.0, "cpu-starved"), (0.0, "host-bound"):
        pace = GPU | {"totals": (LineTime(WORK, "own", 50.0, computing),)}
        assert alike(window(idle=0.5), pace=pace, queued=0.6).code == code


@pytest.mark.parametrize(
    ("idle", "line", "words"), [(0, None, "30% longer"), (0.23, 40, "idles 23%")]
)
def test_a_slow_gpu_is_told_from_a_slow_host(idle, line, words):
    waiting = rank(0, window(waited=0.23), pace=GPU | {"calls": (REDUCE,)})
    slow = found(waiting, rank(1, window(idle=idle), pace=GPU))
    assert (slow.code, slow.ranks, slow.line) == ("slow-rank", (1,), line)
    assert words in slow.text() and "in all_reduce (train.py:40)" in slow.text()


def test_waits_that_cannot_be_seen_make_no_rank_slow():
    assert found(rank(0, window(waited=0.3)), rank(1, pace={"sees_calls": False})) is None


def test_a_loader_that_holds_up_all_ranks_is_not_blamed_on_the_slowest():
    slow = found(rank(0, window(loader=0.7)), rank(1, window(loader=0.5, waited=0.2)))
    assert (slow.code, slow.ranks) == ("loader-bound", ())
    whole = window(loader=0.6, fetching=0.9, idle=0.6)
    ahead = window(5.0, loader=0.1, fetching=0.9, idle=0.1, waited=0.6)
    behind = window(5.0, loader=0.7, fetching=0.9, idle=0.7)
    slow = found(rank(0, ahead, whole, pace=GPU), rank(1, behind, whole, pace=GPU))
    assert (slow.code, slow.ranks) == ("loader-bound", ())


@pytest.mark.parametrize("hidden", [{"has_captured_calls": True}, {"sees_calls": False}])
def test_a_wait_without_events_shows_in_the_other_ranks_idling(hidden):
    graphs = GPU | hidden
    by_chance = [rank(n, window(4.0, idle=0.2 * n), window(idle=0.1), pace=graphs) for n in (0, 1)]
    assert found(*by_chance) is None
    ranks = rank(0, window(idle=0.02), pace=graphs), rank(1, window(idle=0.32), pace=graphs)
    assert [round(split.other_ranks) for split in time_split.of_ranks(ranks).values()] == [30, 0]
    assert (found(*ranks).code, found(*ranks).ranks) == ("slow-rank", (1,))


def test_host_bound_names_the_line_and_the_wait_before_it():
    totals = LineTime(DECODE, "own", 25.0, 0.0, "post"), LineTime(WORK, "own", 5.0, 5.0)
    lines = LINES | {"draining": [(WORK, 1.0)]}
    slow = alike(window(idle=0.3), lines=lines, pace=GPU | {"totals": totals})
    assert (slow.code, slow.ranks, slow.line) == ("host-bound", (), 88)
    assert "idle 30%" in slow.evidence and "1.3 times" in slow.fix
    assert "waits for I/O, in post" in slow.text() and "GPU in main (train.py:40)" in slow.text()
    assert alike(window(idle=0.3, paused=0.3, pauses=1), pace=GPU) is None


def test_without_a_gpu_a_generator_that_makes_the_data_is_a_loader():
    reading = LineTime(DECODE, "own", 45.0, generator="rows")
    slow = alike(window(), pace={"totals": (reading, LineTime(WORK, "own", 50.0))})
    assert (slow.code, slow.line) == ("loader-bound", 88) and "generator rows" in slow.text()
    model = LineTime(WORK, "own", 50.0, in_model=True, generator="rows")
    assert alike(window(), pace={"totals": (reading, model)}) is None


def test_host_bound_by_small_kernels_promises_no_gain():
    totals = (LineTime(WORK, "own", 80.0, 80.0, in_model=True),)
    slow = alike(window(idle=0.8), pace=GPU | {"totals": totals})
    assert "CUDA graphs" in slow.fix and "times as fast" not in slow.fix


@pytest.mark.parametrize(
    ("call", "reductions", "words"),
    [
        (REDUCE, 8000, "no_sync()"),
        (REDUCE, 1000, "compare that rate"),
        (REDUCE._replace(size=8000 * 4), 1000, "latency"),
    ],
)
def test_transfer_bound(call, reductions, words):
    slow = alike(window(waited=0.5, updates=1000, reductions=reductions), pace={"calls": (call,)})
    assert (slow.code, slow.ranks, slow.line) == ("transfer-bound", (), 40) and words in slow.fix
    assert call is not REDUCE or (
        "8 such calls of 25 MB each" in slow.text() and "4 GB/s" in slow.text()
    )


def test_ranks_that_take_turns_to_be_late_are_not_transfer_bound():
    waits = window(waited=0.5, updates=1000)
    calls = [(REDUCE,), (REDUCE._replace(frame=DECODE),)]
    assert found(*(rank(n, waits, pace={"calls": calls[n]}) for n in (0, 1))) is None
    assert alike(waits, pace={"calls": (REDUCE._replace(kind="recv"),)}) is None


def periods(*milliseconds):
    return {"periods": tuple(Period(10.0, 1e4 // step, step / 1e3) for step in milliseconds)}


def test_slowing_names_the_line_that_has_grown():
    growing = periods(50, 50, 60, 70, 80, 90, 100, 110)
    totals = LineTime(WORK, "own", 60.0), LineTime(DECODE, "own", 30.0, growth=0.05)
    logging = rank(0, pace=growing | {"totals": totals})
    slow = found(logging, rank(1, window(waited=0.3), pace=growing))
    assert (slow.code, slow.ranks, slow.line) == ("slowing", (0,), 88)
    assert "105 ms, 2.1 times the 50 ms" in slow.evidence and "last 60 s" in slow.text()


def test_a_jump_is_slowing_only_if_nothing_else_explains_it():
    jump = periods(50, 50, 50, 50, 50, 90, 90, 90)
    assert alike(window(), pace=jump).code == "slowing"
    assert found(rank(0, pace=jump), rank(1, window(waited=0.3), pace=jump)).code == "slow-rank"


@pytest.mark.parametrize(
    "steps", [(90, 60, 50, 50, 50, 50, 50, 50), (50, 50, 90, 90, 50, 50, 50, 90), (50, 60, 70, 80)]
)
def test_steps_that_do_not_slow_down(steps):
    assert alike(window(), pace=periods(*steps)) is None


def test_recompilation_is_called_that():
    slow = alike(window(compiling=0.6, compiling_steps=20), lines={"compiling": [(WORK, 1.0)]})
    assert (slow.code, slow.line) == ("long-pauses", 40)
    assert "60% of the time to recompilation" in slow.evidence
