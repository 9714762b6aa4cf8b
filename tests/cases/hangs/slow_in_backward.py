"""Should say: rank 1 is slow, at the marked line inside backward."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))


def inspect_gradient(gradient):
    if dist.get_rank() == 1:
        time.sleep(0.2)  # CULPRIT


for _step in range(80):
    output = model(torch.randn(4, 8))
    output.register_hook(inspect_gradient)
    output.sum().backward()
