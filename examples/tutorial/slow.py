"""A job that waits for its data."""

import argparse
import time

from model import batch, finish, rank, train_on
from torch.utils.data import DataLoader


class Batches:
    def __len__(self):
        return 60

    def __getitem__(self, number):
        time.sleep(0.08)  # stands for a slow file server
        return batch(number)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workers", type=int, default=0)
workers = parser.parse_args().workers

start = time.perf_counter()
for x in DataLoader(Batches(), batch_size=None, num_workers=workers):
    train_on(x)
if rank == 0:
    print(f"step 60 after {time.perf_counter() - start:.1f} s")
finish()
