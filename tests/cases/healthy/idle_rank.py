"""Three ranks. Ranks 0-1 train in their own group for 20 s, while rank 2 waits in a barrier."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
pair = dist.new_group([0, 1])
if dist.get_rank() < 2:
    for _ in range(100):
        dist.all_reduce(torch.ones(1), group=pair)
        time.sleep(0.2)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
