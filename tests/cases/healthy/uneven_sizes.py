"""Collectives whose sizes rightly differ between the ranks. Then rank 1 pauses for 4 s."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
for step in range(10):
    received = torch.empty(2 * (rank + 1))
    dist.all_to_all_single(received, torch.ones(3), [rank + 1] * 2, [1, 2])
    dist.all_gather_object([None, None], "x" * (step + 100 * rank))
    dist.gather(torch.ones(2), [torch.empty(2), torch.empty(2)] if rank == 0 else None)
    dist.scatter(torch.empty(2), [torch.ones(2), torch.ones(2)] if rank == 0 else None)
if rank == 1:
    time.sleep(4)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
