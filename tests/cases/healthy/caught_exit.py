"""Two ranks. argparse's exit is caught early on. Rank 0 saves for 4 s after rank 1 has ended."""

import argparse
import time

import torch
import torch.distributed as dist

try:
    argparse.ArgumentParser().parse_args(["--unknown"])
except SystemExit:
    pass
dist.init_process_group("gloo")
for _ in range(20):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.2)
rank = dist.get_rank()
dist.destroy_process_group()
if rank == 0:
    time.sleep(4)
    print("WHOLE")
