"""Run without --hang-timeout. Should say: rank 1 timed out waiting for rank 0, which is busy at the
marked line; raise ddp_timeout or preprocess first.
"""

import datetime
import time

import torch.distributed as dist
from transformers import TrainingArguments

# The ranks meet under the default timeout, as their imports may end far apart. The short one
# stands for the 30 minutes, since ddp_timeout has no effect on CPUs.
store, rank, size = next(dist.rendezvous("env://"))
timeout = datetime.timedelta(seconds=15)
dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
arguments = TrainingArguments("out", use_cpu=True, ddp_backend="gloo", report_to=[])


def tokenize(row):
    time.sleep(0.05)  # CULPRIT
    return row


with arguments.main_process_first():
    rows = [tokenize(row) for row in range(1200)]
