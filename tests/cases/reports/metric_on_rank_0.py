"""Should say: rank 0 alone calls the marked compute, which synchronises the metric.

From https://github.com/Lightning-AI/torchmetrics/issues/938
"""

import torch
import torch.distributed as dist
from torchmetrics import MeanSquaredError

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
error = MeanSquaredError()
for _ in range(3):
    for _ in range(8):
        model(torch.randn(4, 8)).sum().backward()
    if dist.get_rank() == 0:
        error.update(model.module(torch.randn(4, 8)), torch.zeros(4, 1))
        print(error.compute())  # CULPRIT
