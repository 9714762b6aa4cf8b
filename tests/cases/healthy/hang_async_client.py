"""One rank. It gets ten answers a second from a server, through asyncio or a thread pool."""

import asyncio
import concurrent.futures
import os
import socket
import sys
import time

listener = socket.create_server(("127.0.0.1", 0))
address = listener.getsockname()
if os.fork() == 0:  # the server, detached as if it were on another host
    os.setsid()
    if os.fork() == 0:
        listener.settimeout(20)
        peer, _ = listener.accept()
        while peer.recv(100):
            time.sleep(0.1)
            peer.sendall(b"x" * 100)
    os._exit(0)
os.wait()


async def main():
    reader, writer = await asyncio.open_connection(*address)
    for _ in range(80):
        writer.write(b"prompt")
        await reader.readexactly(100)


def work():
    with socket.create_connection(address) as line, line.makefile("rb") as answers:
        for _ in range(80):
            line.sendall(b"prompt")
            answers.read(100)


if sys.argv[1] == "asyncio":
    asyncio.run(main())
else:
    concurrent.futures.ThreadPoolExecutor().submit(work).result()
print("WHOLE")
