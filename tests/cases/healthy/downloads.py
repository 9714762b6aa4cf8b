"""Each rank downloads from loopback for 6 s, in one call. With `first`, rank 0 alone does."""

import socket
import subprocess
import sys
import urllib.request

import torch.distributed as dist

SERVER = """
import socket, time
connection, _ = socket.socket(fileno=0).accept()
connection.recv(65536)
connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
for _ in range(120):
    connection.sendall(bytes(65536))
    time.sleep(0.05)
"""

dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 0 or sys.argv[1:] != ["first"]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen([sys.executable, "-c", SERVER], stdin=listener)
        with urllib.request.urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}/") as reply:
            print(len(reply.read()))
    server.wait()
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
