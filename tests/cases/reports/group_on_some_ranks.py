"""Should say: rank 0 alone calls new_group at the marked line, which every rank must.

From a review in https://github.com/vllm-project/llm-compressor/pull/2869
"""

import datetime

import torch
import torch.distributed as dist


def save(weights):
    patient = dist.new_group(timeout=datetime.timedelta(hours=3))  # CULPRIT
    torch.save(weights, "weights.pt")
    dist.barrier(patient)


dist.init_process_group("gloo")
weights = torch.ones(8)
for step in range(20):
    dist.all_reduce(weights)
    if step == 9 and dist.get_rank() == 0:
        save(weights)
