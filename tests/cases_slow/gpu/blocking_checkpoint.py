"""Source: https://github.com/NVIDIA/Megatron-LM/issues/651

Right answer (model-labelled): all GPUs idle while each checkpoint is written. Fix: write it in the
background. A sleep stands in for the slow storage.
"""

import io
import threading
import time

import torch
import torch.distributed as dist
from rig import FIXED, Job


def write(state):
    torch.save(state, io.BytesIO())
    time.sleep(1.5)  # CULPRIT


job = Job(0.1)
for step, batch in enumerate(job.batches(), 1):
    with job.step():
        job.train(batch)
        if step % 35 == 0:
            state = {name: value.cpu() for name, value in job.model.state_dict().items()}
            if FIXED:
                threading.Thread(target=write, args=(state,), daemon=True).start()
            else:
                write(state)  # CULPRIT
            dist.barrier()
job.finish()
