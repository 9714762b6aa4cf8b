"""The stand-in for NCCL has the manners that the watcher's tests rely on. No rankbind here."""

import signal
import sys
import textwrap

import pytest

from support import local, nccl
from support.local import program, succeeded

START = """
import json, os, pickle, time, nccl_like, torch, torch.distributed as dist
c10d = torch._C._distributed_c10d
dist.init_process_group("nccl")
rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()

def dump(**flags):
    return json.loads(c10d._dump_nccl_trace_json(**flags))

def counts():
    status = dump(includeCollectives=False)["pg_status"]["0"]
    return [int(status[f"last_{kind}_collective"]) for kind in ("enqueued", "started", "completed")]

def until(condition):
    while not condition():
        time.sleep(0.02)
"""


def start(command, size=2, **variables):
    env, port = nccl.variables() | variables, local.free_port()
    return [local.start(*command, env=local.hand_set(n, size, port, **env)) for n in range(size)]


def script(body):
    return [sys.executable, "-c", START + textwrap.dedent(body) + "\ndist.destroy_process_group()"]


def all_succeed(ranks):
    try:
        for rank in ranks:
            succeeded(local.finish(rank))
    finally:
        for rank in ranks:
            rank.kill()


def test_calls_run_ahead_and_are_recorded_as_nccls_are():
    body = """
    from torch.utils._python_dispatch import TorchDispatchMode
    class Calls(TorchDispatchMode):
        names = []
        def __torch_dispatch__(self, call, types, arguments=(), keywords=None):
            self.names += [str(call)] * (call.namespace == "c10d")
            return call(*arguments, **keywords or {})

    assert dump()["pg_status"] == {}
    total = torch.ones(4)
    with Calls():
        dist.all_reduce(total)
    total[0].item()
    assert total.tolist() == [2] * 4 and Calls.names == ["c10d.allreduce_.default"]
    other = dist.new_group()
    dist.barrier(other)
    if rank == 1:
        store.wait(["ahead"])
    dist.all_reduce(total)
    dist.broadcast(torch.ones(2), 0, group=other)
    if rank == 0:
        until(lambda: counts() == [2, -1, 1])
        active = [(e["profiling_name"], e["state"]) for e in dump(onlyActive=True)["entries"]]
        assert active == [("nccl:all_reduce", "scheduled"), ("nccl:broadcast", "scheduled")]
        store.set("ahead", "")

    data = torch.full([3], float(rank))
    dist.send(data, 1) if rank == 0 else dist.recv(data, 0)
    nccl_like.synchronize()
    assert data.tolist() == [0] * 3
    until(lambda: counts() == [1, -1, 1])
    passes = [dist.P2POp(call, torch.ones(3), 1 - rank) for call in (dist.isend, dist.irecv)]
    dist.batch_isend_irecv(passes)
    until(lambda: counts() == [2, -1, 2])
    keys = ("profiling_name", "is_p2p", "collective_seq_id", "p2p_seq_id", "state")
    assert [[entry[key] for key in keys] for entry in dump()["entries"][-3:]] == [
        [f"nccl:send {rank}->{1 - rank}", True, 2, 2, "scheduled"],
        [f"nccl:recv {rank}<-{1 - rank}", True, 2, 2, "scheduled"],
        ["nccl:coalesced", False, 2, 2, "completed"],
    ]
    frames = pickle.loads(c10d._dump_nccl_trace())["entries"][0]["frames"]
    assert "all_reduce" in [frame["name"] for frame in frames]
    assert "entries" not in json.loads(c10d._dump_fr_trace_json())

    names = [None, None]
    dist.all_gather_object(names, f"rank {rank}")
    assert names == ["rank 0", "rank 1"]
    """
    all_succeed(start(script(body)))


def test_set_up_and_destruction_wait_for_the_others_without_an_entry():
    body = """
    import sys, threading
    main = threading.get_ident()

    def let_the_other_go(function):
        until(lambda: sys._current_frames()[main].f_code.co_name == function)
        time.sleep(0.3)
        is_blocked = sys._current_frames()[main].f_code.co_name == function
        store.set(function, str([is_blocked, len(dump().get("entries", ()))]))

    def expect(function, seen):
        if rank == 0:
            threading.Thread(target=let_the_other_go, args=[function]).start()
        else:
            assert store.get(function).decode() == str(seen)

    expect("all_reduce", [True, 0])
    dist.all_reduce(torch.ones(1))
    expect("destroy_process_group", [True, 1])
    """
    all_succeed(start(script(body)))


def test_a_replay_leaves_no_trace_and_a_dump_can_spoil_a_capture():
    body = """
    total, graph = torch.ones(1), torch.cuda.CUDAGraph()
    dist.barrier()
    until(lambda: counts() == [1, -1, 1])
    graph.capture_begin()
    dist.all_reduce(total)
    dump()
    graph.capture_end()
    graph.replay()
    assert (total.item(), counts(), len(dump()["entries"])) == (2, [1, -1, 1], 1)

    def is_spoilt():
        dist.barrier()
        graph.capture_begin()
        dump()
        try:
            graph.capture_end()
        except RuntimeError:
            return True
    assert any([is_spoilt() for _ in range(20)])
    """
    all_succeed(start(script(body)))


@pytest.mark.parametrize(
    ("job", "variables", "victim", "words"),
    [
        ("ddp", {"TIMEOUT": 15}, 0, "Watchdog caught collective operation timeout"),
        ("cuda-error-aborts", {}, 1, "CUDA error: an illegal memory access"),
    ],
)
def test_the_watchdog_aborts(job, variables, victim, words):
    ranks = start(program("streamed", job, 5), **variables)
    with local.running(ranks[1 - victim]):
        result = local.finish(ranks[victim])
    assert result.returncode == -signal.SIGABRT
    assert words in result.stderr and "Traceback" not in result.stderr


def test_over_a_network_a_dead_rank_is_a_remote_error():
    survivor, dead = start(program("faulty", "segv", 1, 5), NCCL_LIKE_NETWORK=1)
    assert local.finish(dead).returncode == -signal.SIGSEGV
    result = local.finish(survivor)
    assert result.returncode == -signal.SIGABRT
    assert "ncclRemoteError" in result.stderr and "Last error:\n" in result.stderr
