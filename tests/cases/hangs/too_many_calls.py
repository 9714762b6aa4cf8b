"""Should say: rank 1 is stuck, although the ranks make too many calls for the hook to log them."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
x = torch.ones(1)
alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]
for _ in range(12_000):
    dist.all_reduce(x, group=alone)
for step in range(10):
    if step == 5 and dist.get_rank() == 1:
        time.sleep(1e6)  # CULPRIT
    dist.all_reduce(x)
