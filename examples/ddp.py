"""A small regression model, trained with DistributedDataParallel."""

import argparse
import os
import time

import torch
import torch.distributed as dist
import torch.distributed.nn  # early, for the reason given at the end
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--batch", type=int, default=64)
args = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cpu")
if on_gpu:
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")

torch.manual_seed(0)
inputs = torch.randn(2048, 16)
data = TensorDataset(inputs, torch.tanh(inputs @ torch.randn(16, 1) / 4))
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=args.batch, sampler=sampler)

width = args.width
layers = [nn.Linear(16, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)

start = time.perf_counter()
for epoch in range(args.epochs):
    sampler.set_epoch(epoch)
    total = torch.zeros(1, device=device)
    for x, y in loader:
        loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach() / len(loader) / dist.get_world_size()
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {total.item():.4f}", flush=True)

if dist.get_rank() == 0:
    rate = args.epochs * len(data) / (time.perf_counter() - start)
    print(f"{dist.get_world_size()} ranks, {rate:.0f} samples/s")
dist.barrier()
# Gloo's threads stop only when nothing refers to the process group. If they still run while Python
# exits, they can abort it. The model refers to the group. So would torch.distributed.nn, which the
# optimizer imports, had it first been imported after the group was made.
del model
dist.destroy_process_group()
