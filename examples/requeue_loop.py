"""requeue_loop.py FOLDER STEPS: a loop that saves when it is told to, for `--requeue`."""

import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

checkpoint, steps = Path(sys.argv[1], "checkpoint"), int(sys.argv[2])
signals = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, _: signals.append(number))


def any_rank_was_told():
    """The signal reaches the ranks in different steps, and all must stop in the same."""
    count = torch.tensor(len(signals))  # under NCCL, on the rank's device
    dist.all_reduce(count)
    return count.item() > 0


dist.init_process_group("gloo")
net = torch.nn.Linear(1, 1)
first = 0
if checkpoint.exists():
    first, weights = torch.load(checkpoint)
    net.load_state_dict(weights)
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
print(f"training from step {first}", flush=True)

for step in range(first, steps):
    x = torch.rand(8, 1)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x).backward()
    optimizer.step()
    if any_rank_was_told():
        if dist.get_rank() == 0:
            torch.save((step + 1, net.state_dict()), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
        break
dist.destroy_process_group()
