"""A job that hangs when it first prints its loss."""

import torch.distributed as dist
from model import batch, finish, rank, train_on

for step in range(1, 61):
    loss = train_on(batch(step))
    if step % 30 == 0 and rank == 0:
        dist.barrier()
        print(f"step {step}: loss {loss:.1f}")
finish()
