"""Source: https://github.com/huggingface/accelerate/pull/106 (timings in pull 1153)

Right answer (model-labelled): about half the time is the gradients' all-reduce, made in every
micro-batch though the optimiser steps in one of 8. Fix: no_sync. The all-reduce is real; a slow
network is a delay on its completion.
--big is a check without that delay: 60 MB of real gradients over loopback.
"""

import contextlib
import sys
import time

import accelerate
import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
steps = 400 if fixed else 224
accelerator = accelerate.Accelerator(cpu=True)
big = "--big" in sys.argv
net = torch.nn.Linear(8, 1)
if big:
    net.extra = torch.nn.Parameter(torch.zeros(15_000_000))
    net.register_forward_hook(lambda net, _, out: out + net.extra[0])
model, optimizer, loader = accelerator.prepare(
    net,
    torch.optim.SGD(net.parameters(), lr=0.01),
    torch.utils.data.DataLoader(torch.rand(8 * steps, 8), batch_size=4),
)


def over_ethernet(_, bucket):
    def arrive(future):
        time.sleep(0.06)
        return future.value()[0] / 2

    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(arrive)


if not big:
    model.register_comm_hook(None, over_ethernet)
start = time.monotonic()
for step, batch in enumerate(loader, 1):
    with accelerator.no_sync(model) if fixed and step % 8 else contextlib.nullcontext():
        time.sleep(0.05)  # the GPU
        accelerator.backward(model(batch).square().mean() / 8)  # CULPRIT
    if step % 8 == 0:
        optimizer.step()
        optimizer.zero_grad()
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()
