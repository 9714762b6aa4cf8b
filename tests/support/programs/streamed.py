"""streamed.py JOB [STEP]: jobs on the stand-in for NCCL. At STEP, rank 1 goes wrong.

Lines that a verdict must or must not show end in a comment that names them.
"""

import atexit
import os
import sys
import time
from datetime import timedelta

import nccl_like
import torch
import torch.distributed as dist

JOB, STEP = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else None
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
QUIET = float(os.environ.get("QUIET", 0))  # seconds for which a healthy job leaves no new entry
ILLEGAL_ACCESS = "an illegal memory access was encountered"
NCCL_ERROR = "NCCL error in: NCCLUtils.cpp:77, {}, NCCL version 2.28.9\n{}\nLast error:\n{}"
OWN_ERROR = NCCL_ERROR.format(
    "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
    "ncclUnhandledCudaError: Call to CUDA function failed.",
    "Cuda failure 2 'out of memory'",
)
INNOCENT_ERRORS = {
    0: NCCL_ERROR.format(
        "internal error - please report this issue to the NCCL developers",
        "ncclInternalError: Internal check failed.",
        "Socket recv failed while polling for opId=0x7f3a2c0d1e40",
    ),
    2: NCCL_ERROR.format(
        "unhandled system error (run with NCCL_DEBUG=INFO for details)",
        "ncclSystemError: System call (e.g. socket, malloc) or external library call failed.",
        "socketStartConnect: Connect to 127.0.0.1<40001> failed : Software caused connection abort",
    ),
    3: "NCCL Error 6: remote process exited or there was a network error",
    4: "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
}


def is_due(step):
    return step == STEP and RANK == 1


def steps(count=10):
    for step in range(count):
        if is_due(step):
            time.sleep(3600)  # stuck
        time.sleep(0.05)
        yield step


def result(tensor):
    return tensor.sum().item()  # item


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        torch.ones(64, 64).mm(torch.ones(64, 64))
        time.sleep(0.002)


def plain():
    for _ in steps():
        total = torch.ones(8)
        dist.all_reduce(total)  # plain
        result(total)
        assert total[0] == SIZE


def ddp():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for _ in steps():
        loss = model(torch.ones(2, 4)).sum()
        loss.backward()  # ddp
        result(loss)


def queued():
    """Both members of the second group issue its call, but rank 0's is behind the first's."""
    first, second = dist.new_group([0, 1]), dist.new_group([0, 2])
    for _ in steps():
        total = torch.ones(8)
        if RANK != 2:
            dist.all_reduce(total, group=first)  # queued-first
        if RANK != 1:
            dist.all_reduce(total, group=second)  # queued-second
        result(total)


def pipeline():
    """Each step's sends and receives, with a rare collective in the same counters."""
    for step in steps():
        data = torch.ones(8)
        if step % 4 == 0:
            dist.all_reduce(data)
        if RANK > 0:
            dist.recv(data, RANK - 1)  # pipeline-recv
        if RANK < SIZE - 1:
            dist.send(data, RANK + 1)  # pipeline-send
        result(data)
    compute(QUIET)


def batches():
    for step in steps():
        data, received = torch.full([8], float(RANK)), torch.zeros(8)
        if step % 4 == 0:
            dist.all_reduce(torch.ones(1))
        passes = [dist.P2POp(dist.irecv, received, RANK - 1)] if RANK > 0 else []
        passes += [dist.P2POp(dist.isend, data, RANK + 1)] if RANK < SIZE - 1 else []
        for work in dist.batch_isend_irecv(passes):  # batches
            work.wait()
        result(received)
        assert received[0] == max(RANK - 1, 0)
    compute(QUIET)


def graphs():
    """Each capture begins while the watchdog has yet to retire the call before it."""
    total = torch.zeros(8)
    for _ in range(30 if STEP is None else 1):
        dist.all_reduce(total)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        dist.all_reduce(total)
        time.sleep(0.12)
        graph.capture_end()
    for _ in steps(10 + int(QUIET * 20)):
        graph.replay()
        result(total)


def cuda_error():
    """The watchdog sees the error if a call is under way. Otherwise the next `.item()` does."""
    for step in range(10):
        total = torch.ones(8)
        if is_due(step):
            time.sleep(0.5)  # for the watchdog to retire the last call
            nccl_like.plant_cuda_error(ILLEGAL_ACCESS)
            if JOB == "cuda-error-raises":
                total.sum().item()  # cuda-error-raises
        dist.all_reduce(total)
        if is_due(step):
            time.sleep(3600)
        result(total)


def errors():
    """Rank 1 fails first but ends last, and every other rank gets another kind of error."""
    dist.barrier()
    store = dist.distributed_c10d._get_default_store()
    if RANK == 1:
        atexit.register(lambda: (store.set("failed", ""), time.sleep(3)))
        raise dist.DistBackendError(OWN_ERROR)  # errors
    store.wait(["failed"])
    text = INNOCENT_ERRORS[RANK]
    raise (dist.DistBackendError if "Last error" in text else RuntimeError)(text)


def corrupts():
    """The wrong call finishes, and an innocent rank is the one to trip over its result."""
    for step in range(10):
        total = torch.ones(8)
        if is_due(step):
            dist.broadcast(total, 0)  # corrupts
        else:
            dist.all_reduce(total)
        result(total)
        if RANK == 2 and total[0] != SIZE:
            raise ValueError("the loss is not a number")


JOBS = {job.__name__: job for job in (plain, ddp, queued, pipeline, batches, graphs)}
JOBS |= {"cuda-error-aborts": cuda_error, "cuda-error-raises": cuda_error}
JOBS |= {"errors": errors, "corrupts": corrupts}

dist.init_process_group("nccl", timeout=timedelta(seconds=float(os.environ.get("TIMEOUT", 600))))
JOBS[JOB]()
dist.destroy_process_group()
