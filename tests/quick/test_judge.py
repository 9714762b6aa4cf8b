"""Verdicts on made-up evidence: failures and stalls, and healthy jobs that look like them."""

import signal

import pytest

from rankbind.machine.health import Health
from rankbind.watch import judge, stacks
from rankbind.watch.evidence import GRAPHS, NO_HOOK, Evidence, Frame, Site, Thread
from rankbind.watch.hook.facts import RawError
from rankbind.watch.hook.facts_pace import Pace, Window
from rankbind.watch.interpret.errors import error_in
from rankbind.watch.judge import Job, failures
from support.evidence import (
    CORRUPT,
    LOADING,
    STEP,
    TIMED_OUT,
    TORCH,
    blamed,
    call,
    cut_off,
    ended,
    group,
    host,
    still,
    text,
    training,
    verdict,
    waiting,
)


def test_the_words_of_a_verdict():
    assert text([cut_off(0), cut_off(1), ended(2, error=CORRUPT)]) == (
        "error [rank-failed]: rank 2 on node02 raised ValueError: corrupt sample, "
        "at data.py:88 in load_batch.\n"
        "Called from main (train.py:40).\n"
        "Ranks 0-1 only lost their connection to it.\n"
        "Fix: correct that error."
    )


def test_a_verdict_has_the_site_of_every_side():
    sites = verdict([waiting(0), still(1), waiting(2), waiting(3)]).as_json()["sites"]
    assert sites == [
        {"ranks": (1,), "file": "/job/data.py", "line": 88},
        {"ranks": (0, 2, 3), "file": "/job/train.py", "line": 41},
    ]


def test_ranks_that_all_fail_alike_blame_nobody():
    ranks = [ended(rank, error=CORRUPT) for rank in range(4)]
    assert blamed(ranks) == ("rank-failed", ())
    assert "all 4 ranks raised ValueError" in text(ranks)


def is_settled(*ranks):
    job = Job(ranks)
    return failures.is_settled(job, judge.verdict(job), grace=1.0)


def test_the_others_get_a_moment_to_fail_alike():
    early, late, later = (ended(0, ago=ago, error=CORRUPT) for ago in (0.1, 1.1, 6))
    assert (is_settled(early, still(1)), is_settled(late, still(1))) == (False, True)
    importing = still(1, starting=True)
    assert (is_settled(late, importing), is_settled(later, importing)) == (False, True)
    assert is_settled(early, waiting(1))


def test_a_rank_that_only_lost_its_connection_is_never_blamed():
    early = cut_off(0, ago=9.0)
    assert blamed([early, ended(1, error=CORRUPT)]) == ("rank-failed", (1,))
    assert blamed([early, still(1, held=CORRUPT, closed=True)]) == ("rank-failed", (1,))
    assert blamed([early, still(1)]) == ("rank-failed", ())
    assert "network" not in text([early, still(1)])
    assert not is_settled(cut_off(0), still(1))


def test_an_agents_sigterm_is_not_the_fault():
    ranks = [ended(0, -signal.SIGTERM, 1.1), ended(1, None, 1.1), ended(2, -signal.SIGKILL, 1.0)]
    assert blamed([rank._replace(finished=False) for rank in ranks]) == ("rank-killed", (2,))


def test_among_bare_statuses_the_counts_tell_before_the_time():
    ahead = [STEP] * 7
    ranks = [ended(0, ago=1.2, calls=ahead), ended(1), ended(2, calls=ahead)]
    assert blamed(ranks) == ("rank-failed", (1,))


def test_out_of_memory_is_said_only_when_counted():
    assert "memory" not in text([ended(0, -signal.SIGKILL)])
    assert "ran out of memory" in text([ended(0, -signal.SIGKILL, out_of_memory=True)])


def aborted(rank, **facts):
    return waiting(rank, state="ended", status=-signal.SIGABRT, ago=2.0, **facts)


def test_nccls_watchdog_shows_innocence_only_after_a_long_wait():
    after_timeout = [aborted(rank) for rank in (0, 1, 3)]
    assert blamed([*after_timeout, still(2)]) == ("rank-stuck", (2,))
    assert blamed([*after_timeout, waiting(2)]) == ("all-stuck", ())
    assert failures.exit_status(Job([*after_timeout, still(2)])) == 134
    assert blamed([waiting(0), aborted(1, waited=0.3)]) == ("rank-killed", (1,))


def test_a_time_out_names_the_rank_that_never_came():
    ranks = [cut_off(0, TIMED_OUT), still(1, still=0.0), waiting(2)]
    assert blamed(ranks) == ("rank-stuck", (1,))
    assert "is busy" in text(ranks) and "raise the timeout" in text(ranks)


