"""Should say: rank 1 raised at the marked line. Rank 0's calls without data are no mismatch."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
if dist.get_rank() == 0:
    dist.all_reduce(torch.ones(100, device="meta"))  # as in an estimate of memory
for step in range(5):
    if step == 3 and dist.get_rank() == 1:
        raise ValueError("corrupt sample")  # CULPRIT
    dist.all_reduce(torch.ones(4))
