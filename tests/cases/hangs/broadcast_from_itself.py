"""Should say: at the marked broadcast each rank names itself as the source. Neither is odd."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
seed = torch.ones(1)
for _ in range(20):
    dist.broadcast(seed, src=dist.get_rank())  # CULPRIT
    dist.all_reduce(seed)
