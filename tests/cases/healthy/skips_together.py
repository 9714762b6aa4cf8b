"""DDP with accumulation, an unused layer, and an error after which all ranks agree to skip."""

import contextlib

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
network = torch.nn.Linear(8, 1)
network.unused = torch.nn.Linear(2, 2)
model = torch.nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)
for step in range(40):
    failed = torch.zeros(1)
    try:
        if step == 6 and dist.get_rank() == 1:
            raise torch.OutOfMemoryError("out of memory")
    except torch.OutOfMemoryError:
        failed += 1
    dist.all_reduce(failed)
    if not failed:
        with model.no_sync() if step % 4 < 3 else contextlib.nullcontext():
            model(torch.randn(4, 8)).sum().backward()
print(network.weight.grad.sum().item())
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
