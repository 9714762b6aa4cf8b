"""probe.py FOLDER [connect|wait] [ARGUMENT...]: record this rank.

`connect` first proves MASTER_ADDR and MASTER_PORT, as a framework's store would use them.
"""

import os
import socket
import sys
import time

from record import record


def connect():
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    deadline = time.monotonic() + 60
    if rank == 0:
        host = address if address == "127.0.0.1" else "::"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server = socket.create_server((host, port), family=family, dualstack_ipv6=":" in host)
        server.settimeout(60)
        heard = set()
        while len(heard) < size - 1:
            with server.accept()[0] as caller:
                heard.update(caller.recv(16).split())
        assert heard == {b"%d" % other for other in range(1, size)}, heard
        return
    while time.monotonic() < deadline:
        try:
            with socket.create_connection((address, port), 10) as sock:
                sock.sendall(b"%d" % rank)
            return
        except OSError:
            time.sleep(0.02)
    sys.exit(f"cannot reach {address}:{port}")


if "connect" in sys.argv[2:3]:
    connect()
record(sys.argv[1], argv=sys.argv[2:], cwd=os.getcwd())
if "wait" in sys.argv[2:3]:
    time.sleep(300)
