"""Should say: no rank moves, and each waits for a loader worker at the marked line, as when a file
system stalls.
"""

import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Files(Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if index == 20:
            time.sleep(3600)  # CULPRIT
        return torch.ones(1)


dist.init_process_group("gloo")
for batch in DataLoader(Files(), num_workers=1):
    dist.all_reduce(batch)
