"""The meeting by itself, between threads: it takes an endpoint, a member and a deadline."""

import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rankbind import RankbindError
from rankbind.meeting import ports, wire
from rankbind.meeting.deadline import Deadline
from rankbind.meeting.meet import meet
from rankbind.meeting.model import Endpoint, Layout, Member
from rankbind.meeting.server import Server
from support import local
from support.local import RANKBIND, finish, free_port, hand_set


def held(endpoint, payloads, keep_open=False):
    members = [Member(n, len(payloads), "a", "a", text) for n, text in enumerate(payloads)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda me: meet(endpoint, me, Deadline(120), keep_open), members))


def somewhere():
    token = wire.random_word()
    return Endpoint(["127.0.0.1"], ports.sequence(token, range(20000, 30000)), token, loopback=True)


def test_it_can_be_held_again_while_the_first_port_is_still_reserved():
    endpoint = somewhere()
    first, second = held(endpoint, "abc"), held(endpoint, "xyz")
    assert [meeting.layout.payloads for meeting in (first[2], second[1])] == [(*"abc",), (*"xyz",)]
    assert len({meeting.layout.run_id for meeting in first}) == 1
    assert first[0].layout.run_id != second[0].layout.run_id
    if sys.platform == "linux":
        assert first[0].layout.master_port != second[0].layout.master_port


def test_a_member_that_does_not_belong_finds_its_own_server():
    endpoint, zero = somewhere(), Member(0, 2, "a", "a")
    servers = [
        Server(
            endpoint, zero._replace(payload=name), lambda other, name=name: other.payload == name
        )
        for name in "xy"
    ]
    with ThreadPoolExecutor() as pool:
        served = pool.map(lambda server: server.answer(server.gather(Deadline(120))), servers)
        for name in "yx":
            meet(endpoint, Member(1, 2, "a", "a", name), Deadline(120))
    assert [meeting.layout.payloads for meeting in served] == [("x", "x"), ("y", "y")]


def next_record(connection):
    while not (heard := connection.receive(Layout)):
        assert select.select([connection], [], [], 120)[0]
    return heard[0]


def test_its_connections_can_stay_open_while_the_framework_takes_the_port():
    server, client = held(somewhere(), "ab", keep_open=True)
    socket.create_server(("127.0.0.1", server.layout.master_port)).close()
    server.link.peers[1].send(server.layout)
    assert next_record(client.link.peers[0]) == server.layout
    client.link.peers[0].close()
    with pytest.raises(RankbindError, match="closed"):
        next_record(server.link.peers[1])


def test_a_long_wait_looks_a_name_up_once_and_backs_off():
    code = """
import collections, sys
from rankbind.meeting.client import attend
from rankbind.meeting.deadline import Deadline
from rankbind.meeting.model import Endpoint, Member
calls = collections.Counter()
sys.addaudithook(lambda event, _: calls.update([event]))
try:
    attend(Endpoint(["localhost"], range(1, 9), "token"), Member(1, 2, "a", "a"), Deadline(3))
finally:
    import socket
    addresses = len({entry[4][0] for entry in socket.getaddrinfo("localhost", None)})
    print(calls["socket.getaddrinfo"] - 1, calls["socket.connect"] // addresses)"""
    lookups, connects = map(int, local.run(sys.executable, "-c", code).stdout.split())
    assert lookups == 1
    assert 1 < connects < 120


def test_the_server_does_not_say_that_it_waits_once_all_have_come(monkeypatch, capfd):
    monkeypatch.setattr("rankbind.meeting.deadline._FIRST_REPORT", 0)
    endpoint = somewhere()
    with ThreadPoolExecutor() as pool:
        pool.submit(meet, endpoint, Member(1, 2, "a", "a"), Deadline(120))
        meet(endpoint, Member(0, 2, "a", "a"), Deadline(120, speaks=True))
    lines = capfd.readouterr().err.splitlines()
    assert lines and all("waiting for rank 1 of 2" in line for line in lines)


def test_pauses_differ_between_ranks():
    assert len({Deadline(60).pause() for _ in range(20)}) > 1


def test_ranks_of_different_versions_all_say_so():
    port = free_port()
    other = "import sys, rankbind; rankbind.__version__ = '9.9.9'; "
    other += "from rankbind.cli.main import main; sys.exit(main())"
    ranks = [
        local.start(RANKBIND, "run", "true", env=hand_set(0, 2, port)),
        local.start(sys.executable, "-c", other, "run", "true", env=hand_set(1, 2, port)),
    ]
    for result in map(finish, ranks):
        assert result.returncode == 125
        assert "the job mixes versions of rankbind" in result.stderr
        assert "9.9.9" in result.stderr


def test_a_rank_that_gives_no_version_is_refused():
    port = free_port()
    server = local.start(RANKBIND, "run", "true", env=hand_set(0, 2, port))
    local.wait_for_listener(port)
    with socket.create_connection(("127.0.0.1", port)) as sock, sock.makefile("rw") as stream:
        nonce = stream.readline().split()[1]
        proof = wire.digest(wire.digest("", "", "", str(port)), "guest", nonce)
        print(f"proof={proof} patience=600000 number=1 size=2", file=stream, flush=True)
        assert stream.read() == ""
    assert "an unknown one on 127.0.0.1" in finish(server).stderr
