"""Rank 0 starts an all-reduce 6 s before rank 1 does, and works instead of waiting for it."""

import time

import torch
import torch.distributed as dist


def work():
    weights = torch.eye(256)
    end = time.monotonic() + 6
    while time.monotonic() < end:
        for _ in range(30):
            weights = weights @ weights
        time.sleep(0.04)


dist.init_process_group("gloo")
total = torch.ones(1)
if dist.get_rank() == 0:
    pending = dist.all_reduce(total, async_op=True)
    work()
    pending.wait()
else:
    work()
    dist.all_reduce(total)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
