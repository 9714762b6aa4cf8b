"""The roll call on loopback, between hand-numbered ranks."""

import os
import socket
import sys

import pytest

from rankbind import RankbindError
from rankbind.meeting import layout, ports
from rankbind.meeting.model import Member
from support import local
from support.local import RANKBIND, finish, free_port, hand_set, program, records, succeeded

HOST = os.uname().nodename


def start(folder, env, *flags):
    return local.start(RANKBIND, "run", *flags, *program("probe", folder, "connect"), env=env)


def all_failed(processes, *words):
    for result in map(finish, processes):
        assert result.returncode == 125, result.stderr
        assert "Traceback" not in result.stderr
        assert all(word in result.stderr for word in words), result.stderr


def test_ranks_learn_their_layout_in_any_order_of_arrival(tmp_path):
    port = free_port()
    for process in [start(tmp_path, hand_set(rank, 3, port)) for rank in (2, 1, 0)]:
        succeeded(finish(process))
    local.check_job(records(tmp_path), [HOST] * 3)


def test_nodes_may_start_different_numbers_of_ranks(tmp_path):
    flags = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    nodes = [start(tmp_path, {}, *flags, "--node-rank", n, "--per-node", 2 - n) for n in (0, 1)]
    for process in nodes:
        succeeded(finish(process))
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK")
    found = ["".join(rank["env"][name] for name in names) for rank in records(tmp_path)]
    assert found == ["03020", "13120", "23011"]


def test_every_rank_fails_with_the_list_of_the_missing(tmp_path):
    port = free_port()
    host = start(tmp_path, hand_set(0, 6, port), "--timeout", 100)
    local.wait_for_listener(port)
    all_failed([start(tmp_path, hand_set(4, 6, port), "--timeout", 1), host], "ranks 1-3,5 of 6")


def test_a_wait_says_what_it_is_for(tmp_path):
    result = finish(start(tmp_path, hand_set(1, 2, free_port()), "--timeout", 2))
    assert "rankbind: waiting for rank 0 at 127.0.0.1" in result.stderr
    assert "connection refused" in result.stderr.splitlines()[-1]


def test_a_wrong_token_is_turned_away(tmp_path):
    port = free_port()
    with local.running(start(tmp_path, hand_set(0, 2, port, RANKBIND_TOKEN="right"))):
        local.wait_for_listener(port)
        wrong = start(tmp_path, hand_set(1, 2, port, RANKBIND_TOKEN="wrong"), "--timeout", 2)
        all_failed([wrong], "another program or job answers there")
    assert not records(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="ports are reserved only on Linux")
def test_the_port_stays_reserved_until_the_framework_takes_it(tmp_path):
    with local.running(local.start(RANKBIND, "run", *program("probe", tmp_path, "wait"))):
        address = ("", int(local.wait_for_records(tmp_path, 1)[0]["env"]["MASTER_PORT"]))
        with socket.socket() as other_job, pytest.raises(OSError, match="in use"):
            other_job.bind(address)
        socket.create_server(address).close()


@pytest.mark.skipif(sys.platform != "linux", reason="ports are reserved only on Linux")
def test_a_third_job_in_a_range_of_two_ports_is_refused(tmp_path):
    port = free_port(count=2)
    job = [
        RANKBIND,
        "run",
        "--port-range",
        f"{port}-{port + 1}",
        *program("probe", tmp_path, "wait"),
    ]
    with local.running(local.start(*job)), local.running(local.start(*job)):
        assert (
            len({rank["env"]["MASTER_PORT"] for rank in local.wait_for_records(tmp_path, 2)}) == 2
        )
        local.refused(local.run(*job), 125, "cannot listen", "--port-range")


def test_a_script_can_bind_the_users_own_port_as_it_likes():
    port = free_port()
    code = f"import os, socket; os.environ['RANK'] == '0' and socket.socket().bind(('', {port}))"
    command = [RANKBIND, "run", sys.executable, "-c", code]
    for process in [local.start(*command, env=hand_set(rank, 3, port)) for rank in range(3)]:
        succeeded(finish(process))


def test_nodes_without_numbers_take_them_at_the_roll_call(tmp_path):
    flags = ["--nnodes", 3, "--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--per-node", 2]
    for process in [start(tmp_path, {}, *flags) for _ in range(3)]:
        succeeded(finish(process))
    ranks = [rank["env"] for rank in records(tmp_path)]
    assert ["".join((env["RANK"], env["GROUP_RANK"])) for env in ranks] == [
        f"{rank}{rank // 2}" for rank in range(6)
    ]
    assert len({env["RANKBIND_RUN_ID"] for env in ranks}) == 1


@pytest.mark.parametrize(
    ("arguments", "warns"),
    [(["--lr=0.1", "--lr=0.01"], True), (["a", "b"], True), (["--rank=0", "--rank=1"], False)],
)
def test_members_with_different_commands_get_a_warning(arguments, warns):
    port = free_port()
    ranks = [
        local.start(RANKBIND, "run", "true", "--seed=1", word, env=hand_set(rank, 2, port))
        for rank, word in enumerate(arguments)
    ]
    said = "".join(succeeded(finish(process)).stderr for process in ranks)
    assert said.count("[mixed-jobs]") == warns


def test_more_ranks_than_the_soft_file_limit(tmp_path):
    port = free_port()
    script = f'ulimit -Sn 20; exec {RANKBIND} run --bind off sh -c "ulimit -Sn"'
    ranks = [local.start("sh", "-c", script, env=hand_set(rank, 24, port)) for rank in range(24)]
    assert {succeeded(finish(process)).stdout for process in ranks} == {"20\n"}


def test_meet_off_waits_for_nobody_and_invents_nothing(tmp_path):
    env = {"RANK": 1, "WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2}
    succeeded(local.rankbind("run", "--meet", "off", *program("probe", tmp_path), env=env))
    assert {"MASTER_ADDR", "NODE_RANK", "PL_TRAINER_DEVICES"}.isdisjoint(
        records(tmp_path)[0]["env"]
    )


def members(hosts, local_ranks=None):
    ranks = local_ranks or [None] * len(hosts)
    return [Member(n, len(hosts), host, host, local_rank=ranks[n]) for n, host in enumerate(hosts)]


def test_nodes_are_numbered_by_their_lowest_rank():
    everyone = members("cabca")
    nodes = layout.group_by_node(everyone)
    assert [[member.number for member in node] for node in nodes] == [[0, 3], [1, 4], [2]]
    views = layout.lay_out(nodes)
    assert [view.node_rank for view in views] == [0, 1, 2]
    assert (views[0].even, views[0].consecutive, views[0].num_nodes) == (False, False, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="the timers' names are Linux's")
def test_a_members_connection_notices_a_dead_host():
    listener = ports.listen([local.free_port()], loopback=True)
    with socket.create_connection(("127.0.0.1", listener.port)), listener.sock.accept() as accepted:
        assert accepted.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 5
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 20_000
    listener.release()


def test_local_ranks_group_containers_that_have_their_own_names():
    nodes = layout.group_by_node(members("abcd", [0, 1, 0, 1]))
    assert [[member.number for member in node] for node in nodes] == [[0, 1], [2, 3]]
    with pytest.raises(RankbindError, match="local ranks are 0"):
        layout.group_by_node(members("aa", [0, 0]))
