"""Source: https://github.com/lucidrains/ema-pytorch/issues/5

Right answer (model-labelled): rank 0 updates the weights' moving average on the CPU in each step,
so its GPU idles and rank 1 waits for it. Fix: keep the average on the device.
"""

import torch
from rig import FIXED, RANK, Job, gpu

job = Job(0.12)
weights = torch.zeros(1_000_000, device=job.device)
averages = [torch.zeros(1_000_000) for _ in range(40 * (RANK == 0))]


def update_average():
    if FIXED:
        return gpu(0.002)
    return [average.lerp_(weights.cpu(), 0.001) for average in averages]  # CULPRIT


for batch in job.batches():
    with job.step():
        job.train(batch)
        if RANK == 0:
            update_average()
job.finish()
