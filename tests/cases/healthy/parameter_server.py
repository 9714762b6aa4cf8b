"""Rank 0 does nothing but wait for messages from any rank, for 6 s."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
gradient = torch.ones(4)
for _ in range(60):
    if dist.get_rank() == 0:
        dist.send(gradient, dist.recv(gradient))
    else:
        time.sleep(0.1)
        dist.send(gradient, 0)
        dist.recv(gradient, 0)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
