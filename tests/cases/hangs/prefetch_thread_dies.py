"""Should say: on rank 1 a thread died of KeyError at the marked line, and the main thread waits for
its queue.
"""

import queue
import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
ready = queue.Queue(2)


def produce():
    for index in range(20):
        row = {} if index == 7 and dist.get_rank() == 1 else {"x": torch.randn(4, 8)}
        ready.put(row["x"])  # CULPRIT


threading.Thread(target=produce, daemon=True).start()
for _step in range(20):
    model(ready.get()).sum().backward()
