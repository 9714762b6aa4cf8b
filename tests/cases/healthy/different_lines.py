"""The ranks call each collective from lines of their own. Once, rank 0 pauses for 4 s."""

import time

import torch
import torch.distributed as dist


def lead(step):
    dist.broadcast(torch.full((4,), float(step)), 0)
    dist.barrier()


def follow():
    dist.broadcast(torch.empty(4), 0)
    dist.barrier()


dist.init_process_group("gloo")
for step in range(20):
    dist.all_reduce(torch.ones(8))
    if dist.get_rank() == 0:
        lead(step)
    else:
        follow()
    if step == 15 and dist.get_rank() == 0:
        time.sleep(4)
    time.sleep(0.05)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
