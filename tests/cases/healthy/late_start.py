"""Rank 1 reaches the rendezvous 6 s after rank 0."""

import os
import time

import torch.distributed as dist

if os.environ["RANK"] == "1":
    time.sleep(6)
dist.init_process_group("gloo")
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
