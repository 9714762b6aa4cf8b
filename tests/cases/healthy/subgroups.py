"""Three ranks in overlapping groups, which call different collectives at different rates."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
left, right = dist.new_group([0, 1]), dist.new_group([1, 2])
for step in range(60):
    if rank <= 1:
        dist.all_reduce(torch.ones(4), group=left)
    if rank >= 1 and step % 3 == 0:
        dist.broadcast(torch.ones(9), 2, group=right)
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
