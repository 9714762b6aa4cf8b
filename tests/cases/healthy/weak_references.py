"""With the collector off, tensors, batches and a caught error's locals die with their last name."""

import gc
import time
import weakref

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


class Activations:
    pass


def step(batch, references):
    activations = Activations()
    references.append(weakref.ref(activations))
    dist.all_reduce(batch)
    time.sleep(0.05)
    raise ValueError("skipped")


dist.init_process_group("gloo")
gc.disable()
batches = iter(DataLoader(torch.ones(60, 2)))
for _ in range(60):
    references = []
    try:
        step(next(batches), references)
    except ValueError:
        pass
    assert references[0]() is None
batches = iter(DataLoader(torch.ones(2, 2)))
references = [weakref.ref(batches), weakref.ref(next(batches))]
del batches
assert [reference() for reference in references] == [None, None]
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
