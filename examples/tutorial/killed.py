"""A job that keeps a checkpoint, and loses a rank on its first attempt."""

import os
import signal
from pathlib import Path

import torch
from model import batch, finish, net, rank, train_on

checkpoint = Path("checkpoint.pt")
done = 0
if checkpoint.exists():
    done, weights = torch.load(checkpoint)
    net.load_state_dict(weights)

for step in range(done + 1, 61):
    loss = train_on(batch(step))
    if step % 30 == 0 and rank == 0:
        print(f"step {step}: loss {loss:.1f}")
        torch.save((step, net.state_dict()), "checkpoint.new")
        os.replace("checkpoint.new", checkpoint)
    if step == 45 and rank == 1 and os.environ["RANKBIND_ATTEMPT"] == "0":
        os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
finish()
if rank == 0:
    checkpoint.unlink()