@pytest.mark.parametrize(
    "ranks",
    [
        [waiting(0, waited=2.0, still=2.0), still(1)],
        [
            waiting(0, world=None, calls=(), is_joining=True),
            still(1, world=None, calls=(), starting=True),
        ],
        [  # the second has only just come to the rendezvous
            waiting(rank, world=None, calls=(), is_joining=True, idle=40.0, waited=t, still=t)
            for rank, t in enumerate((40.0, 4.0))
        ],
        [waiting(0), training(1)],  # it evaluates, and gets batches
        [waiting(0), waiting(1), training(2), training(3)],
        [ended(0, 0), still(1, finished=True)],  # its exit is slow
        [still(0, still=0.0), still(1)],  # it computes, and nobody waits
        [still(0), Evidence(1, host(1), idle=9.0, blind=NO_HOOK)],
    ],
)
def test_healthy_jobs(ranks):
    job = Job(ranks, stall=3)
    assert (judge.verdict(job), job.stalled_for < 3) == (None, True)


def test_a_suspended_job_does_not_hang():
    assert Job([still(rank, state="stopped") for rank in range(4)]).stalled_for == 0


def test_the_rendezvous_has_longer():
    late = {"world": None, "calls": (), "idle": 30.0}
    joining = waiting(0, waited=30.0, is_joining=True, **late)
    assert blamed([joining, still(1, **late)]) == ("rank-stuck", (1,))
    ranks = [waiting(rank, waited=30.0, asked_world=4, **late) for rank in (0, 1)]
    assert "for a world of 4, but the job has 2 ranks" in text(ranks)


def test_a_still_rank_is_named_while_others_train_but_nothing_is_stalled():
    pair = {"calls": (), "groups": (group([STEP] * 2, (0, 2, 1), "1/1"),)}
    job = Job([waiting(0, **pair), still(1, ()), training(2), training(3)], stall=3)
    assert (judge.verdict(job).ranks, job.stalled_for) == ((1,), 0)


def test_all_in_the_same_collective():
    ranks = [waiting(rank) for rank in range(4)]
    assert blamed(ranks) == ("all-stuck", ())
    assert "the same all_reduce" in text(ranks) and "network" not in text(ranks)


def test_bystanders_are_not_blamed():
    pair = (group([STEP], (0, 2, 1), "1/1"),)
    ranks = [waiting(0, groups=pair), still(1), still(2), ended(3, 0)]
    assert blamed(ranks) == ("rank-stuck", (1,))
    assert blamed([waiting(0), still(1, [STEP] * 7), still(2)]) == ("rank-stuck", (2,))


def test_under_nccl_the_waits_are_followed_and_the_call_is_shown():
    """Rank 0's last call is only queued. Rank 1 is behind there, but waits for rank 2 itself."""
    item = (Frame("/job/train.py", 99, "main"),)
    first, second = (group([call(50 + n)], (n, n + 2, 1), f"1/{n}") for n in (0, 1))
    ranks = [waiting(0, groups=(first,), stack=item), waiting(1, groups=(second,), stack=item)]
    found = verdict([*ranks, still(2, ())])
    assert (found.ranks, [site.line for site in found.sites]) == ((2,), [88, 50, 51])


def test_ranks_that_cannot_be_seen_are_never_blamed():
    unseen = [Evidence(rank, host(rank), idle=9.0, blind=NO_HOOK) for rank in (2, 3)]
    for ranks in ([waiting(0), waiting(1), *unseen], [waiting(0), unseen[0]]):
        assert blamed(ranks) == ("all-stuck", ())
        assert "Nothing shows what rank" in text(ranks)
    (said,) = judge.remarks(Job([training(0, blind=GRAPHS), *unseen]))
    assert (said.code, said.ranks, "ranks 2-3" in said.evidence) == ("not-watched", (), True)


def test_a_graph_hides_both_slow_and_stuck_gpus():
    (said,) = judge.remarks(Job([training(0, blind=GRAPHS)]))
    assert "a GPU that is slow or hangs" in said.evidence


def test_an_endless_loop_names_the_option_that_has_set_the_limit():
    looping = training(0, idle=9.0, spun=9.0, loop=LOADING[0], pace=Pace((Window(1.0, 10),), {}))
    found = judge.verdict(Job([looping], stall=3, option="--interval"))
    assert (found.code, found.fix.endswith("raise --interval")) == ("no-progress", True)


def test_a_rank_that_left_ranks_which_cannot_notice():
    others = [waiting(0), waiting(1), waiting(2)]
    assert blamed([*others, ended(3, 0)]) == ("rank-left", (3,))
    assert blamed([*others, still(3, closed=True)]) == ("rank-left", (3,))


def test_a_crash_after_the_script_is_told_only_once_all_have_ended():
    crashed = ended(1, -signal.SIGABRT)._replace(finished=True)
    assert blamed([training(0), crashed]) is None
    assert blamed([ended(0, 0), crashed]) == ("rank-killed", (1,))
    assert blamed([cut_off(0), crashed]) == ("rank-left", (1,))


def test_no_progress_follows_the_wait():
    assert blamed([still(0), still(1)]) == ("no-progress", ())
    assert "loader workers in load_batch (data.py:88)" in text(
        [still(rank, in_worker=True) for rank in (0, 1)]
    )
    serving = Thread("server", False, (Frame("/job/serve.py", 7, "serve"),))
    assert verdict([still(0, finished=True, threads=(serving,))]).line == 7


