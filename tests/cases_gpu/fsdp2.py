"""FSDP2 as torch's tutorial has it, written for torchrun."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(2)])
for part in (*model, model):
    fully_shard(part)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    model(torch.randn(8, 64, device=device)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: trained")
dist.destroy_process_group()
