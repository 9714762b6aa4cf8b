"""A job that is slow for one chosen cause. `# CULPRIT cause` marks that cause's lines.

A step's own work is a sleep, as when it waits for a GPU. Each rank ends by printing, as JSON, the
share of its time from the first batch on that it waited for the loader.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

CAUSES = ("none", "own-work", "decode", "read", "late", "uneven", "gc", "checkpoint", "neighbours")
PERIOD = 20  # steps between pauses
# It spins until its stdin closes, so it cannot outlive the rank.
NEIGHBOUR = "import select\nwhile not select.select([0], [], [], 0)[0]: sum(range(100_000))"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cause", choices=CAUSES)
parser.add_argument("--rank", type=int, help="the one that it strikes (default: all)")
parser.add_argument("--onset", type=float, default=0, help="the share of the steps before it")
parser.add_argument("--strength", type=float, default=1, help="time lost for each second of work")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--step-time", type=float, default=0.05)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
lost = arguments.strength * arguments.step_time


def strikes(cause, step):
    has_begun = step >= arguments.onset * arguments.steps
    return cause == arguments.cause and has_begun and arguments.rank in (None, rank)


class Samples(Dataset):
    def __len__(self):
        return arguments.steps

    def __getitem__(self, index):
        # Workers run beside the step, so a sample must take that much longer to be waited for.
        seconds = lost + arguments.step_time * bool(arguments.workers)
        if strikes("decode", index):
            end = time.thread_time() + seconds  # workers that share a core are no faster together
            while time.thread_time() < end:  # CULPRIT decode
                sum(range(10_000))  # CULPRIT decode
        if strikes("read", index):
            time.sleep(seconds * max(1, arguments.workers))  # CULPRIT read
        return torch.ones(8)


def work(step):
    if arguments.cause in ("own-work", "neighbours"):
        end = time.thread_time() + arguments.step_time
        while time.thread_time() < end:
            sum(range(10_000))
    else:
        time.sleep(arguments.step_time)
    if strikes("late", step):
        time.sleep(lost)  # CULPRIT late
    if strikes("uneven", step) and rank == longest[step]:
        time.sleep(lost)


def collect():
    end = time.monotonic() + PERIOD * lost / size  # the ranks take turns, and all wait for each
    while time.monotonic() < end:
        gc.collect()  # CULPRIT gc


def save():
    end = time.monotonic() + PERIOD * lost
    while time.monotonic() < end:
        torch.save(model.state_dict(), f"checkpoint{rank}.pt")  # CULPRIT checkpoint
        time.sleep(0.05)  # CULPRIT checkpoint


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
longest = random.Random(arguments.seed).choices(range(size), k=arguments.steps)
neighbours = []
batches = iter(DataLoader(Samples(), num_workers=arguments.workers))
waited = began = 0
for step in range(arguments.steps):
    asked = time.monotonic()
    batch = next(batches)
    if step:
        waited += time.monotonic() - asked
    else:
        began = time.monotonic()
    if strikes("neighbours", step) and not neighbours:
        count = max(1, round(arguments.strength)) * len(os.sched_getaffinity(0))
        command = [sys.executable, "-c", NEIGHBOUR]
        neighbours = [subprocess.Popen(command, stdin=subprocess.PIPE) for _ in range(count)]
    work(step)
    model(batch).sum().backward()
    if strikes("gc", step) and step % PERIOD == rank * PERIOD // size:
        collect()
    if strikes("checkpoint", step) and step % PERIOD == 0:
        save()
seconds = time.monotonic() - began
del batches
for neighbour in neighbours:
    neighbour.communicate()
dist.barrier()
dist.destroy_process_group()
stopwatch = {"rank": rank, "loader": round(waited / seconds, 4), "seconds": round(seconds, 2)}
sys.stdout.write(json.dumps(stopwatch) + "\n")
