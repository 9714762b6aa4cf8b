"""Three stages of a pipeline, which only send and receive, for 6 s."""

import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

dist.init_process_group("gloo")
torch.manual_seed(0)
rank, size = dist.get_rank(), dist.get_world_size()
layer = torch.nn.Linear(8, 8)
stage = PipelineStage(layer, rank, size, torch.device("cpu"))
schedule = ScheduleGPipe(stage, 4, loss_fn=torch.nn.MSELoss())
for _ in range(60):
    batch = torch.randn(8, 8)
    if rank == 0:
        schedule.step(batch)
    else:
        schedule.step(target=batch if rank == size - 1 else None)
    time.sleep(0.1)
print(layer.weight.grad.sum().item())
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
