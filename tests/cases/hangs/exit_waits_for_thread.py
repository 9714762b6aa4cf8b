"""Should say: the script has ended on every rank, and Python waits for a non-daemon thread at the
marked line.
"""

import queue
import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
jobs = queue.Queue()


def serve():
    while True:
        jobs.get()  # CULPRIT


threading.Thread(target=serve).start()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for _step in range(10):
    model(torch.randn(4, 8)).sum().backward()
dist.destroy_process_group()
