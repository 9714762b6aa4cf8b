"""more.py CASE: plain collectives. In most cases rank 1 sleeps for ever at step 12."""

import io
import sys
import time

import torch
import torch.distributed as dist
from common import RANK, gpu, start

case = sys.argv[1]
device = start()
x, y = torch.ones(1024, device=device), torch.ones(1024, device=device)
if case == "first" and RANK == 1:
    time.sleep(1e6)
for step in range(12 if case == "uneven" and RANK == 1 else 30):
    if step == 12 and RANK == 1 and case not in ("uneven", "rank0-eval"):
        time.sleep(1e6)
    if (
        step == 12 and RANK == 0 and case == "rank0-eval"
    ):  # healthy, and the host goes on to the all_reduce
        gpu(25, 500)
    gpu(0.1, 10)
    if case == "barrier":
        dist.barrier()
    elif case == "p2p":
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, x, 1 - RANK), dist.P2POp(dist.irecv, y, 1 - RANK)]
        ):
            work.wait()
    elif case == "send":
        dist.recv(x, 1) if RANK == 0 else dist.send(x, 0)
    elif case == "coalesced":
        with dist._coalescing_manager(device=device):
            dist.all_reduce(x), dist.all_reduce(y)
    else:
        dist.all_reduce(x)
    if case == "index":  # these two wait for the GPU with the GIL held
        y[torch.zeros((), dtype=torch.long, device=device)]
    if case == "save" and RANK == 0:
        torch.save(x, io.BytesIO())
    x[0].item()
dist.destroy_process_group()
