"""few_workers.py read|decode [--workers N]: each batch takes 0.15 s to read, or 0.04 s to decode.

Right answer (model-labelled): the ranks wait for data. Fix: more workers.
"""

import sys
import time

import torch
from rig import FIXED, Job, option


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return job.steps

    def __getitem__(self, _):
        if sys.argv[1] == "read":
            time.sleep(0.15)  # CULPRIT
        else:
            end = time.thread_time() + 0.04
            while time.thread_time() < end:  # CULPRIT
                pass
        return torch.zeros(8, 64)


job = Job(0.15)
workers = option("--workers", 3 if FIXED else 0)
for batch in torch.utils.data.DataLoader(Pictures(), None, num_workers=workers, pin_memory=True):
    with job.step():
        loss = job.train(batch)
        if sys.argv[1] == "decode":
            loss.item()  # so the GPU does not hide the next fetch
job.finish()
