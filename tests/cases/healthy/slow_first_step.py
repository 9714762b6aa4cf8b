"""Workers start slowly and rank 1 warms up for 2 s. The 12 s of steps that follow are even."""

import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


def open_files(worker):
    time.sleep(1.5)


dist.init_process_group("gloo")
for step, batch in enumerate(DataLoader(torch.ones(80), num_workers=1, worker_init_fn=open_files)):
    if step == 0 and dist.get_rank() == 1:
        time.sleep(2)
    time.sleep(0.15)
    dist.all_reduce(batch)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
