"""Should say: rank 1 left the loop of the marked line after fewer steps, and went on to the
barrier; equal batch counts, or Join.
"""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

dist.init_process_group("gloo")


class Shard(IterableDataset):
    def __iter__(self):
        return iter(torch.randn(48 - 8 * dist.get_rank(), 8))


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for _epoch in range(2):
    for batch in DataLoader(Shard(), batch_size=4):
        model(batch).sum().backward()  # CULPRIT
    dist.barrier()
