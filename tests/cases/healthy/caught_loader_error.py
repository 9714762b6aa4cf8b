"""Each rank skips a corrupt sample whose error comes from a loader's worker."""

import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Files(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        if index == 5:
            raise OSError("truncated image")
        return torch.ones(1)


dist.init_process_group("gloo")
batches = iter(DataLoader(Files(), num_workers=1))
for _ in range(20):
    try:
        batch = next(batches)
    except OSError as error:
        print(str(error).splitlines()[-1])
        batch = torch.zeros(1, 1)
    dist.all_reduce(batch)
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
