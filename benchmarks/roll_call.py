"""The roll call with up to 10,000 simulated ranks on loopback, beside torch's TCPStore.

Rank 0 is a real `rankbind run` with a soft limit of 1,024 open files. This process plays all the
others, eight to a node. It runs in the test cluster, as TCPStore looks up names: needs root.
"""

import resource
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from common import cluster, table

from rankbind.machine.model import Device, Seen
from rankbind.meeting import wire
from rankbind.meeting.model import Member
from rankbind.meeting.sockets import Socket
from rankbind.placement.model import Seat
from rankbind.startup.planning import payload_of
from support import local

SIZES = (100, 1000, 10000)
BURST = 64  # ranks that call before any is attended to, as real ones do not take turns
DEVICES = [Device("nvidia", f"0000:{n + 1}0:00.0", (n // 4,), n) for n in range(8)]
CPUS = frozenset(range(128))
SEAT = payload_of(Seat(CPUS, CPUS, tuple(Seen(d.order, d, "") for d in DEVICES)))
MEASURED = ["time", "-f", "%M"]
STORE = """
import sys, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", int(sys.argv[1]), is_master=True, wait_for_workers=False)
store.set("address", "127.0.0.1")
store.wait(["done"])"""


def peak_megabytes(server: subprocess.Popen[str]) -> float:
    return int(local.succeeded(local.finish(server)).stderr.split()[-1]) / 1024


def roll_call(size: int, port: int) -> tuple[float, float]:
    limited = ["sh", "-c", 'ulimit -Sn 1024; exec "$@"', "-"]
    variables = local.hand_set(0, size, port)
    server = local.start(*MEASURED, *limited, local.RANKBIND, "run", "true", env=variables)
    local.wait_for_listener(port)
    token = wire.digest("", "", "", str(port))
    start = time.perf_counter()
    poll, sockets, heard = select.epoll(), {}, {}

    def serve(timeout: float) -> None:
        for descriptor, _ in poll.poll(timeout):
            sock, rank = sockets[descriptor]
            heard[rank] += (data := sock.recv(1 << 16))
            assert data
            *lines, _ = heard[rank].split(b"\n")
            if len(lines) == 3:
                layout = wire.read_answer(lines[2])
                assert (layout.first_rank, layout.world_size) == (rank, size)
                sock.close()
                del heard[rank]
            elif len(lines) == 1 and (nonce := wire.nonce_of(heard[rank], token)):
                node = f"n{(rank - 1) // 8}"
                me = Member(rank, size, node, node, SEAT, name=node, port=port, via="127.0.0.1")
                sock.sendall(wire.hello(token, nonce, me, 600))

    for rank in range(1, size):
        sock = Socket()
        sock.connect(("127.0.0.1", port))
        sockets[sock.fileno()], heard[rank] = (sock, rank), b""
        poll.register(sock, select.EPOLLIN)
        if rank % BURST == 0:
            serve(0)
    while heard:
        serve(60)
    return time.perf_counter() - start, peak_megabytes(server)


def tcp_store(size: int, port: int) -> tuple[float, float]:
    """Less than the roll call does: each rank stores its seat, and reads one key."""
    from torch.distributed import TCPStore

    server = local.start(*MEASURED, sys.executable, "-c", STORE, port)
    local.wait_for_listener(port)
    start = time.perf_counter()
    clients = [TCPStore("127.0.0.1", port, wait_for_workers=False) for _ in range(1, size)]
    for rank, client in enumerate(clients):
        client.set(str(rank), SEAT)
    assert all(client.get("address") for client in clients)
    seconds = time.perf_counter() - start
    clients[0].set("done", "")
    return seconds, peak_megabytes(server)


def rows() -> Iterator[list[object]]:
    ports = iter(range(21000, 22000))
    for name, meet in {"roll call": roll_call, "TCPStore": tcp_store}.items():
        before = None
        for size in SIZES:
            runs = [meet(size, next(ports)) for _ in range(5)]
            seconds, megabytes = (statistics.median(side) for side in zip(*runs, strict=True))
            growth = f"{seconds / before:.1f}" if before else ""
            yield [name, f"{size:,}", f"{seconds:.3f}", growth, f"{megabytes:.0f}"]
            before = seconds


if __name__ == "__main__" and sys.argv[1:] == ["inside"]:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    table(("Meeting", "Ranks", "Seconds", "Ratio to a tenth", "Rank 0's peak MB"), rows())
elif __name__ == "__main__":
    with cluster() as lab:
        inside = lab.start("node01", sys.executable, __file__, "inside", stdout=None)
        local.succeeded(local.finish(inside, 1200))
