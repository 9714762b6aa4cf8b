"""Should say: rank 0 waits for a tracking service at the marked line, while rank 1 waits for it in
new_group.

From https://github.com/EleutherAI/bergson/pull/249
"""

import socket

import torch
import torch.distributed as dist


def start_tracking():
    with socket.create_server(("127.0.0.1", 0)) as service:
        client = socket.create_connection(service.getsockname())
        client.sendall(b"new run")
        return client.recv(64)  # CULPRIT


dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 0:
    start_tracking()
saving = dist.new_group()
dist.barrier(saving)
