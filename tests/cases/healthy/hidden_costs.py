"""Samples that prefetching hides, steps that vary a little, and brief collections and saves."""

import gc
import random
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Files(Dataset):
    def __len__(self):
        return 120

    def __getitem__(self, index):
        time.sleep(0.06)
        return torch.ones(1)


dist.init_process_group("gloo")
chance = random.Random(dist.get_rank())
for step, batch in enumerate(DataLoader(Files(), num_workers=1)):
    time.sleep(chance.uniform(0.098, 0.102))
    dist.all_reduce(batch)
    gc.collect(0)
    if step % 20 == 0 and dist.get_rank() == 0:
        torch.save(batch, "last.pt")
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
