"""A rank of watch_cost.py: it trains for some seconds, and measures whatever watches it."""

import glob
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from rankbind.base import files, procfs
from rankbind.watch import folder
from rankbind.watch.collect import beat


def cpu_seconds(tasks: list[str]) -> float:
    return sum(int(Path(task, "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def megabytes(process: str, field: str) -> float:
    return int(files.table(files.read(f"{process}/smaps_rollup"))[field].split()[0]) / 1024


dist.init_process_group("gloo")
layers = [torch.nn.Linear(256, 256) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
batch = torch.randn(256, 256)
hook, parents = [], []
if path := folder.find(os.environ):
    thread = beat.read(glob.glob(f"{path}/{os.getpid()}-*.rank")[0]).thread
    hook = [f"/proc/self/task/{thread}"]
    family = [os.getppid(), *procfs.children_by_parent()[os.getppid()]]
    parents = [f"/proc/{pid}" for pid in family if pid != os.getpid()]


def train(seconds: float) -> tuple[float, ...]:
    """The hook's and the parent's shares of a core."""
    start, before = time.monotonic(), (cpu_seconds(hook), cpu_seconds(parents))
    go_on = torch.ones(1)
    while go_on.item():
        model(batch).sum().backward()
        go_on[0] = time.monotonic() - start < seconds
        dist.broadcast(go_on, 0)
    used = (cpu_seconds(hook) - before[0], cpu_seconds(parents) - before[1])
    return tuple(amount / (time.monotonic() - start) for amount in used)


dist.barrier()
early, later = train(20), train(float(sys.argv[1]))  # the hook samples more often at first
measured = {
    "early_hook_cpu": early[0],
    "hook_cpu": later[0],
    "parent_cpu": later[1],
    "own_mb": megabytes("/proc/self", "Anonymous"),
    "parent_mb": sum(megabytes(process, "Pss") for process in parents),
}
print(json.dumps(measured))
dist.barrier()
dist.destroy_process_group()
