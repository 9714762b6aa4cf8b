"""Should say: rank 1 has called exit at the marked line, but a thread keeps its process alive."""

import sys
import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
threading.Thread(target=threading.Event().wait, name="uploader").start()
for step in range(20):
    if step == 10 and dist.get_rank() == 1:
        sys.exit("the loss is not finite")  # CULPRIT
    dist.all_reduce(torch.ones(1))
