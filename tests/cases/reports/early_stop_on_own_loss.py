"""Three ranks. Should say: rank 2 stopped early on its own loss, and is at the marked barrier while
the others train.

From https://github.com/Lightning-AI/pytorch-lightning/issues/379
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for epoch in range(10):
    for _ in range(4):
        model(torch.randn(4, 8)).sum().backward()
    validation_loss = 1 / (1 + epoch) - 0.02 * dist.get_rank()
    if validation_loss < 0.22:
        break
dist.barrier()  # CULPRIT
