"""What the jobs of this folder share: a DDP model whose step takes an emulated GPU 60 ms.

Each job runs for about `SECONDS`. `--fixed` applies its fix, `--workers N` and `--shards N` follow
other advice, and `--traceml` adds the two calls that TraceML needs.
"""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
FIXED = "--fixed" in sys.argv
SECONDS = 20


def option(name, otherwise):
    return int(sys.argv[sys.argv.index(name) + 1]) if name in sys.argv else otherwise


def gpu(seconds, kernels=10):
    for _ in range(kernels):
        torch.cuda._sleep(int(seconds / kernels * 1e9))


class Work(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        gpu(0.005)
        return x.relu()

    @staticmethod
    def backward(_, gradient):
        gpu(0.01)
        return gradient


class Block(torch.nn.Linear):
    def forward(self, x):
        return Work.apply(super().forward(x))


class Job:
    def __init__(self, step_seconds=0.06):
        """`step_seconds` is about what a step takes before the fix."""
        self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(self.device)
        dist.init_process_group("nccl")
        network = torch.nn.Sequential(*[Block(64, 64) for _ in range(4)]).to(self.device)
        self.model = torch.nn.parallel.DistributedDataParallel(network)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.steps = round(SECONDS / step_seconds)
        self._done, self._began = 0, 0.0
        self._traced = contextlib.nullcontext
        if "--traceml" in sys.argv:
            import traceml_ai

            traceml_ai.init(mode="auto")
            self._traced = traceml_ai.trace_step

    def batches(self, count=None, **options):
        data = torch.zeros(count or self.steps, 8, 64)
        return torch.utils.data.DataLoader(data, batch_size=None, pin_memory=True, **options)

    def step(self):
        """Goes around the body of the training loop."""
        self._done += 1
        if self._done == 3:
            torch.cuda.synchronize()
            self._began = time.monotonic()
        return self._traced(self.model)

    def forward(self, batch):
        return self.model(batch.to(self.device, non_blocking=True))

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def train(self, batch):
        loss = self.forward(batch).mean()
        loss.backward()
        self.update()
        return loss.detach()

    def finish(self):
        torch.cuda.synchronize()
        if RANK == 0:
            seconds = (time.monotonic() - self._began) / (self._done - 2)
            print(f"RESULT {1000 * seconds:.1f} ms a step")
        dist.destroy_process_group()
