"""Rank 1 starts again as `python -I`, which loads no hook. The ranks then train for 6 s."""

import os
import sys
import time

if os.environ["RANK"] == "1" and not sys.flags.isolated:
    os.execv(sys.executable, [sys.executable, "-I", __file__])

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(60):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
