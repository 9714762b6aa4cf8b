"""finishing_rank.py FOLDER: DDP that saves now and then, and when it is told to."""

import os
import signal
import sys
import time
from pathlib import Path

STEPS, SAVE_EVERY = 1500, 10
folder, host = Path(sys.argv[1]), os.uname().nodename
life = f"{os.environ.get('SLURM_RESTART_COUNT', 0)}-{os.environ.get('RANKBIND_ATTEMPT')}-{host}"
(folder / f"began-{life}").write_text(str(time.time()))


def train():
    import hashlib

    import torch
    import torch.distributed as dist

    signals = []
    signal.signal(signal.SIGUSR1, lambda number, _: signals.append(number))
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    first = 0
    if (folder / "checkpoint").exists():
        first, weights, momenta = torch.load(folder / "checkpoint")
        net.load_state_dict(weights)
        optimizer.load_state_dict(momenta)
    # With this flag DDP keeps its buckets, so a resumed run adds as an undisturbed one does.
    model = torch.nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)
    for step in range(first, STEPS):
        x = torch.randn(16, 8, generator=torch.Generator().manual_seed(step * size + rank))
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True).sin()).backward()
        optimizer.step()
        told = torch.tensor(len(signals))
        dist.all_reduce(told)
        if rank == 0 and (told or (step + 1) % SAVE_EVERY == 0):
            torch.save((step + 1, net.state_dict(), optimizer.state_dict()), folder / "new")
            (folder / "new").replace(folder / "checkpoint")
        if told:
            break
        if step == first:
            (folder / f"training-{life}").write_text(str(os.getpid()))
        if not (folder / "hurry").exists():  # until all faults have struck
            time.sleep(0.1)
    else:
        weights = torch.nn.utils.parameters_to_vector(net.parameters()).tolist()
        (folder / f"weights-{rank}").write_text(hashlib.sha256(repr(weights).encode()).hexdigest())
    dist.destroy_process_group()


train()
