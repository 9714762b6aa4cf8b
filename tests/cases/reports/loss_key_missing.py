"""Three ranks. Should say: rank 1 has one loss fewer to reduce at the marked line, and has gone on
to the next backward.

From https://github.com/open-mmlab/mmdetection/issues/6495
"""

import torch
import torch.distributed as dist


def log(losses):
    for value in losses.values():
        dist.all_reduce(value.detach().clone())  # CULPRIT


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 3))
for step in range(20):
    scores = model(torch.randn(4, 64)).mean(0)
    losses = {"class": scores[0], "box": scores[1], "mask": scores[2]}
    if step == 8 and dist.get_rank() == 1:
        del losses["mask"]  # an image without objects
    sum(losses.values()).backward()
    log(losses)
