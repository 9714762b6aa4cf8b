"""One rank. A loader's iterator has its type and len, and its workers end when it is dropped."""

import multiprocessing
import pickle
import time

import torch
from torch.utils.data import DataLoader

time.sleep(1.5)
for workers in (0, 1):
    loader = DataLoader(torch.arange(12), batch_size=2, num_workers=workers)
    batches = iter(loader)
    print(type(loader), type(batches), len(batches), iter(batches) is batches, next(batches))
    print(sorted(vars(loader)), sorted(vars(batches)), len(pickle.loads(pickle.dumps(loader))))
    assert len(multiprocessing.active_children()) == workers
    del batches
    assert not multiprocessing.active_children()
print("WHOLE")
