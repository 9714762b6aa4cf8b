"""Should say: rank 0 alone gathers the full state at the marked line; call it on every rank."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 2))
fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
for step in range(12):
    model(torch.randn(4, 8)).sum().backward()
    if step == 5 and dist.get_rank() == 0:
        options = StateDictOptions(full_state_dict=True)
        state = get_model_state_dict(model, options=options)  # CULPRIT
        torch.save(state, "weights.pt")
