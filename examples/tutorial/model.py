"""What the tutorial's scripts share: a tiny model, and one step of training it on a CPU."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")  # reads the variables that rankbind has set
rank = dist.get_rank()

torch.manual_seed(0)
net = torch.nn.Linear(8, 1)
ddp = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(ddp.parameters(), lr=0.02)


def batch(number):
    """Each rank gets other samples."""
    seed = number * dist.get_world_size() + rank
    return torch.randn(64, 8, generator=torch.Generator().manual_seed(seed))


def train_on(x):
    """Learn to add up each row of x."""
    time.sleep(0.05)  # stands for a real model's work on a GPU
    loss = (ddp(x).squeeze(1) - x.sum(1)).square().mean()
    optimizer.zero_grad()
    loss.backward()  # here the ranks average their gradients
    optimizer.step()
    return loss.detach()


def finish():
    dist.barrier()
    dist.destroy_process_group()
