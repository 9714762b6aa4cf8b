"""watch_scale.py [RANKS...]: one verdict among many simulated ranks, each with its own connection.

The leader is the real one. Another process plays all other parents, and answers with made-up
evidence of 64 recent calls.
"""

import os
import resource
import socket
import sys
import time
import types

from common import table

from rankbind.base import codec, files
from rankbind.meeting.link import Connection
from rankbind.meeting.sockets import Socket
from rankbind.supervisor.loop import Loop
from rankbind.watch.driver.leader import Leader
from rankbind.watch.driver.loop import GuardedLoop
from rankbind.watch.protocol.messages import ASK, THOROUGH, Status
from rankbind.watch.protocol.state import OWN, Peer, Settings
from rankbind.watch.protocol.step import begin
from rankbind.watch.record import JobRecord
from support.evidence import CORRUPT, STEP, call, cut_off, ended, still, waiting

LOOP = [call(line, size=line) for line in range(30, 39)] * 7
# The culprit's evidence, and that of the others.
FAULTS = {
    "crash": lambda n: (
        ended(0, error=CORRUPT, calls=LOOP, size=n),
        cut_off(0, calls=[*LOOP, STEP], size=n),
    ),
    "stall": lambda n: (still(0, LOOP, n), waiting(0, [*LOOP, STEP], size=n)),
    "mismatch": lambda n: (
        waiting(0, [*LOOP, call(61, size=1)], size=n),
        waiting(0, [*LOOP, STEP], size=n),
    ),
}


def play_parents(listener: socket.socket, fault: str, size: int) -> None:
    culprit, innocent = FAULTS[fault](size)
    alarms, answers = [], []
    for rank in range(size):
        host = f"node{rank // 8:04}"
        evidence = (culprit if rank == size // 3 else innocent)._replace(rank=rank, host=host)
        alarm = Status(
            host, ranks=(rank,), has_failed=fault == "crash", is_stalled=fault != "crash"
        )
        alarms.append(f"{codec.encode(alarm)}\n".encode())
        answer = alarm._replace(answers=THOROUGH, evidence=(evidence,))
        answers.append(f"{codec.encode(answer)}\n".encode())
    sockets = [listener.accept()[0] for _ in range(size)]
    for sock, alarm in zip(sockets, alarms, strict=True):
        sock.sendall(alarm)
    for sock, answer in zip(sockets, answers, strict=True):
        while ASK.encode() not in sock.recv(1 << 16):
            pass
        sock.sendall(answer)
    while sockets[0].recv(4096):
        pass


def megabytes(field: str) -> float:
    return int(files.table(files.read("/proc/self/status"))[field].split()[0]) / 1024


def lead(fault: str, size: int) -> list[object]:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen(128)
    if (player := os.fork()) == 0:
        play_parents(listener, fault, size)
        os._exit(0)
    connections = {}
    for rank in range(size):
        sock = Socket(socket.AF_UNIX)
        sock.connect(listener.getsockname())
        connections[rank] = Connection(sock)
    said = []
    output = types.SimpleNamespace(announce=said.append, notifier=None, save=lambda *_, **__: None)
    loop = Loop()
    guarded = GuardedLoop(loop, set(), lambda error: sys.exit(repr(error)))
    peers = {number: Peer(Status()) for number in (OWN, *connections)}
    start, cpu = time.monotonic(), time.process_time()
    leader = Leader(
        guarded,
        begin(Settings(size, stall=3), peers, JobRecord(None, ""), start),
        connections,
        output,
        lambda order: leader.hear(Status("login", answers=order.depth, evidence=())),
    )
    loop.run_until(lambda: said)
    seconds, cpu = time.monotonic() - start, time.process_time() - cpu
    leader.close()
    os.waitpid(player, 0)
    assert said[0].ranks == (size // 3,), said[0].evidence
    memory = f"{megabytes('VmHWM'):.0f} MB"
    return [size, said[0].code, f"{seconds:.2f} s", f"{cpu:.2f} s", memory, len(said[0].lines())]


if __name__ == "__main__":
    sizes = sorted(map(int, sys.argv[1:])) or [1000, 3000, 10_000]
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    rows = (lead(fault, size) for size in sizes for fault in FAULTS)
    table(("Ranks", "Verdict", "Time", "The leader's CPU time", "Its peak memory", "Lines"), rows)
