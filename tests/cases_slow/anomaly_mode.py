"""Source: https://github.com/yenchenlin/nerf-pytorch/issues/42

Right answer (model-labelled): anomaly detection was left on, and records a stack for every
operation. Fix: turn it off.
"""

import sys
import time

import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
steps = 700 if fixed else 450
torch.autograd.set_detect_anomaly(not fixed)  # CULPRIT
dist.init_process_group("gloo")
layers = [layer for _ in range(60) for layer in (torch.nn.Linear(8, 8), torch.nn.Tanh())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
start = time.monotonic()
for rays in torch.utils.data.DataLoader(torch.rand(4 * steps, 8), batch_size=4):
    loss = model(rays).square().mean()
    loss.backward()
    time.sleep(0.02)  # the GPU
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()
