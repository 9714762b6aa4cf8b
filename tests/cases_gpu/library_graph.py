"""A library such as CuPy captures a graph, on a stream that blocks the default one."""

import ctypes
import time

import torch
import torch.distributed as dist
from common import start

RELAXED = 2
dist.all_reduce(torch.ones(8, device=start()))
torch.cuda.synchronize()
time.sleep(1)  # NCCL's watchdog must have seen that call finish
cuda, stream, graph = ctypes.CDLL(None), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cudaStreamCreate(ctypes.byref(stream)) == 0
assert cuda.cudaStreamBeginCapture(stream, RELAXED) == 0
time.sleep(2)
assert cuda.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0
dist.destroy_process_group()
