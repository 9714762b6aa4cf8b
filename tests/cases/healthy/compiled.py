"""torch.compile traces a collective into one graph, and steps through a function with a loader."""

import time

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader


@torch.compile(backend="aot_eager", fullgraph=True)
def average(batch):
    total = batch * 2
    dist.all_reduce(total)
    return total / dist.get_world_size()


@torch.compile(backend="eager")
def evaluate(loader):
    total = torch.zeros(())
    for batch in loader:
        total = total + batch.sin().sum()
    return total


dist.init_process_group("gloo")
loader = DataLoader(torch.arange(40.0), batch_size=2)
for batch in loader:
    last = average(batch)
    time.sleep(0.1)
print(last.tolist(), evaluate(loader).item(), counters["stats"]["unique_graphs"])
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
