"""Should say: rank 0 finds no new best score and skips the marked save, in which rank 1 waits.

From https://github.com/pytorch/xla/issues/2712, where the save is torch_xla's.
"""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
best = 0
for score in ([1, 2, 2, 3], [1, 2, 3, 4])[dist.get_rank()]:
    for _ in range(6):
        model(torch.randn(4, 8)).sum().backward()
    if score > best:
        best = score
        dcp.save(model.state_dict(), checkpoint_id=f"best{score}")  # CULPRIT
