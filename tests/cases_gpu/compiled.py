"""torch.compile over DDP and a functional collective. With `sleep`, rank 1 sleeps at step 12."""

import sys
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from common import RANK, gpu, start
from torch._dynamo.utils import counters

device = start()
net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)).to(
    device
)
model = torch.compile(torch.nn.parallel.DistributedDataParallel(net))
mean = torch.compile(
    lambda x: functional.all_reduce(x * 2, "sum", dist.group.WORLD) + 1, fullgraph=True
)
for step in range(20):
    if step == 10:
        print(
            RANK,
            dict(counters["stats"]),
            "breaks",
            sum(counters["graph_break"].values()),
            flush=True,
        )
    if step == 12 and RANK == 1 and sys.argv[1:]:
        time.sleep(1e6)
    gpu(0.1)
    total = mean(torch.ones(64, device=device))
    model(torch.ones(8, 64, device=device)).sum().backward()
    total[0].item()
dist.destroy_process_group()
