"""Should say: rank 1 raised FileNotFoundError at the marked line. Rank 0, which has yet to write
the file, did not fail.

From https://github.com/allenai/OLMo/pull/234
"""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 0:
    time.sleep(30)  # a large model
    torch.save(torch.ones(8), "step0.pt")
weights = torch.load("step0.pt")  # CULPRIT
dist.all_reduce(weights)
