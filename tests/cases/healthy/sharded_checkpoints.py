"""FSDP. All ranks gather the state for rank 0, and a thread saves shards beside training."""

import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
torch.manual_seed(0)
saving = dist.new_group()
model = torch.nn.Linear(8, 4, bias=False)
fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
with tempfile.TemporaryDirectory() as mine:
    folder = [mine]
    dist.broadcast_object_list(folder)
    saved = dcp.async_save(model.state_dict(), checkpoint_id=folder[0], process_group=saving)
    for _ in range(20):
        model(torch.randn(4, 8)).sum().backward()
    saved.result()
    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
if dist.get_rank() == 0:
    torch.save(state, "weights.pt")
dist.barrier()
dist.destroy_process_group()
print("WHOLE")
