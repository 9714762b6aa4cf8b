"""Run without --hang-timeout. Should say: rank 1 timed out waiting for rank 0, which is busy at the
marked line; raise ddp_timeout or preprocess first.
"""

import datetime
import time

import torch.distributed as dist
from transformers import TrainingArguments

# This stands for the 30 minutes, since ddp_timeout has no effect on CPUs.
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=15))
arguments = TrainingArguments("out", use_cpu=True, ddp_backend="gloo", report_to=[])


def tokenize(row):
    time.sleep(0.05)  # CULPRIT
    return row


with arguments.main_process_first():
    rows = [tokenize(row) for row in range(1200)]
