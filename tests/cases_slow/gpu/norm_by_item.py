"""Source: https://github.com/pytorch/pytorch/issues/31474

Right answer (model-labelled): the gradients' norm is summed on the host, with one .item() for each
parameter of a deep network, so the GPU idles between tiny kernels. Fix: sum on the device.
"""

import torch
from rig import FIXED, Job

job = Job(0.15)
gradients = [torch.zeros(16, device=job.device) for _ in range(400)]


def total_norm():
    if FIXED:
        return torch.stack(torch._foreach_norm(gradients)).norm()
    total = 0.0
    for gradient in gradients:
        total += gradient.norm().item()  # CULPRIT
    return total


for batch in job.batches():
    with job.step():
        job.forward(batch).mean().backward()
        total_norm()
        job.update()
job.finish()
