"""On rank 1 a thread that only reports metrics dies of an exception. Training goes on."""

import threading
import time

import torch
import torch.distributed as dist


def report():
    raise ConnectionError("the metrics server is down")


dist.init_process_group("gloo")
for step in range(60):
    if step == 5 and dist.get_rank() == 1:
        threading.Thread(target=report, daemon=True).start()
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
