"""faulty.py FAULT RANK STEP [STEPS]: a small DDP-like job, in which one rank goes wrong.

The line that a verdict must name ends in a comment with the fault's name. It runs on gloo,
on NCCL with BACKEND=nccl, and on the stand-in for torch in support/tiny.
"""

import atexit
import ctypes
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

FAULT, CULPRIT, STEP = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
STEPS = int(sys.argv[4]) if len(sys.argv) > 4 else 10_000
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
BACKEND = os.environ.get("BACKEND", "gloo")
STEP_TIME = float(os.environ.get("STEP_TIME", 0.03))
RAISING = ("raise", "finally", "caught", "worker-raises", "slow-exit", "blocked", "alike")
ENDING_WELL = ("none", "slow", "split", "pauses")  # with an open group, gloo may abort at exit
PAUSE = float(os.environ.get("PAUSE", 600))


def is_due(step):
    due = step == STEP and (RANK == CULPRIT or FAULT == "alike")
    if due and "FAULT_TIME" in os.environ:
        with open(os.environ["FAULT_TIME"], "w") as file:
            file.write(str(time.time()))
    return due


def load_batch(step):
    if FAULT == "pauses" and RANK == CULPRIT and step % STEP == STEP - 1:
        time.sleep(PAUSE)  # pauses
    if not is_due(step):
        return
    if FAULT in RAISING:
        raise ValueError("corrupt sample")  # raise
    if FAULT == "segv":
        ctypes.string_at(0)  # segv
    if FAULT in ("kill", "stop"):
        number = signal.SIGKILL if FAULT == "kill" else signal.SIGSTOP
        _ = time.sleep(1.6), os.kill(os.getpid(), number)  # kill stop
    if FAULT in ("sleep", "worker-sleeps", "chain"):
        time.sleep(PAUSE)  # sleep worker-sleeps chain
    if FAULT == "spin":
        any(False for _ in iter(int, 1))  # spin
    if FAULT == "gil":
        ctypes.PyDLL(None).sleep(int(PAUSE))  # gil


class Samples:
    def __len__(self):
        return STEPS

    def __getitem__(self, step):
        load_batch(step)
        return step


def train():
    batches = Samples()
    if FAULT.startswith("worker"):
        batches = torch.utils.data.DataLoader(batches, num_workers=1)
    groups = []
    if FAULT == "chain":  # each rank shares a group only with its neighbours
        pairs = [[rank, rank + 1] for rank in range(SIZE - 1)]
        groups = [group for pair in pairs if (group := dist.new_group(pair), RANK in pair)[1]]
    for step, _ in zip(range(STEPS), batches):  # noqa: B905 (it also runs on Python 3.8)
        if FAULT == "leave" and is_due(step):
            return
        time.sleep(STEP_TIME * (1.3 if FAULT == "slow" and RANK == CULPRIT else 1))
        gradient = torch.ones(8).cuda() if BACKEND == "nccl" else torch.ones(8)
        if FAULT == "mismatch" and is_due(step):
            dist.broadcast(gradient, 0)  # mismatch
        for group in groups or [None]:
            dist.all_reduce(gradient, group=group)
        float(gradient[0])  # under NCCL a rank waits only when it needs the result


def main():
    time.sleep(float(os.environ.get("UNEVEN", 0)) * RANK)
    if FAULT == "split":
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    else:
        if BACKEND == "nccl":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        dist.init_process_group(BACKEND)
    if RANK == CULPRIT and FAULT in ("slow-exit", "none"):
        atexit.register(time.sleep, float(os.environ.get("EXIT_TIME", 3 if FAULT != "none" else 0)))
    try:
        train()
    except Exception:
        if FAULT == "caught":
            sys.exit(1)
        raise
    finally:
        if FAULT == "blocked" and RANK == CULPRIT:
            dist.barrier()
        if FAULT in ("finally", "leave", *ENDING_WELL):
            dist.destroy_process_group()


main()
