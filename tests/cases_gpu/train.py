"""DDP or FSDP2 with a planted fault: train.py [FAULT]. The fault is rank 1's, at step 12."""

import ctypes
import sys
import time

import torch
import torch.distributed as dist
from common import RANK, Truth, gpu, knob, loader, network, start

fault = sys.argv[1] if sys.argv[1:] else ""
device = start()
model = network(device)
if knob("FSDP", 0):
    from torch.distributed.fsdp import fully_shard

    for part in (*model, model):
        fully_shard(part)
else:
    model = torch.nn.parallel.DistributedDataParallel(
        model, device_ids=[device], bucket_cap_mb=0.25
    )
optimizer = torch.optim.AdamW(model.parameters())
every, blocking, host = knob("ITEM_EVERY", 1e9), knob("BLOCKING_COPY", 0), knob("HOST_MS", 0) / 1e3

for step, batch in enumerate(loader()):
    if step == 3:
        truth = Truth()
    if step == 12 and RANK == 1:
        if fault == "sleep":
            time.sleep(1e6)
        elif fault == "raise":
            raise ValueError("a bad batch")
        elif fault == "extra":
            dist.all_reduce(torch.ones(1, device=device))
        elif fault == "kernel":
            gpu(1e6)
        elif fault == "kernel-sync":
            gpu(1e6)
            torch.cuda.synchronize()
        elif fault == "illegal":
            ctypes.CDLL(None).simgpu_fault(700)
        elif fault == "oom":
            torch.empty(1 << 32, device=device)
    if step == 12 and fault.startswith("long"):  # healthy, on all ranks
        gpu(25, kernels=500)
        if fault == "long-sync":
            torch.cuda.synchronize()
    if host:
        time.sleep(host)
    batch = batch.to(device, non_blocking=not blocking)
    loss = model(batch).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if (step + 1) % every == 0:
        loss.item()
torch.cuda.synchronize()
truth.say(step - 2)
dist.destroy_process_group()
