"""gpu_steps.py eager|graphs SECONDS: a healthy job. Rank 0 prints its median step in seconds.

With `graphs` the step is captured afresh for the first half of the time, each time right after an
ordinary collective, and then only replayed.
"""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

MODE, SECONDS = sys.argv[1], float(sys.argv[2])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
device = "cuda"
dist.init_process_group("nccl")
weights = torch.randn(4096, 4096, device=device)
total = torch.ones(1024, device=device)


def step():
    for _ in range(4):
        weights.mm(weights)
        total.fill_(1)
        dist.all_reduce(total)


def captured():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # its default mode forbids other threads' queries too
        step()
        time.sleep(0.05)
    return graph.replay


def elapsed():
    """By rank 0's clock, so that all ranks take the same steps."""
    seconds = torch.tensor([time.monotonic() - start], device=device)
    dist.broadcast(seconds, 0)
    return seconds.item()


def timed(run):
    begun = time.perf_counter()
    run()
    assert total[0].item() == dist.get_world_size()
    return time.perf_counter() - begun


timed(step)  # libraries set themselves up at first use, which a capture forbids
start, run, times = time.monotonic(), step, []
while elapsed() < (SECONDS / 2 if MODE == "graphs" else SECONDS) or not times:
    if MODE == "graphs":
        run = captured()
    times.append(timed(run))
if MODE == "graphs":
    replays = torch.tensor([SECONDS / 2 / statistics.median(times)], device=device)
    dist.broadcast(replays, 0)
    times = [timed(run) for _ in range(1 + int(replays.item()))]
del run  # a graph that lives on keeps its communicator from being destroyed
if dist.get_rank() == 0:
    print(statistics.median(times))
dist.destroy_process_group()
