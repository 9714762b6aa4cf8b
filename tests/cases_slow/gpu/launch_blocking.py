"""Source: https://github.com/jishengpeng/WavTokenizer/issues/17

Right answer (model-labelled): the script sets CUDA_LAUNCH_BLOCKING, so the host waits for every
kernel. Fix: remove the line. The emulator ignores the variable, so the script does the waiting.
"""

import os

import torch
from rig import FIXED, Job, gpu

if not FIXED:
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # CULPRIT
job = Job(0.12)
for batch in job.batches():
    with job.step():
        for _ in range(200):
            gpu(0.00005, kernels=1)
            if not FIXED:
                torch.cuda.synchronize()
        job.train(batch)
job.finish()