def test_a_dead_thread_matters_only_to_a_rank_that_waits_for_one():
    dead = (Thread("reader", error=CORRUPT),)
    queue = (Frame("/usr/lib/python3.11/queue.py", 171, "get"), Frame("/job/train.py", 5, "main"))
    assert verdict([waiting(0), still(1, threads=dead, stack=queue)]).line == 88
    assert "reader" not in text([waiting(0), still(1, threads=dead)])


def test_waits_that_only_a_stack_shows():
    def at(rank, line, **more):
        site = Site("bcast", (Frame("/job/train.py", line, "main"),), **more)
        return waiting(rank, (), logs_calls=False, world=None, waits_at=site)

    assert blamed([at(0, 5), still(1, (), logs_calls=False)]) == ("rank-stuck", (1,))
    assert blamed([at(0, 5), at(1, 6)]) == ("collective-mismatch", ())
    assert blamed([at(0, 5, condition="if rank"), at(1, 6)]) == ("collective-mismatch", (0,))


def test_lost_hosts():
    def lost(rank):
        return Evidence(rank, host(rank), state="lost")

    assert blamed([waiting(0), waiting(1), lost(2), lost(3)]) == ("host-lost", (2, 3))
    assert blamed([cut_off(0), lost(2)]) == ("host-lost", (2,))
    assert blamed([waiting(0, size=6), lost(2), lost(4)], 6) == ("host-lost", (0,))
    assert blamed([still(0), lost(2)]) is None


def test_a_devices_fault_names_its_host_but_only_in_trouble():
    sick = {"health": Health(("GPU 1 (0000:4e:00.0) reports Xid 79",))}
    found = verdict([waiting(0), waiting(1), waiting(2, **sick), waiting(3, **sick)])
    assert (found.code, found.hosts) == ("device-fault", ("node02",))
    assert "GPU 1" in found.evidence
    assert blamed([waiting(0), ended(2, error=CORRUPT, **sick)]) == ("device-fault", (2,))
    assert blamed([training(0), training(2, **sick)]) is None
    assert "were not checked: amd" in text(
        [ended(0, error=CORRUPT, health=Health(unchecked="amd"))]
    )


def test_a_tool_that_starts_the_ranks_is_none_of_them():
    tool = ended(1, error=CORRUPT._replace(kind="ChildFailedError"))._replace(size=2, host="node02")
    workers = [waiting(0), waiting(1), ended(3, -signal.SIGSEGV)]
    assert blamed([tool, *(rank._replace(size=4) for rank in workers)]) == ("rank-killed", (3,))


def test_ten_thousand_ranks_make_a_few_lines():
    ranks = [waiting(rank, [call(rank % 50)], size=10_000) for rank in range(10_000)]
    ranks[7777] = still(7777, (), size=10_000)
    assert blamed(ranks) == ("rank-stuck", (7777,))
    assert len(text(ranks)) < 1000


NCCL = "NCCL error in: ProcessGroupNCCL.cpp:1, {}\nLast error:\n{}"


@pytest.mark.parametrize(
    ("kind", "message", "from_peer"),
    [
        ("RuntimeError", "[gloo/transport/tcp/pair.cc:547] Connection closed by peer", True),
        ("DistNetworkError", "Failed to recv, got 0 bytes. Connection was likely closed.", True),
        ("DistBackendError", NCCL.format("remote process exited", ""), True),
        ("DistBackendError", NCCL.format("internal error", "Socket recv failed"), True),
        ("DistBackendError", NCCL.format("system error", "connect to 10.0.0.2<5> failed"), True),
        ("RuntimeError", "NCCL Error 6: remote process exited", True),
        ("RuntimeError", "NCCL Error 2: unhandled system error", False),
        ("RuntimeError", "CUDA error: Invalid access of peer GPU memory over nvlink", True),
        ("DistBackendError", NCCL.format("unhandled cuda error", "out of memory"), False),
        ("DistNetworkError", "The server socket has failed to listen: EADDRINUSE", False),
        ("ConnectionResetError", "[Errno 104] Connection reset by peer", False),
    ],
)
def test_whose_error_it_is(kind, message, from_peer):
    raw = RawError(kind, message)
    assert error_in([raw]).from_peer == from_peer
    wrapped = error_in([RawError("RuntimeError", "step failed"), raw])
    assert wrapped.from_peer == from_peer


def test_nccls_cause_is_shown():
    raw = RawError("DistBackendError", NCCL.format("invalid usage", "Duplicate GPU detected"))
    assert error_in([raw]).message == "NCCL error: Duplicate GPU detected"


def test_the_users_line_in_an_installed_package():
    files = [TORCH, "/usr/lib/python3.11/queue.py", "/venv/site-packages/mine/a.py", "/venv/bin/go"]
    assert stacks.own_frame([Frame(file, 1, "f") for file in files]).file == files[2]
    assert stacks.place(LOADING) == "load_batch (data.py:88)"
