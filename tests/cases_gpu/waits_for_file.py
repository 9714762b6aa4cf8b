"""waits_for_file.py PATH: in step 3, rank 1 prints its Slurm job and waits until PATH exists."""

import os
import sys
import time

import torch
import torch.distributed as dist
from common import RANK, start

gradient = torch.ones(8, device=start())
for step in range(5):
    if step == 3 and RANK == 1:
        print(os.environ.get("SLURM_JOB_ID"), flush=True)
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.2)
    dist.all_reduce(gradient)
    gradient[0].item()
dist.destroy_process_group()
