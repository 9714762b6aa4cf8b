"""Should say: rank 1 failed because its loader's worker was killed, as by the kernel for memory. It
fails at whichever line of the loop it has reached.

From https://github.com/pytorch/pytorch/issues/72034
"""

import os
import signal
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if index == 20 and os.environ["RANK"] == "1":
            time.sleep(1)  # on a large image, while the rank collects the earlier ones
            os.kill(os.getpid(), signal.SIGKILL)  # CULPRIT
        return torch.ones(8)


dist.init_process_group("gloo")
for batch in DataLoader(Images(), num_workers=1):  # CULPRIT
    dist.all_reduce(batch)  # CULPRIT
