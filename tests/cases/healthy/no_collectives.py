"""Each rank works through its own shard for 6 s, with no collective and no loader."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
weights = torch.eye(256)
end = time.monotonic() + 6
while time.monotonic() < end:
    for _ in range(30):
        weights = weights @ weights
    time.sleep(0.04)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
