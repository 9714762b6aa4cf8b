"""The main thread only joins another, which trains for 6 s."""

import threading
import time

import torch
import torch.distributed as dist


def train():
    for _ in range(60):
        dist.all_reduce(torch.ones(1))
        time.sleep(0.1)


dist.init_process_group("gloo")
thread = threading.Thread(target=train)
thread.start()
thread.join()
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
