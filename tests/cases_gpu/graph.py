"""A step and its all_reduce in a CUDA graph. With `query`, a thread spoils the slow capture."""

import sys
import threading
import time

import torch
import torch.distributed as dist
from common import RANK, Truth, gpu, start

fault = sys.argv[1] if sys.argv[1:] else ""
device = start()
x = torch.ones(1024, device=device)
dist.all_reduce(x)
torch.cuda.synchronize()
time.sleep(1)
graph = torch.cuda.CUDAGraph()
if fault == "query":
    threading.Timer(1, torch.cuda.default_stream(device).query).start()
with torch.cuda.graph(graph):
    gpu(0.1, 20)
    dist.all_reduce(x)
    time.sleep(3)
truth = Truth()
for step in range(150):
    if step == 20 and RANK == 1 and fault == "sleep":
        time.sleep(1e6)
    graph.replay()
    x[0].item()
truth.say(150)
del graph
dist.destroy_process_group()
