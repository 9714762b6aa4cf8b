"""Needs torch 2.16. gloo under NCCL's new name, so torch records it where it records nccl2. Should
say: rank 1 is stuck at the marked line.
"""

import time

import torch
import torch._dynamo
import torch.distributed as dist
from torch._C._distributed_c10d import Backend


class Named(Backend):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.inner = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return "nccl2"

    def allreduce(self, tensors, options):
        return self.inner.allreduce(tensors, options)

    def allgather(self, outputs, inputs, options):
        return self.inner.allgather(outputs, inputs, options)

    def broadcast(self, tensors, options):
        return self.inner.broadcast(tensors, options)


dist.Backend.register_backend("named", Named, devices=["cpu"])
dist.init_process_group("named")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for step in range(10):
    if step == 5 and dist.get_rank() == 1:
        time.sleep(3600)  # CULPRIT
    model(torch.ones(2, 4)).sum().backward()
    time.sleep(0.2)
