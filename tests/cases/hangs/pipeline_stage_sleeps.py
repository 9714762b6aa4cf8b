"""Three ranks. Should say: rank 1 is stuck at the marked line, and the other stages wait to send to
it or receive from it.
"""

import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
stage = PipelineStage(torch.nn.Linear(8, 8), rank, size, torch.device("cpu"))
schedule = ScheduleGPipe(stage, 4, loss_fn=torch.nn.MSELoss())
for step in range(20):
    if step == 5 and rank == 1:
        time.sleep(3600)  # CULPRIT
    batch = torch.randn(8, 8)
    if rank == 0:
        schedule.step(batch)
    else:
        schedule.step(target=batch if rank == size - 1 else None)
    time.sleep(0.1)
