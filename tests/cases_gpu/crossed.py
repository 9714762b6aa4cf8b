"""Deadlocks in which every call is issued: two groups in opposite order, or both ranks send."""

import sys

import torch
import torch.distributed as dist
from common import RANK, gpu, start

device = start()
x, groups = torch.ones(1 << 22, device=device), [dist.new_group(), dist.new_group()]
for step in range(30):
    gpu(0.1, 10)
    swapped = step == 12 and RANK == 1
    if sys.argv[1] == "groups":
        for group in groups[::-1] if swapped else groups:
            dist.all_reduce(x, group=group)
    elif RANK == 0 or swapped:
        dist.send(x, 1 - RANK)
        dist.recv(x, 1 - RANK)
    else:
        dist.recv(x, 1 - RANK)
        dist.send(x, 1 - RANK)
    x[0].item()
dist.destroy_process_group()
