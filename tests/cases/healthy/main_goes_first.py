"""After many calls in step, two barriers pair up from new lines, while rank 0 fills a cache."""

import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(20):
    dist.all_reduce(torch.ones(8))
if dist.get_rank() != 0:
    dist.barrier()
if not Path("cache").exists():
    time.sleep(4)
    Path("cache").write_text("tokens")
if dist.get_rank() == 0:
    dist.barrier()
for _ in range(20):
    dist.all_reduce(torch.ones(8))
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
