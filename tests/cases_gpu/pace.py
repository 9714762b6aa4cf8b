"""Loops whose time is split in a known way: pace.py CASE. Each rank prints the emulator's truth.

`# CULPRIT case` marks the line at which that case leaves the GPU idle.
"""

import contextlib
import sys
import time

import torch
import torch.distributed as dist
from common import RANK, Truth, gpu, knob, network, start

case, steps, host = sys.argv[1], int(knob("STEPS", 100)), knob("HOST_MS", 0) / 1e3
device = start()
model = network(device)
if case in ("stream", "checkpoint", "accumulate", "no-sync", "growing", "evaluate"):
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[device])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch, side = torch.zeros(8, 256, device=device), torch.cuda.Stream()
main = torch.cuda.current_stream()


def stream(_step):
    """All the work is in another stream than the optimizer's."""
    side.wait_stream(main)
    with torch.cuda.stream(side):
        model(batch).mean().backward()
    main.wait_stream(side)


def overlap(_step):
    """A collective in another stream, which later work hides in part."""
    model(batch).mean().backward()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        dist.all_reduce(batch)
    gpu(0.02)
    main.wait_stream(side)


def functional(_step):
    """As DTensor and compiled code call collectives."""
    from torch.distributed import _functional_collectives as collectives

    model(batch).mean().backward()
    collectives.wait_tensor(collectives.all_reduce(batch, "sum", dist.group.WORLD))


def checkpoint(step):
    model(batch).mean().backward()
    if step % 20 == 10 and RANK == 0:
        torch.cuda.synchronize()
        time.sleep(1.5)  # CULPRIT checkpoint


def evaluate(step):
    model(batch).mean().backward()
    if step % 20 == 10:
        gpu(1.5, 100)
        torch.cuda.synchronize()


def accumulate(_step):
    for number in range(4):
        with model.no_sync() if case == "no-sync" and number < 3 else contextlib.nullcontext():
            model(batch).mean().backward()


def offset(step):
    """Both hosts are equally slow, but one has begun later."""
    if step == 1 and RANK == 1:
        time.sleep(0.3)
    dist.all_reduce(batch)
    time.sleep(0.1)  # CULPRIT offset


def growing(step):
    model(batch).mean().backward()
    torch.cuda.synchronize()
    time.sleep(step / 1000)  # CULPRIT growing


if case == "graph":
    dist.all_reduce(batch)
    torch.cuda.synchronize()
    time.sleep(1)  # NCCL's watchdog must have seen that call finish
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gpu(knob("GPU_MS", 200) / 1e3, 20)
        dist.all_reduce(batch)
work = {"no-sync": accumulate, "graph": lambda _: graph.replay()}.get(case) or globals()[case]
for step in range(steps):
    work(step)
    if case != "graph":
        optimizer.step()
    if host or knob("SYNCHRONIZE", 0):
        torch.cuda.synchronize()
        time.sleep(host)  # CULPRIT host
    if step == 0:
        truth = Truth()
torch.cuda.synchronize()
truth.say(steps - 1)
graph = None
dist.destroy_process_group()
