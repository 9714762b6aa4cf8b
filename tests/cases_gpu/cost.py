"""The CPU time of one collective, from the main thread and from autograd's device thread."""

import time

import torch
import torch.distributed as dist
from common import RANK, start

device = start()
x, took = torch.ones(8, device=device), {"main": [], "backward": []}


def call(kind):
    began = time.thread_time()
    dist.all_reduce(x)
    took[kind].append(time.thread_time() - began)


leaf = torch.ones(1, device=device, requires_grad=True)
leaf.register_hook(lambda _: [call("backward") for _ in range(20)] and None)
for _ in range(100):
    [call("main") for _ in range(20)]
    (leaf * 2).backward()
    torch.cuda.synchronize()
if RANK == 0:
    print({kind: f"{sorted(own)[len(own) // 2] * 1e6:.0f} us" for kind, own in took.items()})
dist.destroy_process_group()
