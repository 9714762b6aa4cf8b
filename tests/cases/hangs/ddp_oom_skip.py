"""Should say: rank 1 skipped the marked backward, so it is out of step. The norm stands in for
SyncBatchNorm, which needs a GPU.
"""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")


class SharedNorm(nn.Module):
    def forward(self, x):
        means = [torch.empty(8) for _ in range(dist.get_world_size())]
        dist.all_gather(means, x.detach().mean(0))
        return x - torch.stack(means).mean(0)


model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(8, 8), SharedNorm(), nn.Linear(8, 1))
)
for step in range(20):
    try:
        output = model(torch.randn(4, 8))
        if step == 6 and dist.get_rank() == 1:
            raise torch.OutOfMemoryError("out of memory")
        output.sum().backward()  # CULPRIT
    except torch.OutOfMemoryError:
        model.zero_grad()
