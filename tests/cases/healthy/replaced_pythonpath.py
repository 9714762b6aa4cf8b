"""A wrapper replaces PYTHONPATH with `library`, which must arrive. The ranks train for 6 s."""

import os
import sys
import time

import torch
import torch.distributed as dist

assert os.path.abspath("library") in sys.path
dist.init_process_group("gloo")
for _ in range(60):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
