"""Should say: each rank is in the marked send to the other, and nobody receives. Both err.

From https://github.com/NVIDIA/nccl/issues/479
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
other = 1 - dist.get_rank()
dist.barrier()
for _ in range(10):
    dist.send(torch.ones(1024), other)  # CULPRIT
    dist.recv(torch.empty(1024), other)
