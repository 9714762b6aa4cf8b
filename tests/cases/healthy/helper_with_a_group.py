"""Two ranks. Rank 0 starts an evaluation process with a group of one. The job is not split."""

import subprocess
import sys
import time

import torch
import torch.distributed as dist

if sys.argv[1:] == ["evaluate"]:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    time.sleep(9)
    dist.destroy_process_group()
    sys.exit()
dist.init_process_group("gloo")
helper = subprocess.Popen([sys.executable, __file__, "evaluate"]) if dist.get_rank() == 0 else None
running = torch.ones(1)
while running.item():
    running = torch.tensor([float(bool(helper) and helper.poll() is None)])
    dist.all_reduce(running)
    time.sleep(0.2)
dist.destroy_process_group()
print("WHOLE")
