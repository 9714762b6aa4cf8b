"""Should say: rank 1 waits for a loader worker, which spins in the marked loop over bad samples.

From https://github.com/ScrollPrize/villa/issues/1482
"""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Patches(Dataset):
    def __init__(self):
        self.replacements = {21: 33, 33: 21}  # for those that are unfit

    def __len__(self):
        return 64

    def __getitem__(self, index):
        while index in self.replacements:  # CULPRIT
            index = self.replacements[index]  # CULPRIT
        return torch.ones(8)


dist.init_process_group("gloo")
data = Patches()
for batch in DataLoader(data, sampler=DistributedSampler(data, shuffle=False), num_workers=1):
    dist.all_reduce(batch)
