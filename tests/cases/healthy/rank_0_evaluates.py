"""Rank 0 alone goes through a loader for 6 s, while rank 1 waits in a barrier."""

import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
for _ in range(20):
    dist.all_reduce(torch.ones(1))
if dist.get_rank() == 0:
    for _ in DataLoader(torch.ones(120, 8)):
        time.sleep(0.05)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
