"""Should say: rank 1 is stuck at the marked line. torch's checkpoint process, which has a group of
its own, is no rank.
"""

import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

if __name__ == "__main__":
    dist.init_process_group("gloo")
    dcp.async_save(
        {"w": torch.ones(4)},
        checkpoint_id="saved",
        async_checkpointer_type=AsyncCheckpointerType.PROCESS,
    ).result()
    for _ in range(10):
        dist.all_reduce(torch.ones(1))
        time.sleep(0.2)
    if dist.get_rank() == 1:
        time.sleep(3600)  # CULPRIT
    dist.all_reduce(torch.ones(1))
