"""The group is destroyed and made anew for each fold, so its counts start again."""

import os
import time

import torch
import torch.distributed as dist

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), size, rank == 0)
for fold, steps in enumerate((40, 20, 10)):
    fresh = dist.PrefixStore(f"fold{fold}", store)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size)
    for _ in range(steps):
        dist.all_reduce(torch.ones(fold + 1))
        time.sleep(0.1)
    dist.barrier()
    dist.destroy_process_group()
print("WHOLE")
