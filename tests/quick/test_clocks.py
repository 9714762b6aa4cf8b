"""Who waits for whom where hosts only queue work, by made-up evidence."""

import signal

import pytest

from rankbind.watch import judge
from rankbind.watch.evidence import FROZEN, IN_COLLECTIVE, TOO_MANY_CALLS, UNKNOWN, WORK_QUEUED
from rankbind.watch.hook.facts import Device
from support.evidence import STEP, blamed, call, ended, group, still, text, waiting

GPU = {"device": Device(1, "H100", "0000:a1:00.0"), "size": 2}


def asleep(rank=1, **facts):
    return still(rank, **GPU, **facts)


def blocked(rank, reached, queue, **facts):
    """Its host spins in `.item()`, with a collective unfinished."""
    facts = {"still": 0.0, "blocked": 9.0, "queue": queue} | facts
    return waiting(rank, (STEP,) * reached, **GPU, **facts)


def would_end(ranks):
    return judge.Job(ranks, stall=3).stalled_for >= 3


@pytest.mark.parametrize("queue", [WORK_QUEUED, UNKNOWN])
def test_long_kernels_on_all_ranks_are_no_stall(queue):
    ranks = [blocked(0, 6, queue), blocked(1, 6, queue)]
    assert (blamed(ranks), would_end(ranks)) == (None, False)


@pytest.mark.parametrize("queue", [IN_COLLECTIVE, WORK_QUEUED])
def test_a_gpu_that_has_not_reached_the_collective_is_named(queue):
    ranks = [blocked(0, 7, queue), blocked(1, 6, WORK_QUEUED)]
    assert (blamed(ranks), would_end(ranks)) == (("rank-stuck", (1,)), True)
    assert "GPU 1 (H100, 0000:a1:00.0)" in text(ranks)


def test_a_gpu_waits_although_only_a_later_hosts_ranks_are_judged():
    facts = GPU | {"size": 4}
    waiter = waiting(2, queue=WORK_QUEUED, still=0.0, blocked=9.0, **facts)
    assert blamed([waiter, still(3, **facts)], size=4) == ("rank-stuck", (3,))


def test_a_host_that_keeps_launching_kernels_is_named_and_not_its_gpu():
    ranks = [blocked(0, 7, IN_COLLECTIVE), blocked(1, 6, WORK_QUEUED, blocked=0.0)]
    assert "rank 1 on node01 is busy, at train.py:41" in text(ranks)


def test_gpus_that_are_all_in_one_collective_are_all_stuck():
    assert blamed([blocked(n, 7, IN_COLLECTIVE) for n in (0, 1)]) == ("all-stuck", ())


@pytest.mark.parametrize(("peer_is_still", "ends"), [(9.0, True), (0.0, False)])
def test_a_rank_that_holds_the_gil_may_only_be_waiting_for_its_own_gpu(peer_is_still, ends):
    ranks = [blocked(0, 7, UNKNOWN, state=FROZEN, waited=0.0), asleep(still=peer_is_still)]
    assert (blamed(ranks), would_end(ranks)) == (("rank-stuck", (1,)), ends)


def test_a_rank_that_holds_the_gil_is_named_if_the_others_gpu_waits():
    ranks = [blocked(0, 7, IN_COLLECTIVE), blocked(1, 9, UNKNOWN, state=FROZEN, waited=0.0)]
    assert blamed(ranks) == ("rank-stuck", (1,))


@pytest.mark.parametrize("where", ["closed", "finished"])
def test_a_host_that_has_run_ahead_to_its_end_waits(where):
    ahead = blocked(0, 7, IN_COLLECTIVE, idle=30.0, blocked=30.0, waited=0.0, **{where: True})
    assert blamed([ahead, asleep()]) == ("rank-stuck", (1,))


def test_a_rank_that_ran_on_after_its_watchdog_aborted_the_collective_is_a_victim():
    aborted = ended(0, -signal.SIGABRT, calls=(STEP,) * 9, last_wait=8.0, **GPU)
    assert blamed([aborted, asleep()]) == ("rank-stuck", (1,))
    peer_is_ahead = blocked(1, 10, IN_COLLECTIVE)
    assert blamed([aborted, peer_is_ahead]) == ("rank-killed", (0,))


@pytest.mark.parametrize(
    ("has_stack", "expected"), [(False, ("rank-stuck", (1,))), (True, ("rank-killed", (0,)))]
)
def test_a_segfault_without_a_stack_after_a_long_wait_was_the_watchdogs_abort(has_stack, expected):
    crashed = ended(0, -signal.SIGSEGV, calls=(STEP,) * 9, last_wait=8.0, **GPU)
    assert blamed([crashed._replace(exact=has_stack), asleep()]) == expected


@pytest.mark.parametrize(("size", "expected"), [(8, None), (1 << 24, ("rank-stuck", (1,)))])
def test_a_small_send_may_have_finished_without_its_receiver(size, expected):
    sent = group([call(50, "send", size)], (0, 2, 1), "1/0:0>1")
    sender = blocked(0, 6, WORK_QUEUED)
    sender = sender._replace(groups=(*sender.groups, sent))
    receiver = blocked(1, 6, WORK_QUEUED)
    assert blamed([sender, receiver]) == expected


def test_without_a_log_only_a_rank_that_rests_is_blamed():
    unlogged = {"logs_calls": False, "groups": (), "blind": TOO_MANY_CALLS}
    waiter = blocked(0, 7, UNKNOWN, **unlogged)
    assert (blamed([waiter, asleep()]), would_end([waiter, asleep()])) == (
        ("rank-stuck", (1,)),
        True,
    )
    assert blamed([waiter, blocked(1, 7, UNKNOWN, **unlogged)]) is None
