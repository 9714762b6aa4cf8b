"""Under Join, rank 1 runs out of batches 6 s before rank 0, and shadows its collectives."""

import time

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
with Join([model]):
    for _ in range(70 if dist.get_rank() == 0 else 10):
        model(torch.ones(4, 8)).sum().backward()
        time.sleep(0.1)
print(model.module.weight.grad.sum().item())
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
